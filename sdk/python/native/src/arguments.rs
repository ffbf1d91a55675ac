//! From Python's values to the SDK's. A refusal names the argument.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use felix_fila::felix::{Cursor, Policy, Position};
use felix_fila::fila::{
    JobState, LeaseToken, MessageId, OnExpiry, OnFull, Origin, Reason, Selector, ShareBy,
};
use felix_fila::{Bytes, Throttle};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDateTime, PyDelta, PyInt, PyString};

use crate::errors::Failure;

/// No span may be longer, so that none overflows a clock.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(crate) trait Argument: Sized {
    fn read(value: &Bound<PyAny>) -> PyResult<Self>;
}

/// Reads `value`. One of the wrong type is a `TypeError`, and one out of range is `Invalid`.
pub(crate) fn named<T: Argument>(name: &str, value: &Bound<PyAny>) -> PyResult<T> {
    T::read(value).map_err(|error| {
        let py = value.py();
        let why = error.value(py);
        let message = if name == "options" { why.to_string() } else { format!("{name}: {why}") };
        match error.is_instance_of::<PyTypeError>(py) {
            true => PyTypeError::new_err(message),
            false => Failure::invalid(message).into(),
        }
    })
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn read(value: &Bound<PyAny>) -> PyResult<Self> {
                value.extract()
            }
        }
    )*};
}

plain!(bool, i16, u16, u32, u64, usize, f64, String, PathBuf);

macro_rules! parsed {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn read(value: &Bound<PyAny>) -> PyResult<Self> {
                Ok(String::read(value)?.parse().map_err(Failure::invalid)?)
            }
        }
    )*};
}

parsed!(Cursor, JobState, LeaseToken, MessageId, Selector);

/// An enum that Python knows by the names of its variants.
pub(crate) trait Choice: Copy + PartialEq + 'static {
    const NAMES: &[(&str, Self)];
}

macro_rules! choices {
    ($($type:ident { $($name:literal => $variant:ident),* })*) => {$(
        impl Choice for $type {
            const NAMES: &[(&str, Self)] = &[$(($name, Self::$variant)),*];
        }

        impl Argument for $type {
            fn read(value: &Bound<PyAny>) -> PyResult<Self> {
                choose(value, Self::NAMES)
            }
        }
    )*};
}

choices! {
    OnExpiry { "dead_letter" => DeadLetter, "delete" => Delete }
    OnFull { "refuse" => Refuse, "drop" => Drop }
    Policy { "block" => Block, "drop_new" => DropNew, "drop_old" => DropOld }
    Reason { "nack" => Nack, "lease_expired" => LeaseExpired, "ttl_expired" => TtlExpired }
    ShareBy { "messages" => Messages, "time" => Time, "cost" => Cost }
}

fn choose<T: Copy>(value: &Bound<PyAny>, choices: &[(&str, T)]) -> PyResult<T> {
    let given = String::read(value)?;
    let found = choices.iter().find(|(name, _)| *name == given).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        Failure::invalid(format!("{given:?} is not one of {names:?}"))
    })?;
    Ok(found.1)
}

impl<T: Argument> Argument for Option<T> {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        (!value.is_none()).then(|| T::read(value)).transpose()
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return Err(PyTypeError::new_err("this takes a list, not one string"));
        }
        value.try_iter()?.map(|item| T::read(&item?)).collect()
    }
}

impl<A: Argument, B: Argument> Argument for (A, B) {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        let (first, second): (Bound<PyAny>, Bound<PyAny>) = value.extract()?;
        Ok((A::read(&first)?, B::read(&second)?))
    }
}

impl Argument for Bytes {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self::copy_from_slice(value.cast::<PyBytes>()?.as_bytes()))
    }
}

/// Headers, from a mapping.
#[derive(Default)]
pub(crate) struct Pairs(pub(crate) Vec<(String, String)>);

impl Argument for Pairs {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Vec::read(value.cast::<pyo3::types::PyMapping>()?.items()?.as_any()).map(Self)
    }
}

/// Seconds, or a `timedelta`.
impl Argument for Duration {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        let span = match value.is_instance_of::<PyDelta>() {
            true => value.extract().ok(),
            false => Self::try_from_secs_f64(value.extract()?).ok(),
        };
        let refusal = || Failure::invalid(format!("{value} is not a time from 0 to 100 years"));
        Ok(span.filter(|span| *span <= CENTURY).ok_or_else(refusal)?)
    }
}

impl Argument for SystemTime {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.cast::<PyDateTime>()?.getattr("tzinfo")?.is_none() {
            return Err(Failure::invalid(format!("{value} has no time zone")).into());
        }
        value.extract()
    }
}

impl Argument for Origin {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyInt>() {
            value.extract().map(Self::Position)
        } else if value.is_instance_of::<PyDateTime>() {
            SystemTime::read(value).map(Self::Time)
        } else {
            choose(value, &[("earliest", Self::Earliest), ("latest", Self::Latest)])
        }
    }
}

/// Where a subscription starts.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Earliest,
    Latest,
    At(Position),
}

impl Argument for Start {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return choose(value, &[("earliest", Self::Earliest), ("latest", Self::Latest)]);
        }
        value.extract().map(|(epoch, seq)| Self::At(Position::new(epoch, seq)))
    }
}

impl Argument for Throttle {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        fn field<T: Argument>(value: &Bound<PyAny>, name: &str) -> PyResult<T> {
            named(name, &value.getattr(name)?)
        }
        let mut throttle = Self::named(field::<String>(value, "name")?);
        for (count, window) in field::<Vec<_>>(value, "limits")? {
            throttle = throttle.limit(count, window);
        }
        throttle.by = field(value, "by")?;
        throttle.skip_missing = field(value, "skip_missing")?;
        throttle.cost = field(value, "cost")?;
        Ok(throttle)
    }
}

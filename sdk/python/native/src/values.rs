//! From the SDK's values to Python's.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use felix_fila::felix::{Cursor, Position};
use felix_fila::fila::{
    HoldReason, JobState, MessageId, OnExpiry, OnFull, Reason, Selector, ShareBy,
};
use felix_fila::{Bytes, Headers};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

use crate::arguments::Choice;
use crate::errors::Failure;

pub(crate) type Object<'py> = PyResult<Bound<'py, PyAny>>;

pub(crate) trait ToPython {
    fn to_python(self, py: Python<'_>) -> Object<'_>;
}

/// Declares what each of some types becomes.
macro_rules! to_python {
    ($($($type:ty),+ => |$value:ident, $py:ident| $body:expr;)*) => {$(
        $crate::values::to_python!(@each $($type),+ => ($value, $py, $body));
    )*};
    (@each $($type:ty),+ => $how:tt) => {$($crate::values::to_python!(@one $type, $how);)+};
    (@one $type:ty, ($value:ident, $py:ident, $body:expr)) => {
        impl $crate::values::ToPython for $type {
            fn to_python(self, $py: pyo3::Python<'_>) -> $crate::values::Object<'_> {
                let $value = self;
                $body
            }
        }
    };
}

/// An object that is made once. PyO3's own cell releases the interpreter's lock while it is filled,
/// and a fork at that moment would leave it so for good.
macro_rules! cached {
    ($py:ident, $type:ty, $make:expr) => {{
        static MADE: std::sync::OnceLock<Py<$type>> = std::sync::OnceLock::new();
        match MADE.get() {
            Some(made) => made.bind($py),
            None => {
                let made = $make.unbind();
                MADE.get_or_init(|| made).bind($py)
            }
        }
    }};
}

/// An instance of one of the package's dataclasses. Its `__init__` is not called: that is Python
/// code, in which the interpreter could pass to another thread, or end this one.
macro_rules! instance {
    ($py:ident, $($module:ident).+ :: $class:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        use pyo3::prelude::*;
        use pyo3::types::PyString;
        use $crate::values::{ToPython, cached};
        let module = concat!("felix_fila" $(, ".", stringify!($module))+);
        let class = cached!($py, PyAny, $py.import(module)?.getattr(stringify!($class))?);
        let instance = cached!($py, PyAny, class.getattr("__new__")?).call1((class,))?;
        $(instance.setattr(
            cached!($py, PyString, PyString::intern($py, stringify!($field))),
            ToPython::to_python($value, $py)?,
        )?;)*
        PyResult::Ok(instance)
    }};
}

/// Declares the Python classes that are handed over as they are.
macro_rules! handles {
    ($($class:ty),+) => {
        $crate::values::to_python! {
            $($class),+ => |handle, py| pyo3::IntoPyObjectExt::into_bound_py_any(handle, py);
        }
    };
}

pub(crate) use {cached, handles, instance, to_python};

to_python! {
    bool, u8, u16, u32, u64, f64, &str, String, Duration, SystemTime, BTreeMap<String, String>,
    &BTreeMap<String, String> => |value, py| value.into_bound_py_any(py);
    () => |_nothing, py| Ok(py.None().into_bound(py));
    Bytes, &Bytes => |bytes, py| Ok(PyBytes::new(py, &bytes[..]).into_any());
    Cursor, HoldReason, JobState, MessageId, Reason, Selector
        => |value, py| value.to_string().to_python(py);
    OnExpiry, OnFull, ShareBy => |choice, py| name(choice).to_python(py);
    Position => |position, py| (position.epoch, position.seq).to_python(py);
    Failure => |failure, py| Ok(PyErr::from(failure).into_value(py).into_bound(py).into_any());
    &Headers => |headers, py| {
        let dict = PyDict::new(py);
        headers.iter().try_for_each(|(name, value)| dict.set_item(name, value))?;
        Ok(dict.into_any())
    };
}

fn name<T: Choice>(choice: T) -> Option<&'static str> {
    T::NAMES.iter().find(|(_, named)| *named == choice).map(|(name, _)| *name)
}

impl<T: ToPython> ToPython for Option<T> {
    fn to_python(self, py: Python<'_>) -> Object<'_> {
        self.map_or_else(|| ().to_python(py), |value| value.to_python(py))
    }
}

/// One result of a batch: the value, or an exception that is not raised.
impl<T: ToPython, E: Into<Failure>> ToPython for Result<T, E> {
    fn to_python(self, py: Python<'_>) -> Object<'_> {
        self.map_or_else(|error| error.into().to_python(py), |value| value.to_python(py))
    }
}

impl<T: ToPython> ToPython for Vec<T> {
    fn to_python(self, py: Python<'_>) -> Object<'_> {
        let items: PyResult<Vec<_>> = self.into_iter().map(|item| item.to_python(py)).collect();
        Ok(PyList::new(py, items?)?.into_any())
    }
}

impl<A: ToPython, B: ToPython> ToPython for (A, B) {
    fn to_python(self, py: Python<'_>) -> Object<'_> {
        (self.0.to_python(py)?, self.1.to_python(py)?).into_bound_py_any(py)
    }
}

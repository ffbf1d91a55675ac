//! Keyword options, which the `TypedDict`s of `felix_fila.options` describe.

/// Declares a struct that is read from keyword options. `None` counts as not given.
macro_rules! options {
    ($name:ident { $($option:ident: $type:ty),* $(,)? }) => {
        #[derive(Default)]
        pub(crate) struct $name {
            $($option: Option<$type>,)*
        }

        impl $crate::arguments::Argument for $name {
            fn read(given: &pyo3::Bound<pyo3::PyAny>) -> pyo3::PyResult<Self> {
                use pyo3::prelude::*;
                let mut options = Self::default();
                for (name, value) in given.cast::<pyo3::types::PyDict>()? {
                    match name.extract::<&str>()? {
                        $(name @ stringify!($option) => {
                            options.$option = $crate::arguments::named(name, &value)?;
                        })*
                        name => {
                            let known = [$(stringify!($option)),*].join(", ");
                            let message = format!("there is no option {name:?}, only {known}");
                            return Err(pyo3::exceptions::PyTypeError::new_err(message));
                        }
                    }
                }
                Ok(options)
            }
        }
    };
}

/// Calls each of a builder's methods whose option was given.
macro_rules! with {
    ($builder:expr, $($method:ident($option:expr)),* $(,)?) => {{
        let mut builder = $builder;
        $(if let Some(value) = $option {
            builder = builder.$method(value);
        })*
        builder
    }};
}

/// Adds headers to a builder that takes them one by one.
macro_rules! with_headers {
    ($builder:expr, $headers:expr) => {
        ($headers.unwrap_or_default().0.into_iter())
            .fold($builder, |builder, (name, value)| builder.header(name, value))
    };
}

pub(crate) use {options, with, with_headers};

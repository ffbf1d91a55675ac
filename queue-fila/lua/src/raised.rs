//! Reads a value that was raised as an error, without running any of its metamethods.

use mlua::Value;

use crate::limits::MAX_MESSAGE_BYTES;
use crate::returned::describe;

/// What Luau raises when an allocation is refused.
const OUT_OF_MEMORY: &str = "not enough memory";

pub(crate) enum Raised {
    OutOfMemory,
    Text(String),
}

impl From<&Value> for Raised {
    fn from(value: &Value) -> Self {
        match value {
            Value::String(text) if *text == OUT_OF_MEMORY => Self::OutOfMemory,
            Value::String(text) => {
                let bytes = text.as_bytes();
                let shown = &bytes[..bytes.len().min(2 * MAX_MESSAGE_BYTES)];
                Self::Text(String::from_utf8_lossy(shown).into_owned())
            }
            Value::Error(error) => Self::from(&**error),
            other => Self::Text(format!("the script raised {} as its error", describe(other))),
        }
    }
}

impl From<&mlua::Error> for Raised {
    fn from(error: &mlua::Error) -> Self {
        match error {
            mlua::Error::CallbackError { cause, .. } => Self::from(&**cause),
            mlua::Error::MemoryError(_) => Self::OutOfMemory,
            mlua::Error::RuntimeError(text) => Self::Text(text.clone()),
            other => Self::Text(other.to_string()),
        }
    }
}

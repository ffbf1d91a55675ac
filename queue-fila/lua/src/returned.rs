//! Checks the values that a hook returns. Reading them never runs the script's code.

use mlua::{Either, FromLua, Table, Value};

use crate::error::ScriptError;

/// The most bytes of a script's string that an error quotes.
const MAX_QUOTED_BYTES: usize = 40;

/// The fields `names` of the table that `hook` returned, nil where absent. Any other is refused.
pub(crate) fn fields<const N: usize>(
    hook: &str,
    result: &Value,
    names: [&str; N],
) -> Result<[Value; N], ScriptError> {
    let Value::Table(table) = result else {
        let found = describe(result);
        return Err(ScriptError::bad_result(format!(
            "{hook} must return a table or nil, not {found}"
        )));
    };
    let mut values = [const { Value::Nil }; N];
    // Copying a name costs less than holding a reference to it in the VM.
    for_each("the returned table", table, |key: Either<String, Value>, value| {
        let unknown = match key {
            Either::Left(key) => match names.iter().position(|name| *name == key) {
                Some(index) => {
                    values[index] = value;
                    return Ok(());
                }
                None => quote(key.as_bytes()),
            },
            Either::Right(other) => describe(&other),
        };
        Err(ScriptError::bad_result(format!(
            "{hook} returned the unknown field {unknown}; the fields are {}",
            names.join(", ")
        )))
    })?;
    Ok(values)
}

/// Visits the entries of `table` until one is refused. A table with a metatable is refused whole,
/// since to ignore its `__index` would drop fields that its author counts on.
pub(crate) fn for_each<K: FromLua>(
    what: &str,
    table: &Table,
    mut visit: impl FnMut(K, Value) -> Result<(), ScriptError>,
) -> Result<(), ScriptError> {
    if table.has_metatable() {
        return Err(ScriptError::bad_result(format!("{what} must not have a metatable")));
    }
    table
        .for_each(|key, value| visit(key, value).map_err(mlua::Error::external))
        .map_err(|error| error.downcast_ref().cloned().unwrap_or_else(|| ScriptError::vm(error)))
}

/// `value` as UTF-8 text of at most `max_bytes`.
pub(crate) fn text(what: &str, value: &Value, max_bytes: usize) -> Result<String, ScriptError> {
    let Value::String(text) = value else {
        return Err(must_be(what, "a string", value));
    };
    let bytes = text.as_bytes();
    if bytes.len() > max_bytes {
        let size = bytes.len();
        return Err(ScriptError::bad_result(format!(
            "{what} is {size} bytes; the limit is {max_bytes}"
        )));
    }
    String::from_utf8(bytes.to_vec()).map_err(|_| must_be(what, "UTF-8 text", value))
}

/// `value` if it is a number. A string of digits is not one.
pub(crate) fn number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(number) => Some(number as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

pub(crate) fn must_be(what: &str, expected: &str, found: &Value) -> ScriptError {
    ScriptError::bad_result(format!("{what} must be {expected}, not {}", describe(found)))
}

/// A short description of `value` for an error.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Nil => "nil".into(),
        Value::Boolean(value) => value.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Number(number) => format!("{number:?}"),
        Value::String(text) => quote(&text.as_bytes()),
        other => format!("a {}", other.type_name()),
    }
}

fn quote(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_QUOTED_BYTES)]);
    let rest = if bytes.len() > MAX_QUOTED_BYTES { "..." } else { "" };
    format!("\"{shown}{rest}\"")
}

//! The `on_enqueue` hook: gives a message its fairness key, weight, cost and attributes.

use std::sync::Arc;

use felix_fila_wire::headers::{self, Headers};
use mlua::Value;

use crate::error::ScriptError;
use crate::library::Store;
use crate::limits::{Limits, MAX_FAIRNESS_KEY_BYTES, MAX_WEIGHT};
use crate::returned::{self, describe, must_be};
use crate::sandbox::{Sandbox, headers_table};

const HOOK: &str = "on_enqueue";

/// A script that defines `on_enqueue`, ready to run.
pub struct EnqueueHook(Sandbox);

/// The message that is being enqueued.
#[derive(Clone, Copy, Debug)]
pub struct EnqueueInput<'a> {
    /// The queue's name.
    pub queue: &'a str,
    /// The message's headers.
    pub headers: &'a Headers,
    /// The payload's size in bytes.
    pub payload_size: usize,
}

/// What the script decided. It left alone whatever is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EnqueueOutput {
    /// From 1 to 256 bytes.
    pub fairness_key: Option<String>,
    /// From 1 to 1000.
    pub weight: Option<u16>,
    /// At least 1.
    pub cost: Option<u32>,
    /// In the order of their names.
    pub attributes: Headers,
}

impl EnqueueHook {
    /// Compiles `source` and runs its top level, which must define `on_enqueue` within `limits`.
    pub fn compile(
        source: &str,
        limits: Limits,
        store: Arc<dyn Store>,
    ) -> Result<Self, ScriptError> {
        Sandbox::new(HOOK, source, limits, store).map(Self)
    }

    /// Runs the script on one message. A failure has no effect on later calls.
    pub fn run(&mut self, input: EnqueueInput<'_>) -> Result<EnqueueOutput, ScriptError> {
        let result = self.0.call(|lua| {
            let headers = headers_table(lua, input.headers)?;
            Ok((headers, lua.create_string(input.queue)?, input.payload_size))
        })?;
        if result.is_nil() {
            return Ok(EnqueueOutput::default());
        }
        let [key, weight, cost, attributes] =
            returned::fields(HOOK, &result, ["fairness_key", "weight", "cost", "attributes"])?;
        Ok(EnqueueOutput {
            fairness_key: read_fairness_key(&key)?,
            weight: read_whole("weight", &weight, MAX_WEIGHT.into())?.map(|weight| weight as u16),
            cost: read_whole("cost", &cost, u32::MAX)?,
            attributes: read_attributes(&attributes)?,
        })
    }
}

fn read_fairness_key(value: &Value) -> Result<Option<String>, ScriptError> {
    if value.is_nil() {
        return Ok(None);
    }
    let key = returned::text("fairness_key", value, MAX_FAIRNESS_KEY_BYTES)?;
    if key.is_empty() {
        return Err(ScriptError::bad_result("fairness_key is empty; for no key, leave it nil"));
    }
    Ok(Some(key))
}

fn read_whole(name: &str, value: &Value, most: u32) -> Result<Option<u32>, ScriptError> {
    match returned::number(value) {
        None if value.is_nil() => Ok(None),
        Some(number) if (1.0..=most.into()).contains(&number) && number.fract() == 0.0 => {
            Ok(Some(number as u32))
        }
        _ => Err(must_be(name, &format!("a whole number from 1 to {most}"), value)),
    }
}

fn read_attributes(value: &Value) -> Result<Headers, ScriptError> {
    let table = match value {
        Value::Nil => return Ok(Headers::default()),
        Value::Table(table) => table,
        other => return Err(must_be("attributes", "a table", other)),
    };
    let too_large = || {
        ScriptError::bad_result(format!(
            "attributes are limited to {} entries and {} bytes in all",
            headers::MAX_COUNT,
            headers::MAX_BYTES
        ))
    };
    let mut pairs = Vec::new();
    let mut size = 0;
    returned::for_each("attributes", table, |key, value| {
        let name = returned::text("an attribute's name", &key, headers::MAX_NAME_BYTES)?;
        if name.is_empty() {
            return Err(ScriptError::bad_result("an attribute's name is empty"));
        }
        let what = format!("attribute {}", describe(&key));
        let value = returned::text(&what, &value, headers::MAX_BYTES)?;
        size += name.len() + value.len();
        if pairs.len() == headers::MAX_COUNT || size > headers::MAX_BYTES {
            return Err(too_large());
        }
        pairs.push((name, value));
        Ok(())
    })?;
    pairs.sort_unstable();
    Headers::from_pairs(pairs).map_err(|_| too_large())
}

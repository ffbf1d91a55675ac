//! The `on_failure` hook: decides between a retry and the dead-letter queue.

use std::sync::Arc;
use std::time::Duration;

use felix_fila_wire::headers::Headers;
use mlua::Value;

use crate::error::ScriptError;
use crate::library::Store;
use crate::limits::{Limits, MAX_DELAY};
use crate::returned::{self, must_be};
use crate::sandbox::{Sandbox, headers_table};

const HOOK: &str = "on_failure";

/// A script that defines `on_failure`, ready to run.
pub struct FailureHook(Sandbox);

/// The message whose delivery failed.
#[derive(Clone, Copy, Debug)]
pub struct FailureInput<'a> {
    /// The message's id.
    pub id: &'a str,
    /// The queue's name.
    pub queue: &'a str,
    /// The message's headers.
    pub headers: &'a Headers,
    /// The attempts so far, this one included.
    pub attempts: u32,
    /// How this attempt failed.
    pub reason: Reason,
    /// What the consumer said with its nack.
    pub error: Option<&'a str>,
}

/// How an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The consumer rejected the message.
    Nack,
    /// The lease ended with no answer.
    LeaseExpired,
}

/// What the script decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the message again.
    Retry {
        /// At most 365 days. `None` if the script named no delay.
        delay: Option<Duration>,
    },
    /// Move the message to the dead-letter queue.
    DeadLetter,
}

impl FailureHook {
    /// Compiles `source` and runs its top level, which must define `on_failure` within `limits`.
    pub fn compile(
        source: &str,
        limits: Limits,
        store: Arc<dyn Store>,
    ) -> Result<Self, ScriptError> {
        Sandbox::new(HOOK, source, limits, store).map(Self)
    }

    /// Runs the script on one failed attempt. `None` leaves the decision to the retry policy.
    /// A failure has no effect on later calls.
    pub fn run(&mut self, input: FailureInput<'_>) -> Result<Option<Verdict>, ScriptError> {
        let reason = match input.reason {
            Reason::Nack => "nack",
            Reason::LeaseExpired => "lease_expired",
        };
        let result = self.0.call(|lua| {
            Ok((
                headers_table(lua, input.headers)?,
                lua.create_string(input.id)?,
                lua.create_string(input.queue)?,
                input.attempts,
                lua.create_string(reason)?,
                input.error.map(|error| lua.create_string(error)).transpose()?,
            ))
        })?;
        if result.is_nil() {
            return Ok(None);
        }
        let [action, delay] = returned::fields(HOOK, &result, ["action", "delay_ms"])?;
        let delay = read_delay(&delay)?;
        match action.as_string() {
            Some(action) if *action == "retry" => Ok(Some(Verdict::Retry { delay })),
            Some(action) if *action == "dlq" => Ok(Some(Verdict::DeadLetter)),
            _ => Err(must_be("action", "\"retry\" or \"dlq\"", &action)),
        }
    }
}

/// Fractions, which jitter gives, round to the nearest millisecond.
fn read_delay(value: &Value) -> Result<Option<Duration>, ScriptError> {
    let max = MAX_DELAY.as_millis();
    match returned::number(value) {
        None if value.is_nil() => Ok(None),
        Some(millis) if (0.0..=max as f64).contains(&millis) => {
            Ok(Some(Duration::from_millis(millis.round() as u64)))
        }
        _ => Err(must_be("delay_ms", &format!("a number from 0 to {max} (365 days)"), value)),
    }
}

//! A queue's Lua hooks. Everything here blocks, and runs away from the scheduler and the sockets.

use std::sync::Arc;

use felix_fila_runtime_store::RuntimeStore;
use felix_fila_wire::headers::Headers;
use fila_core::{FailedAttempt, Reason, Verdict};
use fila_lua::{EnqueueHook, FailureHook, FailureInput, Limits, ScriptError, Store};

use crate::{clock::millis, limits, queue::Queue};

/// One kind of hook.
pub(crate) trait Hook: Sized {
    /// Compiles `source`, whose `fila.get` reads `store`.
    fn build(source: &str, limits: Limits, store: &RuntimeStore) -> Result<Self, ScriptError>;
}

impl Hook for EnqueueHook {
    fn build(source: &str, limits: Limits, store: &RuntimeStore) -> Result<Self, ScriptError> {
        Self::compile(source, limits, Arc::new(Live(store.clone())))
    }
}

impl Hook for FailureHook {
    fn build(source: &str, limits: Limits, store: &RuntimeStore) -> Result<Self, ScriptError> {
        Self::compile(source, limits, Arc::new(Live(store.clone())))
    }
}

struct Live(RuntimeStore);

impl Store for Live {
    fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|value| value.to_string())
    }
}

/// A hook that is compiled on first use, and again when its source or limits change.
pub(crate) struct Compiled<H>(Option<(String, Limits, H)>);

impl<H> Default for Compiled<H> {
    fn default() -> Self {
        Self(None)
    }
}

impl<H: Hook> Compiled<H> {
    pub(crate) fn get(
        &mut self,
        source: &str,
        limits: Limits,
        store: &RuntimeStore,
    ) -> Result<&mut H, ScriptError> {
        let is_current =
            |(known, under, _): &(String, Limits, H)| known == source && *under == limits;
        let compiled = match self.0.take().filter(is_current) {
            Some(compiled) => compiled,
            None => (source.to_owned(), limits, H::build(source, limits, store)?),
        };
        Ok(&mut self.0.insert(compiled).2)
    }
}

/// What `on_failure` makes of a failed attempt, if it has an opinion.
pub(crate) fn verdict(
    hook: &mut FailureHook,
    queue: &Queue,
    failure: &FailedAttempt,
    headers: &Headers,
) -> Result<Option<Verdict>, ScriptError> {
    let verdict = hook.run(FailureInput {
        id: &queue.id(failure.seq).to_string(),
        queue: &queue.name,
        headers,
        attempts: failure.attempts,
        reason: match failure.reason {
            Reason::Nack => fila_lua::Reason::Nack,
            Reason::LeaseExpired | Reason::TtlExpired => fila_lua::Reason::LeaseExpired,
        },
        error: failure.error.as_deref(),
    })?;
    Ok(verdict.map(|verdict| match verdict {
        fila_lua::Verdict::Retry { delay } => Verdict::Retry(delay.map(millis)),
        fila_lua::Verdict::DeadLetter => Verdict::Bury,
    }))
}

pub(crate) fn check_attributes(attributes: &Headers) -> Result<(), String> {
    match attributes.as_wire().len() {
        ..=limits::ATTRIBUTE_BYTES => Ok(()),
        len => Err(format!(
            "its attributes have {len} bytes, over the limit of {}",
            limits::ATTRIBUTE_BYTES
        )),
    }
}

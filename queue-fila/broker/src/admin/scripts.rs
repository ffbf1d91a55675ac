//! Compiling and trying scripts.

use std::time::Duration;

use felix_fila_wire::{
    fila::{
        self as wire, Code, WireError,
        admin::{Sample, SampleFailure, Trial},
        settings::QueueSettings,
    },
    headers::Headers,
};
use fila_lua::{EnqueueHook, EnqueueInput, FailureHook, FailureInput, Reason, Verdict};
use fila_replication::Executor;

use super::internal;
use crate::{
    clock::millis,
    definitions::Definitions,
    hooks::{Hook, check_attributes},
    queue_config::lua_limits,
};

/// Refuses settings whose scripts do not compile.
pub(super) async fn check(
    definitions: &Definitions,
    executor: &Executor,
    settings: QueueSettings,
) -> Result<(), WireError> {
    let (limits, store) =
        (lua_limits(&settings, &definitions.settings), definitions.meta.store.clone());
    blocking(executor, move || {
        if let Some(source) = &settings.on_enqueue {
            EnqueueHook::build(source, limits, &store).map_err(|why| refused("on_enqueue", why))?;
        }
        if let Some(source) = &settings.on_failure {
            FailureHook::build(source, limits, &store).map_err(|why| refused("on_failure", why))?;
        }
        Ok(())
    })
    .await
}

/// Runs a script once, and changes nothing.
pub(super) async fn trial(
    definitions: &Definitions,
    executor: &Executor,
    source: String,
    sample: Sample,
) -> Result<Trial, WireError> {
    let Sample { queue, headers, payload_size, failure } = sample;
    let headers =
        Headers::from_pairs(headers).map_err(|why| WireError::invalid(why.to_string()))?;
    let definition = definitions.get(&queue);
    let limits = lua_limits(&definition.unwrap_or_default().settings, &definitions.settings);
    let (store, payload_size) = (definitions.meta.store.clone(), payload_size as usize);
    blocking(executor, move || match failure {
        None => {
            let input = EnqueueInput { queue: &queue, headers: &headers, payload_size };
            let output =
                EnqueueHook::build(&source, limits, &store).and_then(|mut hook| hook.run(input));
            let output = output.map_err(|why| refused("on_enqueue", why))?;
            check_attributes(&output.attributes).map_err(|why| refused("on_enqueue", why))?;
            let attributes =
                output.attributes.iter().map(|(name, value)| (name.into(), value.into())).collect();
            Ok(Trial {
                fairness_key: output.fairness_key,
                weight: output.weight,
                cost: output.cost,
                attributes,
                ..Trial::default()
            })
        }
        Some(SampleFailure { attempts, reason, error }) => {
            let reason = match reason {
                wire::Reason::Nack => Reason::Nack,
                wire::Reason::LeaseExpired => Reason::LeaseExpired,
                wire::Reason::TtlExpired => {
                    return Err(WireError::invalid("on_failure does not run when a TTL ends"));
                }
            };
            let input = FailureInput {
                id: "1-1",
                queue: &queue,
                headers: &headers,
                attempts,
                reason,
                error: error.as_deref(),
            };
            let verdict =
                FailureHook::build(&source, limits, &store).and_then(|mut hook| hook.run(input));
            let (action, delay): (_, Option<Duration>) =
                match verdict.map_err(|why| refused("on_failure", why))? {
                    None => (None, None),
                    Some(Verdict::Retry { delay }) => (Some("retry".into()), delay),
                    Some(Verdict::DeadLetter) => (Some("dlq".into()), None),
                };
            Ok(Trial { action, delay_ms: delay.map(millis), ..Trial::default() })
        }
    })
    .await
}

fn refused(hook: &str, why: impl std::fmt::Display) -> WireError {
    WireError::refused(Code::SCRIPT, format!("{hook}: {why}"))
}

async fn blocking<T: Send + 'static>(
    executor: &Executor,
    work: impl FnOnce() -> Result<T, WireError> + Send + 'static,
) -> Result<T, WireError> {
    executor.spawn(work).await.map_err(internal)?
}

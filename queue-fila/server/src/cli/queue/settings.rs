//! A queue's settings by name, and in output.

use std::time::Duration;

use felix_fila::fila::{OnExpiry, QueueSettings, Setting};
use felix_fila_config::Size;
use serde_json::{Value, json};

use crate::cli::{show, throttle};

/// The settings that can be unset, by the names of their flags.
const NAMES: [(&str, Setting); 20] = [
    ("visibility-timeout", Setting::VisibilityTimeout),
    ("quantum", Setting::Quantum),
    ("share-by", Setting::ShareBy),
    ("keep-results", Setting::KeepResults),
    ("max-attempts", Setting::MaxAttempts),
    ("backoff", Setting::Backoff),
    ("max-backoff", Setting::MaxBackoff),
    ("ttl", Setting::Ttl),
    ("on-expiry", Setting::OnExpiry),
    ("retention", Setting::Retention),
    ("dead-letter-queue", Setting::DeadLetterQueue),
    ("dedup-window", Setting::DedupWindow),
    ("max-in-flight-per-key", Setting::MaxInFlightPerKey),
    ("max-backlog-per-key", Setting::MaxBacklogPerKey),
    ("max-backlog", Setting::MaxBacklog),
    ("on-enqueue", Setting::OnEnqueue),
    ("on-failure", Setting::OnFailure),
    ("lua-timeout", Setting::LuaTimeout),
    ("lua-memory", Setting::LuaMemory),
    ("throttle", Setting::Throttles),
];

pub(super) fn parse_name(text: &str) -> Result<Setting, String> {
    let text = text.trim().replace('_', "-");
    let found = NAMES.iter().find(|(name, _)| *name == text);
    let names = || show::joined(NAMES.map(|(name, _)| name));
    found.map(|&(_, setting)| setting).ok_or_else(|| format!("expected one of {}", names()))
}

/// The settings in force, spelled as their flags take them.
pub(super) fn describe(settings: &QueueSettings) -> String {
    let span = |span: Option<Duration>| show::joined(span.map(show::duration));
    let script = |source: &Option<String>| {
        show::joined(source.as_ref().map(|source| format!("{} bytes of Lua", source.len())))
    };
    let attempts = match settings.max_attempts {
        Some(0) => "0 (unlimited)".into(),
        attempts => show::joined(attempts),
    };
    let fields = [
        ("visibility-timeout", span(settings.visibility_timeout)),
        ("quantum", show::joined(settings.quantum)),
        ("share-by", show::joined(json!(settings.share_by).as_str())),
        ("keep-results", span(settings.keep_results)),
        ("max-attempts", attempts),
        ("backoff", span(settings.backoff)),
        ("max-backoff", span(settings.max_backoff)),
        ("ttl", span(settings.ttl)),
        ("on-expiry", show::joined(settings.on_expiry.map(on_expiry)).replace('_', "-")),
        ("retention", span(settings.retention)),
        ("dead-letter-queue", show::joined(&settings.dead_letter_queue)),
        ("dedup-window", span(settings.dedup_window)),
        ("max-in-flight-per-key", show::joined(settings.max_in_flight_per_key)),
        ("max-backlog-per-key", show::joined(settings.max_backlog_per_key)),
        ("max-backlog", show::joined(settings.max_backlog)),
        ("order-by", show::joined(&settings.order_by)),
        ("on-enqueue", script(&settings.on_enqueue)),
        ("on-failure", script(&settings.on_failure)),
        ("lua-timeout", span(settings.lua_timeout)),
        ("lua-memory", show::joined(settings.lua_memory.map(Size))),
    ];
    let throttles = settings.throttles.iter().flatten();
    show::fields(
        fields.into_iter().chain(throttles.map(|one| ("throttle", throttle::to_text(one)))),
    )
}

pub(super) fn to_json(settings: &QueueSettings) -> Value {
    json!({
        "visibility_timeout_ms": settings.visibility_timeout.map(show::millis),
        "quantum": settings.quantum,
        "share_by": settings.share_by,
        "keep_results_ms": settings.keep_results.map(show::millis),
        "max_attempts": settings.max_attempts,
        "backoff_ms": settings.backoff.map(show::millis),
        "max_backoff_ms": settings.max_backoff.map(show::millis),
        "ttl_ms": settings.ttl.map(show::millis),
        "on_expiry": settings.on_expiry.map(on_expiry),
        "retention_ms": settings.retention.map(show::millis),
        "dead_letter_queue": settings.dead_letter_queue,
        "dedup_window_ms": settings.dedup_window.map(show::millis),
        "max_in_flight_per_key": settings.max_in_flight_per_key,
        "max_backlog_per_key": settings.max_backlog_per_key,
        "max_backlog": settings.max_backlog,
        "order_by": settings.order_by.as_ref().map(ToString::to_string),
        "on_enqueue": settings.on_enqueue,
        "on_failure": settings.on_failure,
        "lua_timeout_ms": settings.lua_timeout.map(show::millis),
        "lua_memory_bytes": settings.lua_memory,
        "throttles": settings.throttles.iter().flatten().map(throttle::to_json).collect::<Value>(),
    })
}

fn on_expiry(choice: OnExpiry) -> &'static str {
    if choice == OnExpiry::Delete { "delete" } else { "dead_letter" }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn every_flag_can_be_unset() {
        let flags = crate::cli::queue::Flags::augment_args(clap::Command::default());
        let flags: Vec<_> = flags.get_arguments().filter_map(clap::Arg::get_long).collect();
        assert_eq!(flags, NAMES.map(|(name, _)| name));
    }
}

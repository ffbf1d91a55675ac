//! What `on_failure` sees and may return.

use std::sync::Arc;
use std::time::Duration;

use fila_lua::{ErrorKind, FailureHook, FailureInput, Reason, ScriptError, Verdict};

use crate::script::*;

fn decide(body: &str, reason: Reason, error: Option<&str>) -> Result<Option<Verdict>, ScriptError> {
    let source = format!("function on_failure(msg) {body} end");
    let mut hook = FailureHook::compile(&source, PATIENT, Arc::new(MapStore::default()))?;
    let headers = &headers(&[("tenant", "acme")]);
    hook.run(FailureInput { id: "m1", queue: "emails", headers, attempts: 3, reason, error })
}

#[test]
fn the_script_sees_the_failed_attempt() {
    let body = "error(`{msg.id} {msg.queue} {msg.headers.tenant} {msg.attempts} \
                {msg.reason} {msg.error}`)";
    let seen = |reason, error| decide(body, reason, error).unwrap_err().to_string();
    assert_eq!(seen(Reason::Nack, Some("503")), "line 1: m1 emails acme 3 nack 503");
    assert_eq!(seen(Reason::LeaseExpired, None), "line 1: m1 emails acme 3 lease_expired nil");
}

#[test]
fn each_verdict_is_understood() {
    let retry = |millis| Some(Verdict::Retry { delay: Some(Duration::from_millis(millis)) });
    for (result, verdict) in [
        ("nil", None),
        ("{ action = 'dlq' }", Some(Verdict::DeadLetter)),
        ("{ action = 'dlq', delay_ms = 5 }", Some(Verdict::DeadLetter)),
        ("{ action = 'retry' }", Some(Verdict::Retry { delay: None })),
        ("{ action = 'retry', delay_ms = 0 }", retry(0)),
        ("{ action = 'retry', delay_ms = 1499.7 }", retry(1500)),
        ("{ action = 'retry', delay_ms = 365 * 86400000 }", retry(365 * 86_400_000)),
    ] {
        assert_eq!(decide(&format!("return {result}"), Reason::Nack, None), Ok(verdict));
    }
}

#[test]
fn nonsense_is_refused_by_name() {
    for (result, text) in [
        ("'dlq'", "on_failure must return a table or nil"),
        ("{}", "action must be \"retry\" or \"dlq\", not nil"),
        ("{ action = 'drop' }", "not \"drop\""),
        ("{ action = 'retry', delay = 5 }", "unknown field \"delay\""),
        ("{ action = 'retry', delay_ms = -1 }", "not -1"),
        ("{ action = 'retry', delay_ms = 0/0 }", "not NaN"),
        ("{ action = 'retry', delay_ms = '5s' }", "not \"5s\""),
        ("{ action = 'retry', delay_ms = 365 * 86400000 + 1 }", "(365 days)"),
    ] {
        let error = decide(&format!("return {result}"), Reason::Nack, None).unwrap_err();
        assert_error(&error, ErrorKind::BadResult, text);
    }
}

#[test]
fn a_long_error_is_not_charged_to_the_script() {
    let error = "e".repeat(2 * PATIENT.memory);
    let verdict = decide("return { action = 'dlq' }", Reason::Nack, Some(&error));
    assert_eq!(verdict, Ok(Some(Verdict::DeadLetter)));
}

#[test]
fn a_script_for_the_other_hook_is_refused() {
    let error = FailureHook::compile(SAMPLE, PATIENT, Arc::new(MapStore::default())).err();
    assert_error(&error.unwrap(), ErrorKind::Syntax, "defines no on_failure");
}

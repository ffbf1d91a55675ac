//! How values are spelled in output.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use felix_fila::fila::{Cause, Hold, HoldReason};
use felix_fila_cli::{escape, print, table};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

pub(super) const DUPLICATE: &str = "the idempotency key was seen before, so nothing was added";

/// Exact, and readable by the flags: `1m30s`.
pub(super) fn duration(span: Duration) -> String {
    humantime::format_duration(span).to_string().replace(' ', "")
}

/// An age, to its two largest units.
pub(super) fn age(span: Duration) -> String {
    let span = if span.as_secs() > 0 { Duration::from_secs(span.as_secs()) } else { span };
    let span = Duration::from_millis(millis(span));
    humantime::format_duration(span).to_string().split(' ').take(2).collect()
}

pub(super) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// JSON has times as Unix milliseconds.
pub(super) fn unix_millis(time: SystemTime) -> u64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// RFC 3339, with the offset that `zone` then has.
pub(super) fn time(time: SystemTime, zone: Option<&str>) -> String {
    let time = Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
    match zone.and_then(|zone| time.in_tz(zone).ok()) {
        Some(zoned) => time.display_with_offset(zoned.offset()).to_string(),
        None => time.to_string(),
    }
}

pub(super) fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = text.trim().parse::<Timestamp>();
    time.ok().and_then(|time| time.try_into().ok()).ok_or({
        "expected a time with its offset, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00"
    })
}

/// Why a hold keeps messages of `queue` back.
pub(super) fn hold(hold: &Hold, queue: &str) -> String {
    let throttle = hold.throttle.as_deref().unwrap_or_default();
    match &hold.reason {
        HoldReason::NoConsumer => "no consumer is connected".into(),
        HoldReason::NoCredit => {
            "no credit: every consumer holds all it asked for; add consumers or raise their prefetch"
                .into()
        }
        HoldReason::Paused => format!("the queue is paused; see `fila queue resume {queue}`"),
        HoldReason::KeyPaused => format!("the key is paused; see `fila queue resume {queue} --key`"),
        HoldReason::KeyHeld => "a worker has backed off for the key".into(),
        HoldReason::TooCostly => format!("the cost is more than the throttle {throttle} ever allows"),
        HoldReason::InFlightCap => "the key is at its cap, max-in-flight-per-key".into(),
        HoldReason::Throttle => {
            format!("the throttle {throttle} has no room; see `fila throttle inspect {throttle}`")
        }
        HoldReason::Indexing => "a new throttle is still sorting the backlog into buckets".into(),
        HoldReason::Ordering => "an earlier message of the ordering group is not finished".into(),
        HoldReason::Delay => "the delay or backoff has not ended".into(),
        other => other.to_string(),
    }
}

pub(super) fn cause_json(cause: Cause) -> Value {
    json!({
        "reason": cause.reason.to_string(),
        "attempts": cause.attempts,
        "at": unix_millis(cause.at),
        "error": cause.error,
    })
}

/// `1 message`, `2 messages`.
pub(super) fn messages(count: u64) -> String {
    counted(count, "message")
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn joined(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// One indented line for each name and value, aligned. Empty values are left out.
pub(super) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    fields.iter().map(|(name, value)| format!("  {name:width$}  {}\n", escape(value))).collect()
}

/// Each title over its body, with blank lines between. Those without a body are left out.
pub(super) fn sections<'a>(sections: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let sections = sections.into_iter().filter(|(_, body)| !body.is_empty());
    sections.map(|(title, body)| format!("{title}\n{body}")).collect::<Vec<_>>().join("\n")
}

/// A table as the body of a section, which is empty if it has no rows.
pub(super) fn inner_table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    match rows.is_empty() {
        true => String::new(),
        false => table(header, rows).lines().map(|line| format!("  {line}\n")).collect(),
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(print(serde_json::to_string(value)? + "\n")?)
}

/// Awaits `work`. On a terminal, one line shows meanwhile how long it has been `doing` it.
pub(super) async fn with_progress<T>(doing: &str, work: impl IntoFuture<Output = T>) -> T {
    const CLEAR_LINE: &str = "\r\x1b[K";
    let (mut work, mut stderr) = (pin!(work.into_future()), io::stderr());
    if !stderr.is_terminal() {
        return work.await;
    }
    let mut seconds = 0;
    loop {
        let finished = tokio::time::timeout(Duration::from_secs(1), &mut work).await;
        let _ = write!(stderr, "{CLEAR_LINE}");
        if let Ok(value) = finished {
            return value;
        }
        seconds += 1;
        let _ = write!(stderr, "{doing}... {seconds}s");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_short_and_a_setting_is_exact() {
        let spans = [0, 250, 1999, 3_723_004].map(Duration::from_millis);
        assert_eq!(spans.map(age), ["0s", "250ms", "1s", "1h2m"]);
        assert_eq!(spans.map(duration), ["0s", "250ms", "1s999ms", "1h2m3s4ms"]);
    }
}

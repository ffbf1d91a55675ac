//! The limits that both sides of the protocol know, and the checks for them.

use std::time::Duration;

/// The largest frame, once the handshake is done.
pub const FRAME_BYTES: usize = 16 << 20;
/// The largest handshake frame.
pub const HELLO_BYTES: usize = 4096;
/// The largest payload.
pub const PAYLOAD_BYTES: usize = 8 << 20;
/// The most messages, deliveries or settlements in one frame.
pub const BATCH: usize = 4096;
/// The most unanswered enqueue requests of one producer on one queue.
pub const PRODUCER_WINDOW: u64 = 32;
/// The most unsettled messages that one consumer may hold.
pub const PREFETCH: u32 = 65_536;
/// The longest queue or throttle name.
pub const NAME_BYTES: usize = 128;
/// The longest fairness or idempotency key.
pub const KEY_BYTES: usize = 256;
/// The largest weight; the smallest is 1.
pub const WEIGHT: u16 = 1000;
/// The most of a nack's error text that is kept.
pub const ERROR_BYTES: usize = 1024;
/// The longest delay, TTL, backoff, dedup window or throttle window.
pub const SPAN_MS: u64 = 365 * 24 * 3600 * 1000;
/// The longest lease.
pub const LEASE_MS: u64 = 7 * 24 * 3600 * 1000;
/// The largest result of a job.
pub const RESULT_BYTES: usize = 1 << 20;
/// What a job's progress is when it is all done.
pub const ALL_DONE: u32 = 1_000_000;
/// The longest that a worker can hold a key or a bucket.
pub const HOLD_MS: u64 = 3600 * 1000;
/// The longest that one call waits for a job.
pub const WAIT_MS: u64 = 5 * 60 * 1000;
/// For how long the outcome of a job is kept that is waited for or cancelled, if it would not be.
pub const KEEP_MS: u64 = 10 * 60 * 1000;
/// The most throttles on one queue.
pub const THROTTLES: usize = 16;
/// The most limits in one throttle.
pub const THROTTLE_LIMITS: usize = 8;
/// A client that has sent nothing for this long sends a ping.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);
/// The server closes a connection that has been silent for this long.
pub const SILENCE: Duration = Duration::from_secs(30);
/// How long a consumer may be away before its leases fail.
pub const GRACE: Duration = Duration::from_secs(5);
/// How long a producer's sequence numbers are remembered after its last request.
pub const PRODUCER_MEMORY: Duration = Duration::from_secs(15 * 60);

/// What a queue's name ends with to name its dead-letter queue.
pub const DLQ_SUFFIX: &str = ".dlq";

/// Checks the name of a queue or throttle; `what` says which.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
    if name.is_empty() || name.len() > NAME_BYTES {
        Err(format!("a {what} name has 1 to {NAME_BYTES} characters, not {}", name.len()))
    } else if !name.bytes().all(allowed) || name.starts_with(['.', '-', ':']) {
        Err(format!(
            "{name:?} is not a {what} name: use letters, digits and _ - . : and start with a \
             letter, digit or _"
        ))
    } else {
        Ok(())
    }
}

/// Checks the name of a queue or of its dead-letter queue.
pub fn check_queue(name: &str) -> Result<(), String> {
    check_name("queue", name.strip_suffix(DLQ_SUFFIX).unwrap_or(name))
}

/// Checks a fairness or idempotency key; `what` says which.
pub fn check_key(what: &str, key: &str) -> Result<(), String> {
    match key.len() {
        1..=KEY_BYTES => Ok(()),
        len => Err(format!("the {what} has {len} bytes; it must have 1 to {KEY_BYTES}")),
    }
}

/// Has the outcome of a check start with the name of the `field` that it was of.
pub fn of_field(field: impl std::fmt::Display, checked: Result<(), String>) -> Result<(), String> {
    checked.map_err(|why| format!("{field}: {why}"))
}

/// Checks that `value`, if given, lies in `min..=max`; `what` names it, with its unit.
pub fn check_range<N: Into<u64>>(
    what: &str,
    value: Option<N>,
    min: u64,
    max: u64,
) -> Result<(), String> {
    match value.map(N::into) {
        Some(value) if value < min || value > max => {
            Err(format!("{what} is {value}; it must be from {min} to {max}"))
        }
        _ => Ok(()),
    }
}

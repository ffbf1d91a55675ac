//! Between the SDK's times and the protocol's milliseconds.

use std::time::{Duration, SystemTime};

/// Rounds up, so that nothing happens early and a short span does not become none.
pub(super) fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

pub(super) fn from_unix(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

pub(super) fn to_unix(time: SystemTime) -> u64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

//! The publish time that `bench_embed_ts` puts at the end of a payload.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

const MARK: &[u8; 4] = b"\xf0FTS";

/// `payload`, followed by the mark and the time.
pub(super) fn append(payload: &[u8]) -> Bytes {
    let nanos = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
    [payload, MARK, &nanos.to_le_bytes()].concat().into()
}

/// The payload as its publisher gave it, and the time if it has one.
pub(super) fn split(payload: &[u8]) -> (&[u8], Option<SystemTime>) {
    let stamped = payload.split_last_chunk().and_then(|(rest, nanos)| {
        let time = UNIX_EPOCH + Duration::from_nanos(u64::from_le_bytes(*nanos));
        Some((rest.strip_suffix(MARK)?, Some(time)))
    });
    stamped.unwrap_or((payload, None))
}

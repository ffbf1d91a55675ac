//! The publish time that `bench_embed_ts` puts at the end of a payload.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

const MARK: &[u8; 4] = b"\xf0FTS";

/// `payload`, followed by the mark and the time.
pub(super) fn append(payload: &[u8]) -> Bytes {
    let nanos = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
    [payload, MARK, &nanos.to_le_bytes()].concat().into()
}

/// Takes the time off `payload`, if it has one.
pub(super) fn take(payload: &mut Bytes) -> Option<SystemTime> {
    let (rest, nanos) = payload.split_last_chunk()?;
    let (len, nanos) = (rest.strip_suffix(MARK)?.len(), u64::from_le_bytes(*nanos));
    payload.truncate(len);
    Some(UNIX_EPOCH + Duration::from_nanos(nanos))
}

//! Publishing to a topic and reading it, as both brokers and their clients do.
//!
//! Records travel and are stored in the form of Felix's events, so none is ever re-encoded.

mod claims;
mod publish;
mod read;

pub use claims::{Claim, ClaimedTopic, Claims};
pub use publish::{Append, Appended, Publish, Sequence};
pub use read::{Gap, Page, Read, Run, Seek};

use crate::codec::{DecodeError, Reader};

/// The most bytes of records in one [`Append`]: the largest payload, with its headers.
pub const APPEND_BYTES: usize = (8 << 20) + crate::headers::MAX_BYTES + 16;
/// The most appends in one request.
pub const APPENDS: usize = 4096;
/// The longest key or idempotency key.
pub const KEY_BYTES: usize = 256;
/// The most bytes that a read may ask for. A page has more only if its one record has.
pub const PAGE_BYTES: u32 = 4 << 20;
/// The most records that a read may ask for.
pub const PAGE_RECORDS: u32 = 16_384;
/// The longest that a read may wait for a record.
pub const WAIT_MS: u32 = 60_000;
/// The most patterns that one topic claims.
pub const PATTERNS: usize = 32;
/// The most patterns that all topics claim together.
pub const CLAIMS: usize = 1024;
/// The header that gives an event of a durable stream its key.
pub const KEY_HEADER: &str = "Felix-Key";
/// The header under which a repeat of such an event adds nothing.
pub const IDEMPOTENCY_HEADER: &str = "Felix-Idempotency-Key";

type Decoded<T> = Result<T, DecodeError>;

/// Optional text is a sized string that is empty when absent.
fn text(reader: &mut Reader) -> Decoded<Option<String>> {
    Ok(Some(reader.str()?).filter(|text| !text.is_empty()).map(Into::into))
}

/// A position, sequence number or time, small enough that adding two cannot overflow.
pub(crate) fn counter(reader: &mut Reader) -> Decoded<u64> {
    const LIMIT: u64 = 1 << 62;
    match reader.varint()? {
        size @ ..=LIMIT => Ok(size),
        size => Err(DecodeError::TooLarge { what: "a sequence number", size, limit: LIMIT }),
    }
}

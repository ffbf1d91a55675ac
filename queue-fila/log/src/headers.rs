//! The copies of a hot segment's headers, in a file of their own.
//!
//! A header is copied once its record is synced. So a copy shows that a fault in that record is no
//! torn write, says which entry was lost, and is the second copy of a vote.

use std::collections::BTreeMap;

use crate::Result;
use crate::address::{self, SegmentId};
use crate::directory::{Directory, Handle, Listing, Name};
use crate::disk::Mode;
use crate::record::{self, HEADER_BYTES, Header};

/// The intact copies of a segment's headers, by offset. A file that cannot be read has none.
pub(crate) fn read(
    dir: &Directory,
    listing: &Listing,
    id: SegmentId,
    salt: u64,
) -> BTreeMap<u64, Header> {
    let bytes = listing.files.get(&Name::Headers(id)).and_then(|listed| {
        let len = listed.len.min(u32::MAX.into()) as usize;
        dir.open(Name::Headers(id), Mode::Read).and_then(|file| file.read(0, len)).ok()
    });
    let decode = |bytes: &[u8]| {
        let tag = u64::from_le_bytes(*bytes.first_chunk()?);
        let at = record::tag(salt, tag);
        Some((address::offset(at), Header::decode(bytes, tag).filter(|_| SegmentId::of(at) == id)?))
    };
    bytes.unwrap_or_default().chunks_exact(HEADER_BYTES).filter_map(decode).collect()
}

/// How far a segment was synced, going by `copies`.
pub(crate) fn end(copies: &BTreeMap<u64, Header>) -> u64 {
    copies.last_key_value().map_or(0, |(offset, last)| offset + last.record_size())
}

/// Adds copies to a file that has `len` bytes, and gives its new length. On a full disk the log
/// goes on without them.
pub(crate) fn append(file: &Handle, len: u64, headers: &[[u8; HEADER_BYTES]]) -> Result<u64> {
    let (start, bytes) = (len.next_multiple_of(HEADER_BYTES as u64), headers.as_flattened());
    match file.write(start, bytes) {
        Err(error) if error.is_disk_full() => Ok(len),
        written => written.map(|()| start + bytes.len() as u64),
    }
}

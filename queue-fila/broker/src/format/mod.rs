//! What the broker puts in log entries and checkpoints, as `docs/fila-disk-format.md` specifies it.
//!
//! Every number and tag is spelled out here, so that renaming or reordering a type elsewhere cannot
//! change a file.

pub(crate) mod batch;
pub(crate) mod content;
mod fields;
pub(crate) mod image;
pub(crate) mod topic;

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use felix_fila_wire::codec::DecodeError;
use fila_core::Body;
use fila_log::Location;
pub(crate) use fila_replication::format::unreadable;

/// An entry's first byte: a queue's batch follows.
const BATCH: u8 = 2;
/// A change to the registry follows, as JSON.
pub(crate) const CHANGE: u8 = 3;
/// A topic's batch follows.
pub(crate) const TOPIC_BATCH: u8 = 4;

/// What a backup starts with.
pub(crate) const BACKUP_MAGIC: &[u8; 8] = b"FILABACK";

/// A message's blob has its number as its id. That of its result also has this bit.
pub(crate) const RESULT: u64 = 1 << 61;

/// Where the blobs are in an entry, if it can be read as a batch of either kind.
pub fn find_blobs(entry: &Bytes) -> Vec<Range<usize>> {
    match entry.first() {
        Some(&TOPIC_BATCH) => topic::blobs(entry).map(|(_, place)| place).collect(),
        _ => batch::blobs(entry).map(|(_, place)| place).collect(),
    }
}

/// The log's cache counts an entry's length, and would keep all of a buffer that is mostly unused.
fn tight(entry: BytesMut) -> Bytes {
    let is_loose = entry.capacity() - entry.len() > entry.len() / 8;
    if is_loose { Bytes::copy_from_slice(&entry) } else { entry.freeze() }
}

pub(crate) fn location(body: Body) -> Location {
    Location { at: body.at, len: body.len }
}

pub(crate) fn body(location: Location) -> Body {
    Body { at: location.at, len: location.len }
}

type Decoded<T> = Result<T, DecodeError>;

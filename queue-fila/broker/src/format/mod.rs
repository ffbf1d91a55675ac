//! What the broker puts in log entries and checkpoints, as `docs/fila-disk-format.md` specifies it.
//!
//! Every number and tag is spelled out here, so that renaming or reordering a type elsewhere cannot
//! change a file.

pub(crate) mod batch;
pub(crate) mod content;
mod fields;
pub(crate) mod image;

use felix_fila_wire::codec::DecodeError;
use fila_core::Body;
use fila_log::Location;
pub(crate) use fila_replication::format::unreadable;

/// An entry's first byte: a queue's batch follows.
const BATCH: u8 = 2;
/// A change to the registry follows, as JSON.
pub(crate) const CHANGE: u8 = 3;
/// What a backup starts with.
pub(crate) const BACKUP_MAGIC: &[u8; 8] = b"FILABACK";

/// A message's blob has its number as its id. That of its result also has this bit.
pub(crate) const RESULT: u64 = 1 << 61;

pub(crate) fn location(body: Body) -> Location {
    Location { at: body.at, len: body.len }
}

pub(crate) fn body(location: Location) -> Body {
    Body { at: location.at, len: location.len }
}

type Decoded<T> = Result<T, DecodeError>;

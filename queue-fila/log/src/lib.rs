//! The storage of a Fila node: one segmented log, shared by all its Raft groups.
//!
//! Groups [append](Group::append) entries, and one sync commits for all of them. Message bodies
//! sit inside entries as self-checking [blobs](blob), and are read from where they were written.
//! A [checkpoint](Log::checkpoint) stores every group's state, copies the blobs that are still
//! needed out of sparse segments, and frees the rest. `docs/fila-disk-format.md` describes the
//! files and the rules of recovery.
//!
//! The crate knows nothing of queues, of Raft's algorithm or of an async runtime.

pub mod blob;
pub mod disk;
#[cfg(feature = "sim")]
pub mod sim;

mod address;
mod cache;
mod checkpoint;
mod cold;
mod cycle;
mod directory;
mod entry;
mod error;
mod format;
mod headers;
mod index;
mod log;
mod marker;
mod options;
mod record;
mod recovery;
mod segments;
mod shared;

pub use address::Location;
pub use checkpoint::{Image, Move, Report, State, StateReader};
pub use cold::{BlobWriter, Imported};
pub use entry::{Entry, EntryId, GroupId, MAX_ENTRY_BYTES, Vote};
pub use error::{Error, Result};
pub use log::{Group, Log, Pin};
pub use options::{BlobFinder, Options, SyncObserver};
pub use recovery::{Loss, RecoveredGroup, Recovery, Trimmed};
pub use shared::{Purpose, Usage};

/// The version of a directory as a whole, with what its entries and states hold. Every earlier one
/// opens unchanged.
pub const FORMAT: u32 = 2;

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
mod directory;
mod entry;
mod error;
mod format;
mod group;
mod index;
mod log;
mod marker;
mod options;
mod pages;
mod reader;
mod record;
mod recovery;
mod recycler;
mod segments;
mod shared;
mod space;
mod writer;

pub use address::Location;
pub use checkpoint::{Image, Move, Report, State, StateReader};
pub use cold::{BlobWriter, Imported};
pub use entry::{Entry, EntryId, GroupId, MAX_ENTRY_BYTES, Vote};
pub use error::{Error, Result};
pub use format::FORMAT;
pub use group::Group;
pub use log::{Log, Pin};
pub use options::{Options, SyncObserver};
pub use recovery::{Loss, RecoveredGroup, Recovery, Trimmed};
pub use space::Usage;

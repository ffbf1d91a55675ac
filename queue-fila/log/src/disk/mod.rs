//! The seam between the log and the filesystem: one flat directory of files.
//!
//! The log assumes that a rename is atomic, and that a write harms no byte outside its own range.
//! It assumes nothing about what was not synced: any part of it may be lost, in any order.

mod real;

use std::io::{self, IoSlice};
use std::path::Path;

pub(crate) use real::RealDisk;

/// Makes a directory and its parents durably, as opening a log would.
pub fn create_dir(path: &std::path::Path) -> io::Result<()> {
    RealDisk::create(path).map(drop)
}

/// A directory.
pub trait Disk: Send + Sync {
    /// The directory's path, for messages.
    fn path(&self) -> &Path;
    /// Takes the directory for this process without changing it. False if another has it.
    fn try_lock(&self) -> io::Result<bool>;
    fn unlock(&self) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<Listed>>;
    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>>;
    /// Replaces `to` if it exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes every earlier creation, rename and removal durable.
    fn sync(&self, why: Barrier) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// A number that nobody outside this process can guess.
    fn random(&self) -> io::Result<u64>;
}

/// An open file. It stays usable after it is renamed or removed.
pub trait File: Send + Sync {
    /// Fills `buf`, or as much of it as lies before the end of the file, and returns how much.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes all of `parts`, one after the other.
    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Makes the contents and length durable, but not the name.
    fn sync(&self, why: Barrier) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Reads and writes, creating the file if it is missing.
    Write,
}

/// An item in the directory.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub len: u64,
    /// The space it takes, which is less than `len` if it has holes.
    pub allocated: u64,
}

/// The size of the filesystem, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// What a sync protects. A real disk ignores this; tests leave out one kind at a time to show
/// that they would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// Records, before they are confirmed.
    Append,
    /// The length of a hot segment, before the marker states it.
    Segment,
    /// The name of a hot segment, before records go into it.
    SegmentName,
    /// The marker and the copies of headers, so that later damage is not taken for a torn write.
    Marker,
    /// Blobs in a cold segment, before a checkpoint names them.
    Cold,
    /// The names of cold segments, likewise.
    ColdName,
    /// A checkpoint, before it replaces the last.
    Checkpoint,
    /// That replacement, before the segments of the last are freed.
    CheckpointName,
    /// The records that an earlier process left unsynced, before this one serves them.
    RecoveredTail,
    /// The names that an earlier process left unsynced, before this one acts on them.
    RecoveredNames,
    /// A file that was written again from redundant data.
    Rebuilt,
}

//! Checkpoints: the state of every group, and where replay takes over from it.

mod draft;
mod file;
mod manifest;

use std::io::{self, Write};

pub(crate) use draft::Draft;
pub use file::StateReader;
pub(crate) use file::{COPIES, Copies};
pub(crate) use manifest::{Manifest, SavedGroup};

use crate::{EntryId, Error, GroupId, Location};

/// The state machines of a node, as a checkpoint sees them.
pub trait State {
    /// Takes a view of each group. One that is left out keeps its stored state and its entries.
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)>;

    /// Tells a group where some of its blobs are now. Whatever still holds a `from` must switch
    /// to its `to` before this returns, because the old segment is then retired.
    fn relocate(&mut self, group: GroupId, moves: &[Move]);
}

/// A view of one group's state that does not change.
pub trait Image {
    /// The last entry that the state includes. It may lie beyond the group's log, after a snapshot
    /// was installed, but it never goes back.
    fn applied(&self) -> Option<EntryId>;

    /// Visits every blob that the state needs, with a key by which `relocate` can find it.
    fn blobs(&self, visit: &mut dyn FnMut(u64, Location));

    /// Writes the state, with each location passed through `locate`. `out` is buffered.
    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()>;
}

/// A blob that compaction copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub key: u64,
    pub from: Location,
    pub to: Location,
}

/// What a checkpoint did.
#[derive(Debug, Default)]
pub struct Report {
    /// Its size on disk, in both copies.
    pub checkpoint_bytes: u64,
    pub moved_blobs: u64,
    pub moved_bytes: u64,
    pub retired_segments: usize,
    /// The first error in each segment whose blobs could not all be read. Those blobs stay where
    /// they are.
    pub damaged: Vec<Error>,
}

/// The checkpoint that is on disk.
pub(crate) struct Stored {
    pub(crate) copies: Copies,
    pub(crate) manifest: Manifest,
}

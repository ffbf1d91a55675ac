//! What a group stores: entries and a vote.

use bytes::Bytes;

use crate::Location;

/// The largest entry or blob. A larger one is refused.
pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// Names a Raft group. The id of a removed group is free again after the next checkpoint.
pub type GroupId = u64;

/// An entry's place in its group, and the leader that proposed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    pub term: u64,
    pub node: u64,
    pub index: u64,
}

/// The last vote that this node cast in a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    pub term: u64,
    pub node: u64,
    pub committed: bool,
}

/// An entry read from the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    pub data: Bytes,
    /// Where `data` is.
    pub location: Location,
}

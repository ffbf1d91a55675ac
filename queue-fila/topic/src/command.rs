//! The decisions that a topic's leader writes to the log.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::{records::Records, topic::Run};
use fila_core::{Millis, Progress};

use crate::{Head, Id, Mark, Receipt, Seen};

/// The commands of one log entry. `B` is a block's [`Content`] on the way to the log, and its
/// [`Body`](fila_core::Body) on the way back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch<B> {
    /// One more than the batch that it was planned to follow.
    pub serial: u64,
    /// The time of its records.
    pub time: Millis,
    /// What to trim and forget after the commands.
    pub expiry: Expiry,
    /// What to do, in order.
    pub commands: Vec<Command<B>>,
}

/// What a topic may let go of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Expiry {
    /// The time that ages are measured from, or 0 while the clock is in doubt.
    pub now: Millis,
    /// The age at which a record is trimmed.
    pub retention: Millis,
    /// The size past which the oldest are.
    pub max_bytes: u64,
    /// The first position that a binding still needs.
    pub needed: Option<u64>,
    /// Whether the size limit trims those too.
    pub drops: bool,
}

/// One change to the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of a `Block`")]
pub enum Command<B> {
    /// Adds a block.
    Append { first: u64, count: u32, bytes: u32, body: B },
    /// Puts one block in place of those that have the same records.
    Merge { first: u64, count: u32, body: B },
    /// Gives out no position below this one from now on.
    Skip(u64),
    /// Says how far a stream has come.
    Head(Id, Head),
    /// Marks a record of a stream.
    Mark(Id, Mark),
    /// Remembers an idempotency key.
    Seen(Id, Seen),
    /// Remembers an answer to a producer, and forgets those before `oldest`.
    Receipt { producer: u64, oldest: u64, receipt: Receipt },
    /// Says how far each binding has come.
    Progress(BTreeMap<u64, Progress>),
    /// Dates all that is later than the batch's time to that.
    Rewind,
}

/// What a block's blob holds: runs, back to back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// New runs, each with the records that were joined to it.
    Runs(Vec<(Run, Vec<Records>)>),
    /// The contents of the blocks that are merged.
    Merged(Vec<Bytes>),
}

impl Content {
    /// Writes it.
    pub fn put(&self, out: &mut BytesMut) {
        match self {
            Self::Runs(runs) => runs.iter().for_each(|(run, more)| run.put(out, more)),
            Self::Merged(parts) => parts.iter().for_each(|part| out.put_slice(part)),
        }
    }
}

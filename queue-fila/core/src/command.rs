//! The decisions that a leader writes to the log.

use std::sync::Arc;

use crate::{Cause, Extra, JobState, Key, Lease, Millis, Note, Schedule, Seq, Side, Ticks};

/// The commands of one log entry. `B` is a message's contents on the way to the log, and their
/// [`Body`](crate::Body) on the way back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch<B> {
    /// One more than the batch that it was planned to follow.
    pub serial: u64,
    /// The leader's time.
    pub time: Millis,
    /// What to do, in order.
    pub commands: Vec<Command<B>>,
}

/// One change to the ledger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command<B> {
    /// Adds a message.
    Enqueue(Seq, Submission<B>),
    /// Remembers the answer to a producer's request.
    Receipt {
        /// Whose request it was.
        producer: u64,
        /// Answers to earlier requests than this one can be forgotten.
        oldest: u64,
        /// The answer.
        receipt: Receipt,
    },
    /// Leases a message, or changes the length of its lease.
    Lease(Seq, Lease),
    /// Deletes a message that has succeeded, or is a dead letter.
    Remove(Seq),
    /// Deletes a message that ends in this state. Its outcome is kept, with the result, for this long
    /// or for as long as the message asks.
    End(Seq, JobState, Millis, Option<Box<B>>),
    /// Changes what a message has as a job.
    Note(Seq, Note),
    /// Delivers nothing of a key until the given time.
    HoldKey(Side, Key, Millis),
    /// Adds, replaces or deletes the schedule of this name.
    Schedule(Arc<str>, Option<Arc<Schedule>>),
    /// Says how far a schedule has come.
    Ticked(Arc<str>, Box<Ticks>),
    /// Says how far a binding has come, in the batch that has its messages; or forgets it.
    Bound(u64, Option<Progress>),
    /// Ends a lease at no attempt's cost.
    Return(Seq),
    /// Ends a lease as a failed attempt. The message waits until the given time, and keeps the nack's
    /// text, if there are those.
    Retry(Seq, Option<Millis>, Option<Arc<str>>),
    /// Moves a message to the dead side.
    Bury(Seq, Box<Cause>),
    /// Moves a message back from the dead side, with no attempts, to expire at the given time.
    Redrive(Seq, Option<Millis>),
    /// Makes a message that is not leased wait until the given time, or no longer.
    Reschedule(Seq, Option<Millis>),
    /// Forgets the idempotency keys of the messages up to this one.
    Forget(Seq),
    /// From now on nothing is forgotten by a later time than this one, or again by the batches'.
    Doubt(Option<Millis>),
    /// Makes its batch's time the ledger's, although it is earlier. It holds the dedup window.
    Rewind(Millis),
}

/// How far a binding has come in its topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// The position that it goes on from, or 0 for the oldest.
    pub next: u64,
    /// The records that were gone before it came to them.
    pub lost: u64,
}

/// A new message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Submission<B> {
    /// Its fairness key.
    pub key: Key,
    /// That key's weight from now on.
    pub weight: Option<u16>,
    /// Its delay, TTL and ordering group.
    pub extra: Option<Box<Extra>>,
    /// Its idempotency key.
    pub seen: Option<Box<Seen>>,
    /// Its contents.
    pub body: B,
}

/// The memory of one idempotency key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    /// A collision-resistant hash of the key.
    pub fingerprint: [u8; 16],
    /// When it is forgotten.
    pub until: Millis,
}

/// What became of one message of an enqueue request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// It was added.
    Added(Seq),
    /// Its idempotency key belongs to this earlier message.
    Duplicate(Seq),
    /// It was not added.
    Refused(Refusal),
}

/// Why a message was not added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// One of its values is not allowed.
    Invalid,
    /// The queue's hook failed on it.
    Script,
    /// The disk is nearly full.
    DiskFull,
    /// The queue's backlog is at its cap.
    QueueFull,
    /// Its key's backlog is at the cap.
    KeyFull,
    /// The queue remembers as many idempotency keys as it may.
    DedupFull,
}

/// The answer to one enqueue request, in a form whose size does not grow with the added messages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The request's number.
    pub number: u64,
    /// How many messages it had.
    pub count: u32,
    /// The first number given out; added messages have consecutive ones.
    pub first: Seq,
    /// The messages that were not added, by position.
    pub exceptions: Vec<(u32, Admission)>,
}

impl Receipt {
    pub(crate) fn new(number: u64, first: Seq, admissions: &[Admission]) -> Self {
        let all = (0..).zip(admissions.iter().copied());
        let exceptions = all.filter(|(_, one)| !matches!(one, Admission::Added(_))).collect();
        Self { number, count: admissions.len() as u32, first, exceptions }
    }

    pub(crate) fn admissions(&self) -> Vec<Admission> {
        let mut exceptions = self.exceptions.iter().peekable();
        let mut added = self.first..;
        let admission = |position: u32| match exceptions.next_if(|(at, _)| *at == position) {
            Some((_, exception)) => Some(*exception),
            None => added.next().map(Admission::Added),
        };
        (0..self.count).filter_map(admission).collect()
    }
}

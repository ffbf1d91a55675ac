//! What is kept in memory about a message. Its headers and payload stay on disk.

use std::sync::Arc;

use crate::Millis;

/// A message's number in its queue, from 1. It keeps it in the dead-letter queue.
pub type Seq = u64;
/// The proof of one lease. A queue never gives the same one twice.
///
/// Its high bits are the time at which it was given, which keeps that true even after a restore
/// from a backup.
pub type Token = u64;
/// How many low bits of a [`Token`] count the leases of one millisecond.
pub(crate) const TOKEN_COUNT_BITS: u32 = 20;
/// The number that a consumer chose for itself.
pub type ConsumerId = u64;

/// A queue and its dead-letter queue are two sides of one ledger, so a move is atomic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// The queue itself.
    Main = 0,
    /// Its dead-letter queue.
    Dead = 1,
}

impl Side {
    /// Both, in index order.
    pub const BOTH: [Self; 2] = [Self::Main, Self::Dead];
}

/// A fairness key, or the lack of one, which is a group that no real key collides with.
///
/// The extra box keeps this one word wide, in each of millions of messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Option<Arc<Box<str>>>);

impl Key {
    /// The key with this name, or the group without one.
    pub fn new(name: Option<impl Into<Box<str>>>) -> Self {
        Self(name.map(|name| Arc::new(name.into())))
    }

    /// Its name.
    pub fn name(&self) -> Option<&str> {
        self.0.as_deref().map(Box::as_ref)
    }
}

/// Where this node keeps a message's headers and payload. The core only carries it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub struct Body {
    /// Its address.
    pub at: u64,
    /// Its length.
    pub len: u32,
}

/// One message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    /// Whose share it uses.
    pub key: Key,
    /// When it was enqueued.
    pub enqueued_at: Millis,
    /// How many attempts have failed on this side.
    pub attempts: u32,
    /// Where its contents are.
    pub body: Body,
    /// What most messages do not have.
    pub extra: Option<Box<Extra>>,
}

const _: () = assert!(size_of::<Message>() <= 40, "a backlog's memory is sized by this");

/// The parts of a message that a plain one does not pay for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Extra {
    /// When its delay or backoff ends.
    pub due: Option<Millis>,
    /// When its TTL runs out.
    pub expires: Option<Millis>,
    /// A hash of its ordering key.
    pub group: Option<u64>,
    /// When it was first leased on this side, once that attempt has failed.
    pub first_leased_at: Option<Millis>,
    /// The text of its last nack, for the cause of its death.
    pub last_error: Option<Arc<str>>,
    /// Why it is on the dead side.
    pub cause: Option<Box<Cause>>,
    /// What it has as a job.
    pub job: Option<Box<JobFields>>,
}

impl Extra {
    /// Boxes it, unless there is nothing in it.
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

impl Message {
    /// When its delay or backoff ends.
    pub fn due(&self) -> Option<Millis> {
        self.extra.as_ref()?.due
    }

    /// When its TTL runs out.
    pub fn expires(&self) -> Option<Millis> {
        self.extra.as_ref()?.expires
    }

    /// When its first failed attempt was leased.
    pub fn first_leased_at(&self) -> Option<Millis> {
        self.extra.as_ref()?.first_leased_at
    }

    /// The text of its last nack.
    pub fn last_error(&self) -> Option<&str> {
        self.extra.as_ref()?.last_error.as_deref()
    }

    /// Why it died.
    pub fn cause(&self) -> Option<&Cause> {
        self.extra.as_ref()?.cause.as_deref()
    }

    /// What it has as a job.
    pub fn job(&self) -> Option<&JobFields> {
        self.extra.as_ref()?.job.as_deref()
    }

    /// What it counts for, where not each message counts as one.
    pub fn cost(&self) -> u32 {
        self.job().map_or(1, |job| job.cost.max(1))
    }

    /// Its rank among its key's messages, the highest first.
    pub fn priority(&self) -> i16 {
        self.job().map_or(0, |job| job.priority)
    }

    pub(crate) fn cancelled_at(&self) -> Option<Millis> {
        self.job()?.cancelled_at
    }

    /// Which side it is on.
    pub fn side(&self) -> Side {
        if self.cause().is_some() { Side::Dead } else { Side::Main }
    }

    /// Its ordering group. Dead letters have no order, but get theirs back when redriven.
    pub fn group(&self) -> Option<u64> {
        self.extra.as_ref().filter(|extra| extra.cause.is_none())?.group
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Extra)) {
        let mut extra = self.extra.take().map(|extra| *extra).unwrap_or_default();
        change(&mut extra);
        self.extra = extra.boxed();
    }

    pub(crate) fn edit_job(&mut self, change: impl FnOnce(&mut JobFields)) {
        self.edit(|extra| {
            let mut job = extra.job.take().map(|job| *job).unwrap_or_default();
            change(&mut job);
            extra.job = job.boxed();
        });
    }
}

/// What made an attempt fail, or a message die.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A consumer nacked it.
    Nack,
    /// Its lease ran out.
    LeaseExpired,
    /// Its TTL ran out.
    TtlExpired,
}

/// Why a message died.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    /// The last thing that went wrong.
    pub reason: Reason,
    /// How many attempts had failed.
    pub attempts: u32,
    /// When it died.
    pub at: Millis,
    /// The last nack's text.
    pub error: Option<String>,
}

/// The replicated part of a lease. It has a length but no deadline: a new leader starts it afresh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    /// Its proof.
    pub token: Token,
    /// Who has it.
    pub holder: ConsumerId,
    /// How long it lasts.
    pub length: Millis,
    /// What ends it.
    pub kind: LeaseKind,
}

/// How a consumer holds its leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseKind {
    /// For as long as it is connected.
    Attached,
    /// It gets only the first deliveries that can be made together, and their leases outlive it.
    Detached,
    /// Detached, under the rules of an SQS receive. It may get several messages of one ordering
    /// group, a token of an earlier receive may change the lease, and a failed last attempt leaves
    /// the message waiting until it would be delivered again.
    ///
    /// A number other than 0 names the receive, so that a repeat gets the same leases.
    Receive(u64),
}

impl LeaseKind {
    /// Whether a lease runs its length even when its holder is gone.
    pub fn is_detached(self) -> bool {
        self != Self::Attached
    }

    /// Whether it is a [`Receive`](Self::Receive).
    pub fn is_receive(self) -> bool {
        matches!(self, Self::Receive(_))
    }
}

impl Lease {
    /// When it was given.
    pub fn given_at(&self) -> Millis {
        self.token >> TOKEN_COUNT_BITS
    }
}

/// The parts of a message that only those pay for that use them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobFields {
    /// What it counts for, where not each message counts as one. 0 stands for 1.
    pub cost: u32,
    /// Its rank among its key's messages, the highest first.
    pub priority: i16,
    /// A hash of the key under which a later message takes its place.
    pub replace_key: Option<[u8; 16]>,
    /// For how long its outcome is kept, if that is longer than its queue's time.
    pub keep: Millis,
    /// The millionths of this attempt that are done.
    pub progress: Option<u32>,
    /// When it was cancelled while it ran. It stays until its lease ends.
    pub cancelled_at: Option<Millis>,
}

impl JobFields {
    /// Boxes it, unless there is nothing in it.
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

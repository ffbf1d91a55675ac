//! One Fila queue, with no I/O and no clock.
//!
//! A queue has two layers. The [`Ledger`] is what Raft replicates: the messages, their leases and
//! the memory of past requests. It changes only by applying a [`Batch`], and makes no decisions.
//!
//! The [`Leader`] makes every decision (what to admit, whose turn it is, when to retry) and writes
//! each down as a [`Command`]. It exists only on the node that leads the queue, is rebuilt from the
//! ledger after an election, and runs ahead of it: a message can be leased in the batch that
//! enqueues it. Because the log holds decisions rather than their inputs, a later release may
//! schedule differently and still replay an old log to the same state.
//!
//! The [`Grantor`] hands out throttle tokens to the leaders of all queues.

mod command;
mod counters;
mod job;
mod leader;
mod ledger;
mod message;
mod policy;
mod schedule;
mod selector;
mod table;
mod throttle;
mod time;
mod waiting;

pub use command::{Admission, Batch, Command, Progress, Receipt, Refusal, Seen, Submission};
pub use counters::{ByThrottle, Counters};
pub use job::{JobState, JobStatus, Note, Outcome};
pub use leader::{
    Action, Bulk, Candidate, Consumer, Delivery, FailedAttempt, Leader, Misordered, Outputs,
    Report, Sequence, Steer, Unsteerable, Verdict,
};
pub use ledger::{Image, Ledger, Producer};
pub use message::{
    Body, Cause, ConsumerId, Extra, JobFields, Key, Lease, LeaseKind, Message, Reason, Seq, Side,
    Token,
};
pub use policy::{Policy, Retry, ShareBy};
pub use schedule::{Schedule, Ticks};
pub use selector::{Fields, Selector};
pub use table::Table;
pub use throttle::{
    Bucket, Class, Correction, Draw, Grant, Grantor, Limit, Refund, Room, Rule, Stamp, Terms,
    Usage, Want,
};
pub use time::{Clock, Micros, Millis, Now};
pub use waiting::Obstacle;

#[cfg(test)]
mod tests;

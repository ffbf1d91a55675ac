//! The client for Fila, the durable work queue.
//!
//! | To | Call |
//! |---|---|
//! | add messages | [`Client::enqueue`], [`Client::enqueue_batch`] |
//! | run a function on each message | [`Client::worker`] |
//! | read a stream and settle each message yourself | [`Client::consume`] |
//! | take a few messages once | [`Client::lease`], [`Client::settle`] |
//! | wait for a job, cancel it or move it | [`Client::job`] |
//! | manage queues, schedules, keys and the runtime store | [`Client::admin`] |
//!
//! Delivery is at least once: a message comes back until it is acked or dead-lettered, so make
//! handlers safe to repeat.

mod admin;
mod client;
mod consume;
mod enqueue;
mod error;
mod id;
mod message;
mod pool;
mod throttle;
mod time;
mod trace;
mod worker;

pub use felix_fila_wire::fila::{MessageId, jobs::JobState, settings::ShareBy};

pub use self::admin::{
    Admin, Backup, BrokerLoad, BrokerReport, Hold, HoldReason, JobHandle, JobListing, JobReport,
    KeyReport, KeySummary, NewKey, NodeReport, NodeState, OnExpiry, Peek, Peeked, Purge,
    QueueReport, QueueSettings, QueueSummary, Redrive, Sample, Schedule, ScheduleHandle,
    ScheduleReport, ScrubReport, Setting, ThrottleReport, Trial, Verdict,
};
pub use self::client::{Client, ClientBuilder};
pub use self::consume::{
    Completion, Consume, Consumer, Delivery, Lease, LeaseRequest, LeaseToken, Nack, Settling,
};
pub use self::enqueue::{Enqueue, Enqueued, NewMessage, PendingEnqueue};
pub use self::error::{AdminError, ConnectError, ConsumeError, EnqueueError, SettleError};
pub use self::message::{Cause, Message, Reason};
pub use self::throttle::{Limit, Selector, Throttle};
pub use self::worker::{Job, Worker, WorkerReport};

/// Where a broker with no configuration listens.
pub const DEFAULT_ADDR: &str = "localhost:5555";
/// The largest payload, in bytes.
pub const MAX_PAYLOAD_BYTES: usize = felix_fila_wire::fila::limits::PAYLOAD_BYTES;
/// The largest result of a job, in bytes.
pub const MAX_RESULT_BYTES: usize = felix_fila_wire::fila::limits::RESULT_BYTES;

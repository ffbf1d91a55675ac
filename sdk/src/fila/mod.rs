//! The client for Fila, the durable work queue.
//!
//! | To | Call |
//! |---|---|
//! | add messages | [`Client::enqueue`], [`Client::enqueue_batch`] |
//! | run a function on each message | [`Client::worker`] |
//! | read a stream and settle each message yourself | [`Client::consume`] |
//! | take a few messages once | [`Client::lease`], [`Client::settle`] |
//! | wait for a job, cancel it or move it | [`Client::job`] |
//! | publish to a topic, or read it | [`Client::topic`] |
//! | manage queues, topics, schedules, keys and the runtime store | [`Client::admin`] |
//!
//! Delivery is at least once: a message comes back until it is acked or dead-lettered, so make
//! handlers safe to repeat.

mod admin;
mod calls;
mod client;
mod consume;
mod enqueue;
mod error;
mod message;
mod pool;
mod produce;
mod throttle;
mod time;
mod topic;
mod trace;
mod worker;

pub use felix_fila_wire::fila::{MessageId, jobs::JobState, settings::ShareBy};

pub use self::admin::{
    Admin, Backup, Bind, BindingReport, BrokerLoad, BrokerReport, Hold, HoldReason, JobHandle,
    JobListing, JobReport, KeyReport, KeySummary, NewKey, NodeReport, NodeState, OnExpiry, OnFull,
    Peek, Peeked, Purge, QueueReport, QueueSettings, QueueSummary, Redrive, Sample, Schedule,
    ScheduleHandle, ScheduleReport, ScrubReport, Setting, ThrottleReport, TopicReport,
    TopicSettings, Trial, Verdict,
};
pub use self::client::{Client, ClientBuilder};
pub use self::consume::{
    Completion, Consume, Consumer, Delivery, Lease, LeaseRequest, LeaseToken, Nack, Settling,
};
pub use self::enqueue::{Enqueue, Enqueued, NewMessage, PendingEnqueue};
pub use self::error::{
    AdminError, ConnectError, ConsumeError, EnqueueError, PublishError, ReadError, SettleError,
};
pub use self::message::{Cause, Message, Reason};
pub use self::throttle::{Limit, Selector, Throttle};
pub use self::topic::{
    Gap, NewRecord, Origin, PendingPublish, Publish, Published, Read, Reader, Received, Record,
    Topic,
};
pub use self::worker::{Job, JobError, Worker, WorkerReport};

/// Where a broker with no configuration listens.
pub const DEFAULT_ADDR: &str = "localhost:5555";
/// The largest payload, in bytes.
pub const MAX_PAYLOAD_BYTES: usize = felix_fila_wire::fila::limits::PAYLOAD_BYTES;
/// The largest result of a job, in bytes.
pub const MAX_RESULT_BYTES: usize = felix_fila_wire::fila::limits::RESULT_BYTES;

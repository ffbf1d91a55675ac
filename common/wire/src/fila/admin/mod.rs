//! The admin calls and their results, as JSON. Times are Unix milliseconds.

mod reports;

use serde::{Deserialize, Serialize};

pub use self::reports::*;
pub use super::jobs::Hold;
use super::{
    MessageId, jobs::JobState, schedules::ScheduleTerms, settings::QueueSettings,
    topics::TopicSettings,
};
use crate::topic::Seek;

/// The most items in one page of a listing.
pub const PAGE: u32 = 1000;

/// One admin call. Where none is named, the result is `null`.
///
/// A listing gives a [`Page`], and goes on when its `next` is passed as `after`. The calls on
/// messages also take a dead-letter queue's name. A call with a random `request` number takes effect
/// once, so sending it again cannot undo a later call's write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each call describes its fields")]
pub enum Call {
    /// Makes a queue and its dead-letter queue.
    CreateQueue {
        queue: String,
        #[serde(default)]
        settings: Box<QueueSettings>,
    },
    /// Returns the settings named in `unset` to their defaults, then applies `settings`.
    UpdateQueue {
        queue: String,
        #[serde(default)]
        settings: Box<QueueSettings>,
        /// Settings to return to their defaults first.
        #[serde(default)]
        unset: Vec<String>,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Deletes a queue, its dead-letter queue and their messages.
    DeleteQueue { queue: String },
    /// Gives a page of [`QueueSummary`], by name.
    ListQueues {
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Gives a [`QueueReport`].
    InspectQueue { queue: String },
    /// Stops the deliveries of a queue, or of one fairness key.
    Pause {
        queue: String,
        /// Only this fairness key.
        key: Option<String>,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Undoes the `Pause` with the same fields.
    Resume {
        queue: String,
        /// Only this fairness key.
        key: Option<String>,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Gives a page of at most `count` [`Peeked`] messages, oldest first, and leases none.
    Peek {
        queue: String,
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE)))]
        count: u32,
        /// Only this fairness key.
        key: Option<String>,
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Deletes the messages that are not leased, and gives their number.
    Purge {
        queue: String,
        /// Only this fairness key.
        key: Option<String>,
    },
    /// Deletes the messages, leased or not, forgets the idempotency keys, and gives the number of
    /// messages.
    PurgeAll { queue: String },
    /// Moves messages from a dead-letter queue back to its queue, and gives their number.
    Redrive {
        queue: String,
        /// At most this many.
        count: Option<u64>,
        /// Only this fairness key.
        key: Option<String>,
    },
    /// Gives a [`JobReport`](super::jobs::JobReport), as the other calls on one job do.
    GetJob { queue: String, id: MessageId },
    /// Answers as soon as the job has ended, or with the job as it is once the wait is over.
    WaitJob {
        queue: String,
        id: MessageId,
        /// The longest wait, if not 30 s.
        #[cfg_attr(feature = "schema", schemars(range(max = super::limits::WAIT_MS)))]
        wait_ms: Option<u64>,
    },
    /// Cancels a job that has not ended.
    CancelJob { queue: String, id: MessageId },
    /// Moves a dead job back to its queue.
    RedriveJob { queue: String, id: MessageId },
    /// Gives a job that is not running another time.
    RescheduleJob {
        queue: String,
        id: MessageId,
        /// The time.
        at: Option<u64>,
        /// Instead, how long from now.
        delay_ms: Option<u64>,
    },
    /// Gives a page of [`JobReport`](super::jobs::JobReport), oldest first.
    ListJobs {
        queue: String,
        /// Only those in this state.
        state: Option<JobState>,
        /// Only this fairness key.
        key: Option<String>,
        /// Only those with this header, as `NAME=VALUE`.
        header: Option<String>,
        /// The most in this page, if not 100.
        #[cfg_attr(feature = "schema", schemars(range(min = 1, max = PAGE)))]
        count: Option<u32>,
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Makes a schedule, and gives its [`ScheduleReport`](super::schedules::ScheduleReport), as the
    /// next four do.
    CreateSchedule { queue: String, name: String, terms: Box<ScheduleTerms> },
    /// Changes the terms that are given.
    UpdateSchedule { queue: String, name: String, terms: Box<ScheduleTerms> },
    /// Stops a schedule's ticks.
    PauseSchedule { queue: String, name: String },
    /// Starts them again, from now.
    ResumeSchedule { queue: String, name: String },
    /// Shows a schedule.
    GetSchedule { queue: String, name: String },
    /// Enqueues a schedule's message now, and gives its id.
    RunSchedule { queue: String, name: String },
    /// Deletes a schedule. Its jobs stay.
    DeleteSchedule { queue: String, name: String },
    /// Gives a page of [`ScheduleReport`](super::schedules::ScheduleReport), by name.
    ListSchedules {
        queue: String,
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Makes a topic, and gives its [`TopicReport`](super::topics::TopicReport) once every Felix
    /// broker enforces its claims.
    CreateTopic {
        topic: String,
        #[serde(default)]
        settings: TopicSettings,
    },
    /// Changes the settings that are given, and answers in the same way.
    UpdateTopic {
        topic: String,
        #[serde(default)]
        settings: TopicSettings,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Deletes a topic, its records and its bindings. The queues keep their messages.
    DeleteTopic { topic: String },
    /// Gives a [`TopicReport`](super::topics::TopicReport).
    InspectTopic { topic: String },
    /// Gives a page of [`TopicReport`](super::topics::TopicReport), by name.
    ListTopics {
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Has a topic feed a queue, and gives the position that it starts at.
    Bind {
        topic: String,
        queue: String,
        /// Only the streams that this pattern matches.
        stream: Option<String>,
        /// Where it starts, if not with the next record published.
        from: Option<Seek>,
    },
    /// Ends that. The queue keeps its messages.
    Unbind { topic: String, queue: String },
    /// Gives a list of [`Reading`] of the last hour, oldest first.
    History {
        /// Only this queue, not the sum of all.
        queue: Option<String>,
    },
    /// Gives a [`ThrottleReport`].
    InspectThrottle { name: String },
    /// Gives a page of [`ThrottleReport`], by name.
    ListThrottles {
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Runs a script on a sample message, and gives a [`Trial`].
    TryScript { source: String, sample: Box<Sample> },
    /// Gives a [`NodeReport`] for each node, by id.
    ClusterStatus {},
    /// Gives a list of [`BrokerReport`].
    ListBrokers {},
    /// Adds a node, and returns once it has caught up.
    AddNode { id: u64, addr: String },
    /// Moves a node's queues to the others, and returns once it is out.
    RemoveNode { id: u64 },
    /// Sets a key of the runtime store.
    SetConfig {
        key: String,
        /// At most 64 KiB.
        value: String,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Gives a key's value, or `null`.
    GetConfig { key: String },
    /// Removes a key, and gives whether it existed.
    DeleteConfig { key: String },
    /// Gives a page of `[key, value]` pairs, by key.
    ListConfig {
        prefix: String,
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Makes a key, and gives a [`NewKey`](super::keys::NewKey). With `certificate` it has no
    /// secret, and stands for the client certificates that bear `name`. With `sqs` its id and
    /// secret sign SQS requests, and do nothing else.
    CreateKey {
        name: String,
        /// Such as `produce:emails.*`.
        #[serde(default)]
        grants: Vec<String>,
        /// It stands for client certificates with this name.
        #[serde(default)]
        certificate: bool,
        /// It signs SQS requests.
        #[serde(default)]
        sqs: bool,
    },
    /// Gives a page of [`KeySummary`](super::keys::KeySummary), by id.
    ListKeys {
        /// The `next` of the page before.
        after: Option<String>,
    },
    /// Takes the grants in `remove` from a key and gives it those in `add`, also for its open
    /// connections.
    GrantKey {
        id: String,
        #[serde(default)]
        add: Vec<String>,
        #[serde(default)]
        remove: Vec<String>,
        /// A random number, under which a repeat of this request does nothing.
        request: Option<u64>,
    },
    /// Deletes a key, and closes its connections.
    RevokeKey { id: String },
}

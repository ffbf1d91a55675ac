//! The record of one seed: what happened, how often, and the first thing that went wrong.
//!
//! A seed has a thread to itself, and so does its record.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt::{Debug, Display, Write},
};

use tokio::time::Instant;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::Field,
    level_filters::LevelFilter,
    span::{Attributes, Id, Record},
};

#[derive(Default)]
pub(crate) struct Trace {
    start: Option<Instant>,
    pub(crate) lines: String,
    pub(crate) counts: BTreeMap<String, u64>,
    pub(crate) violation: Option<String>,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// A way in which the cluster or its clients recover.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Path {
    QueueTakeover,
    GrantorTakeover,
    Checkpoint,
    Snapshot,
    CopyMoved,
    TornWriteTrimmed,
    EntriesFetched,
    StateFetched,
    MessagesFetched,
    SetAside,
    HungDiskLeft,
    EntriesRefusedForSpace,
    TimeRewound,
    BackupRestored,
    LevelRaised,
    Resend,
    RefusalForSpace,
    ConsumerResumed,
    Redelivery,
    DeadLetterMoved,
    GroupReceived,
    LateHandle,
    CancelledWhileRunning,
    CancelTooLate,
    JobReplaced,
    JobRedriven,
    BackOff,
    TickMissed,
    TopicTakeover,
    PublishResent,
    PublishRecognised,
    HeldForBinding,
    BindingDropped,
    BoundAgain,
    GapRead,
    TopicRewound,
}

impl Path {
    pub(crate) const ALL: [Self; 36] = [
        Self::QueueTakeover,
        Self::GrantorTakeover,
        Self::Checkpoint,
        Self::Snapshot,
        Self::CopyMoved,
        Self::TornWriteTrimmed,
        Self::EntriesFetched,
        Self::StateFetched,
        Self::MessagesFetched,
        Self::SetAside,
        Self::HungDiskLeft,
        Self::EntriesRefusedForSpace,
        Self::TimeRewound,
        Self::BackupRestored,
        Self::LevelRaised,
        Self::Resend,
        Self::RefusalForSpace,
        Self::ConsumerResumed,
        Self::Redelivery,
        Self::DeadLetterMoved,
        Self::GroupReceived,
        Self::LateHandle,
        Self::CancelledWhileRunning,
        Self::CancelTooLate,
        Self::JobReplaced,
        Self::JobRedriven,
        Self::BackOff,
        Self::TickMissed,
        Self::TopicTakeover,
        Self::PublishResent,
        Self::PublishRecognised,
        Self::HeldForBinding,
        Self::BindingDropped,
        Self::BoundAgain,
        Self::GapRead,
        Self::TopicRewound,
    ];

    pub(crate) fn label(self) -> String {
        format!("recovery: {self:?}")
    }

    pub(crate) fn count(self) {
        count(self.label());
    }

    /// The path that a node has taken when it logs `message`.
    fn of_log(message: &str) -> Option<Self> {
        Some(match message {
            "took over a queue" => Self::QueueTakeover,
            "took over a topic" => Self::TopicTakeover,
            "took over as the grantor" => Self::GrantorTakeover,
            "wrote a checkpoint" => Self::Checkpoint,
            "installed a snapshot" => Self::Snapshot,
            "deleted its copy of a queue that has moved" => Self::CopyMoved,
            "fetched damaged entries from another node" => Self::EntriesFetched,
            "fetched a state in place of damaged entries" => Self::StateFetched,
            "fetched damaged messages from another node" => Self::MessagesFetched,
            "the disk hangs, so this node takes part in no group" => Self::HungDiskLeft,
            "the disk is too full to take entries from other nodes" => Self::EntriesRefusedForSpace,
            "moved the queue's time back from the future" => Self::TimeRewound,
            "moved the topic's time back from the future" => Self::TopicRewound,
            _ => return None,
        })
    }
}

/// Starts the clock of this thread's trace.
pub(crate) fn start() {
    TRACE.with_borrow_mut(|trace| trace.start = Some(Instant::now()));
}

/// Ends this thread's trace. What is noted after that goes into one that nobody reads.
pub(crate) fn take() -> Trace {
    TRACE.take()
}

pub(crate) fn note(what: impl Display) {
    TRACE.with_borrow_mut(|trace| {
        let millis = trace.start.map_or(0, |start| start.elapsed().as_millis());
        _ = writeln!(trace.lines, "{millis:>6} {what}");
    });
}

pub(crate) fn count(what: String) {
    TRACE.with_borrow_mut(|trace| *trace.counts.entry(what).or_default() += 1);
}

/// Fails the seed.
pub(crate) fn violation(what: impl Display) {
    note(format_args!("VIOLATION: {what}"));
    TRACE.with_borrow_mut(|trace| _ = trace.violation.get_or_insert_with(|| what.to_string()));
}

pub(crate) fn has_violation() -> bool {
    TRACE.with_borrow(|trace| trace.violation.is_some())
}

/// Makes a panic in any task fail its seed, since a server aborts on one.
pub(crate) fn report_panics() {
    std::panic::set_hook(Box::new(|panic| violation(panic)));
}

/// Puts the nodes' logs into the trace.
pub(crate) struct Logs;

impl Subscriber for Logs {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.target().starts_with("fila_")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(Level::DEBUG.into())
    }

    fn event(&self, event: &Event) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => _ = write!(message, "{value:?}"),
            name => _ = write!(fields, " {name}={value:?}"),
        });
        Path::of_log(&message).inspect(|path| path.count());
        note(format_args!("log: {message}{fields}"));
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

//! What happened in a run, as its clients saw it. On disk it is a line of JSON for the plan, and
//! one for each record.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::plan::Plan;

const FORMAT: u32 = 1;

/// Microseconds since 1970, on a clock that never steps.
pub(crate) type Micros = u64;
/// The same in milliseconds, as a server says it.
pub(crate) type Millis = u64;

pub(crate) struct History {
    pub(crate) plan: Plan,
    pub(crate) records: Vec<Record>,
}

/// A call, from before it was made until after it returned, or else something seen at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) start: Micros,
    pub(crate) end: Micros,
    pub(crate) event: Event,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    /// A message is known by the `number` in its payload. Calls that share one share an idempotency
    /// key.
    Enqueue {
        queue: String,
        number: u64,
        id: Option<Id>,
        outcome: Outcome,
    },
    Deliver(Delivery),
    Settle {
        id: Id,
        token: u64,
        action: Action,
        outcome: Outcome,
    },
    /// No two writes have the same value.
    Write {
        register: String,
        value: u64,
        outcome: Outcome,
    },
    Read {
        register: String,
        value: Option<u64>,
    },
    /// Any other call that failed.
    Failed {
        call: String,
        error: String,
    },
    /// A throttle that was in force from the first delivery `until` it was lifted.
    Throttle {
        queues: Vec<String>,
        by_key: bool,
        count: usize,
        window: Millis,
        until: Millis,
    },
    /// Only this node claims to lead the queue, or `meta`.
    Leader {
        group: String,
        node: u64,
    },
    Fault {
        what: String,
    },
    /// The node was sent SIGKILL.
    Killed {
        node: u64,
    },
    /// What the queues held when the run gave up waiting for them.
    Drained {
        left: u64,
    },
    Stream(StreamEvent),
    Topic(TopicEvent),
    /// A server ended by itself or did not recover, or a scripted case saw what it must not.
    Trouble {
        what: String,
    },
}

/// What Felix's clients saw. A subscription is known by its pattern.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StreamEvent {
    /// It began before the first publish.
    Subscribed {
        pattern: String,
        streams: Vec<String>,
    },
    /// It has a `place` if it was acked.
    Publish {
        stream: String,
        number: u64,
        place: Option<Place>,
    },
    Receive {
        pattern: String,
        stream: String,
        place: Place,
        number: Option<u64>,
    },
    /// With no stream it is about all, and unless it is `counted` from a place, of any size.
    Gap {
        pattern: String,
        stream: Option<String>,
        counted: Option<(Place, u64)>,
    },
    /// The broker was sent SIGKILL.
    Killed {
        broker: u64,
    },
    /// Every subscription has had an event after the one numbered `last`.
    Drained {
        last: u64,
    },
}

/// What the topic's clients saw. A record is known by the `number` in its payload.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TopicEvent {
    /// The queue is owed every record of these streams.
    Bound {
        queue: String,
        streams: Vec<String>,
    },
    /// So is the subscriber.
    Subscribed {
        subscriber: String,
        streams: Vec<String>,
    },
    /// Calls that share a number share an idempotency key. It has a `seq` if it was confirmed.
    Publish {
        via: Route,
        stream: String,
        number: u64,
        seq: Option<u64>,
        outcome: Outcome,
    },
    Receive {
        subscriber: String,
        record: TopicRecord,
    },
    Gap {
        subscriber: String,
    },
    /// The topic's next record, read once the faults were over. One that `is_late` was added after
    /// the run had begun to wait for the queues and the subscribers.
    Stored {
        record: TopicRecord,
        is_late: bool,
    },
    /// The whole topic has been read.
    Read,
}

/// The broker that a record was published through. Each has one publisher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Route {
    Felix,
    Fila,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    pub(crate) stream: String,
    pub(crate) seq: u64,
    /// `None` if the payload is none that the workload makes.
    pub(crate) number: Option<u64>,
}

/// An event's epoch, and its sequence number there.
pub(crate) type Place = (u64, u64);

/// A message's queue, and its place there.
pub(crate) type Id = (u64, u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Delivery {
    /// The queue that it was enqueued to, also when it comes from the dead-letter queue.
    pub(crate) queue: String,
    pub(crate) id: Id,
    /// `None` if the payload is none that the workload makes.
    pub(crate) number: Option<u64>,
    pub(crate) key: String,
    /// A queue's tokens rise in the order in which their leases were granted.
    pub(crate) token: u64,
    pub(crate) released_at: Millis,
    /// When it was dead-lettered, if it comes from the dead-letter queue.
    pub(crate) buried_at: Option<Millis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Ack,
    Nack,
    Extend,
    Release,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    LeaseLost,
    /// The client was told that nothing happened.
    Refused(String),
    Unknown(String),
}

impl Outcome {
    pub(crate) fn may_have_happened(&self) -> bool {
        matches!(self, Self::Done | Self::Unknown(_))
    }
}

#[derive(Serialize, Deserialize)]
struct Head<P> {
    format: u32,
    plan: P,
}

impl History {
    pub(crate) const FILE: &str = "history.jsonl";

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let mut out = BufWriter::new(std::fs::File::create(path)?);
        writeln!(out, "{}", serde_json::to_string(&Head { format: FORMAT, plan: self.plan })?)?;
        for record in &self.records {
            writeln!(out, "{}", serde_json::to_string(record)?)?;
        }
        Ok(out.flush()?)
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path)?;
            let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
            let Head::<serde_json::Value> { format, plan } = Head::deserialize(&mut json)?;
            ensure!(format == FORMAT, "its format is {format}, not {FORMAT}");
            let records = json.into_iter().collect::<Result<_, _>>()?;
            Ok(Self { plan: serde_json::from_value(plan)?, records })
        };
        read().with_context(|| format!("cannot read the history in {}", path.display()))
    }
}

/// Collects the records of all tasks. Clones share them.
#[derive(Clone)]
pub(crate) struct Recorder {
    origin: (SystemTime, Instant),
    records: Arc<Mutex<Vec<Record>>>,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self { origin: (SystemTime::now(), Instant::now()), records: Arc::default() }
    }

    pub(crate) fn now(&self) -> Micros {
        since_1970(self.origin.0 + self.origin.1.elapsed()).as_micros() as Micros
    }

    /// Records a call that began at `start` and has just returned.
    pub(crate) fn call(&self, start: Micros, event: Event) {
        self.records.lock().push(Record { start, end: self.now(), event });
    }

    /// Records what has just been seen. All but deliveries also go to the run's log.
    pub(crate) fn note(&self, event: Event) {
        if !matches!(event, Event::Deliver(_)) {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            felix_fila_cli::note(format_args!("{time} {event:?}"));
        }
        self.call(self.now(), event);
    }

    pub(crate) fn fault(&self, what: impl ToString) {
        self.note(Event::Fault { what: what.to_string() });
    }

    pub(crate) fn take(&self) -> Vec<Record> {
        std::mem::take(&mut self.records.lock())
    }
}

pub(crate) fn millis(time: SystemTime) -> Millis {
    since_1970(time).as_millis() as Millis
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

//! What the broker reports about queues and throttles.

use std::fmt;
use std::time::Duration;

use felix_fila_wire::fila::admin as wire;

use super::QueueSettings;
use crate::fila::{Limit, Selector};

/// The counts of one queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueSummary {
    /// Its name.
    pub name: String,
    /// Messages that are not leased, the delayed and throttled ones included.
    pub depth: u64,
    /// Messages that are leased.
    pub in_flight: u64,
    /// Messages that wait for their delay or backoff.
    pub delayed: u64,
    /// Messages that wait for a throttle.
    pub throttled: u64,
    /// Messages in its dead-letter queue.
    pub dead_letters: u64,
    /// Connected consumers.
    pub consumers: u64,
    /// Fairness keys that have messages.
    pub fairness_keys: u64,
    /// The age of its oldest message.
    pub oldest_age: Option<Duration>,
    /// Whether all its deliveries are paused.
    pub paused: bool,
}

impl QueueSummary {
    pub(super) fn from_wire(queue: wire::QueueSummary) -> Self {
        Self {
            name: queue.name,
            depth: queue.depth,
            in_flight: queue.in_flight,
            delayed: queue.delayed,
            throttled: queue.throttled,
            dead_letters: queue.dead_letters,
            consumers: queue.consumers,
            fairness_keys: queue.fairness_keys,
            oldest_age: queue.oldest_age_ms.map(Duration::from_millis),
            paused: queue.paused,
        }
    }
}

/// One queue in detail.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReport {
    /// Its counts.
    pub summary: QueueSummary,
    /// The settings in force, defaults included.
    pub settings: QueueSettings,
    /// The names of the throttles in force, whoever declared them.
    pub throttles: Vec<String>,
    /// The fairness keys that are paused.
    pub paused_keys: Vec<String>,
    /// The ten keys with the most messages.
    pub largest_keys: Vec<KeyReport>,
    /// The topics that are bound to it.
    pub fed_by: Vec<String>,
    /// What keeps waiting messages from being delivered.
    pub held_by: Vec<Hold>,
}

impl QueueReport {
    pub(super) fn from_wire(mut report: wire::QueueReport) -> Self {
        let held_by = std::mem::take(&mut report.summary.held_by);
        let key = |wire::KeyReport { key, weight, depth, in_flight, .. }| KeyReport {
            key,
            weight,
            depth,
            in_flight,
        };
        Self {
            summary: QueueSummary::from_wire(report.summary),
            settings: QueueSettings::from_wire(report.settings),
            throttles: report.throttles,
            paused_keys: report.paused_keys,
            fed_by: report.fed_by,
            largest_keys: report.largest_keys.into_iter().map(key).collect(),
            held_by: held_by.into_iter().map(Hold::from_wire).collect(),
        }
    }
}

/// One fairness key of a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyReport {
    /// The key, or `None` for the messages without one.
    pub key: Option<String>,
    /// Its weight.
    pub weight: u16,
    /// Its messages that are not leased.
    pub depth: u64,
    /// Its messages that are leased.
    pub in_flight: u64,
}

/// One thing that holds messages back. A message may be held by several.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// What it is.
    pub reason: HoldReason,
    /// The throttle's name, if it is one.
    pub throttle: Option<String>,
    /// How many messages it holds.
    pub messages: u64,
}

impl Hold {
    pub(super) fn from_wire(hold: wire::Hold) -> Self {
        Self {
            reason: HoldReason::named(hold.reason),
            throttle: hold.throttle,
            messages: hold.messages,
        }
    }
}

macro_rules! hold_reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Why messages are not being delivered. It prints in snake case, as `no_consumer`.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum HoldReason {
            $($(#[$doc])* $variant,)*
            /// One that only a later release knows.
            Other(String),
        }

        impl HoldReason {
            fn named(name: String) -> Self {
                match name.as_str() {
                    $($name => Self::$variant,)*
                    _ => Self::Other(name),
                }
            }
        }

        impl fmt::Display for HoldReason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                })
            }
        }
    };
}

hold_reasons! {
    /// No consumer is connected.
    NoConsumer = "no_consumer",
    /// Every consumer holds as many messages as it asked for.
    NoCredit = "no_credit",
    /// The queue is paused.
    Paused = "paused",
    /// Their fairness key is paused.
    KeyPaused = "key_paused",
    /// A worker has backed off for their fairness key.
    KeyHeld = "key_held",
    /// They cost more than a consumer's throttle ever allows.
    TooCostly = "too_costly",
    /// Their fairness key is at its cap of messages in flight.
    InFlightCap = "in_flight_cap",
    /// Their bucket of a throttle has no room.
    Throttle = "throttle",
    /// A new keyed throttle has yet to sort them into buckets.
    Indexing = "indexing",
    /// An earlier message of their ordering group is not finished.
    Ordering = "ordering",
    /// Their delay or backoff has not ended.
    Delay = "delay",
}

/// One throttle, across all queues.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThrottleReport {
    /// Its name.
    pub name: String,
    /// Every limit that applies.
    pub limits: Vec<Limit>,
    /// What keys its buckets.
    pub by: Vec<Selector>,
    /// Whether they count costs.
    pub cost: bool,
    /// The longest that a token lasts. It follows the speed of the network and the disk.
    pub lease: Duration,
    /// The queues it covers.
    pub queues: Vec<String>,
    /// Buckets with deliveries inside a window.
    pub active_buckets: u64,
    /// Buckets with no room.
    pub buckets_at_limit: u64,
    /// Messages that it holds.
    pub waiting: u64,
}

impl ThrottleReport {
    pub(super) fn from_wire(report: wire::ThrottleReport) -> Self {
        Self {
            name: report.name,
            limits: report.limits.into_iter().map(Limit::from_wire).collect(),
            by: report.by.into_iter().map(Selector::from_wire).collect(),
            cost: report.cost,
            lease: Duration::from_millis(report.lease_ms),
            queues: report.queues,
            active_buckets: report.active_buckets,
            buckets_at_limit: report.buckets_at_limit,
            waiting: report.waiting,
        }
    }
}

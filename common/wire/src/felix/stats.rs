//! The reply to a `stats` request.

use serde::{Deserialize, Serialize};

/// The most streams, and the most subscribers, that one reply lists.
pub const MAX_ROWS: usize = 1000;

/// A broker at one moment. Counts of events run from its start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Open connections.
    pub connections: u64,
    /// Streams in memory.
    pub stream_count: u64,
    /// Open subscriptions.
    pub subscriber_count: u64,
    /// Events given a sequence number.
    pub published: u64,
    /// Events written to subscribers.
    pub delivered: u64,
    /// Un-acked events shed before they were given a sequence number.
    pub shed: u64,
    /// Events dropped from subscriber queues.
    pub dropped_at_queue: u64,
    /// Events dropped from writer lanes.
    pub dropped_at_lane: u64,
    /// Bytes of `pub_inflight_bytes` in use.
    pub ingress_bytes: u64,
    /// Bytes of events held by rings and queues, each counted once.
    pub event_bytes: u64,
    /// The cache.
    pub cache: CacheStats,
    /// Up to 1,000 streams, those with the most events first.
    pub streams: Vec<StreamStats>,
    /// Up to 1,000 subscribers, those furthest behind first.
    pub subscribers: Vec<SubscriberStats>,
}

/// One stream.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamStats {
    /// Its name.
    pub name: String,
    /// Its epoch.
    pub epoch: u64,
    /// Events given a sequence number in this epoch.
    pub events: u64,
    /// Events in its replay ring.
    pub retained: u64,
    /// Subscriptions that match it.
    pub subscribers: u64,
    /// The policy of its subscriber queues.
    pub policy: String,
}

/// One subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SubscriberStats {
    /// The broker's number for it.
    pub id: u64,
    /// The broker's number for its connection.
    pub connection: u64,
    /// The writer lane that serves it.
    pub lane: u64,
    /// What it subscribed to.
    pub pattern: String,
    /// Events written to it.
    pub delivered: u64,
    /// Events waiting for it in the broker.
    pub backlog: u64,
    /// The bytes of those events.
    pub backlog_bytes: u64,
    /// Events that the broker dropped for it.
    pub dropped: u64,
}

/// The cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheStats {
    /// Entries held.
    pub entries: u64,
    /// Bytes of `cache_max_bytes` in use.
    pub bytes: u64,
    /// Gets that found a value.
    pub hits: u64,
    /// Gets that found none.
    pub misses: u64,
    /// Entries removed to make room.
    pub evicted: u64,
}

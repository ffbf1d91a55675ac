//! The results of the admin calls, and the sample that a script is tried on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fila::{
    Cause, MessageId, Reason,
    jobs::Hold,
    settings::{Limit, QueueSettings, Selector},
};

/// Part of a listing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(inline))]
pub struct Page<T> {
    /// The items. There may be none although more follow.
    pub items: Vec<T>,
    /// Pass it as `after` until it is null, even if `items` is empty.
    pub next: Option<String>,
}

/// The counts of one queue.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    pub oldest_age_ms: Option<u64>,
    /// Whether all its deliveries are paused.
    pub paused: bool,
    /// What keeps waiting messages from being delivered.
    pub held_by: Vec<Hold>,
    /// What has become of its messages.
    pub totals: Totals,
}

/// What one leader of a queue has counted. Two readings with the same `since` give rates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Totals {
    /// When that leader took over.
    pub since: u64,
    /// Messages added.
    pub enqueued: u64,
    /// Deliveries, repeated ones included.
    pub delivered: u64,
    /// Acks.
    pub acked: u64,
    /// Nacks.
    pub nacked: u64,
    /// Leases that ran out.
    pub expired: u64,
    /// Messages moved to the dead-letter queue.
    pub dead_lettered: u64,
}

/// Ten seconds of a queue's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reading {
    /// When they ended.
    pub at: u64,
    /// The messages that were then not leased.
    pub depth: u64,
    /// Those that were.
    pub in_flight: u64,
    /// The age of the oldest.
    pub oldest_age_ms: u64,
    /// The messages that were added in them.
    pub enqueued: u64,
    /// The acks.
    pub acked: u64,
    /// The nacks, and the leases that ran out.
    pub failed: u64,
}

/// One queue in detail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct QueueReport {
    /// Its counts.
    #[serde(flatten)]
    pub summary: QueueSummary,
    /// The settings in force, defaults included.
    pub settings: QueueSettings,
    /// The names of the throttles in force, whoever declared them.
    pub throttles: Vec<String>,
    /// The fairness keys that are paused.
    pub paused_keys: Vec<String>,
    /// The ten keys with the most messages.
    pub largest_keys: Vec<KeyReport>,
    /// The ten keys with the most recent deliveries.
    pub busiest_keys: Vec<KeyReport>,
    /// Its deliveries in the last 10 to 20 seconds.
    pub recent_deliveries: u64,
    /// What its keys have used in that time of what they share: messages, microseconds or costs.
    #[serde(default)]
    pub recent_use: u64,
    /// The topics that are bound to it.
    #[serde(default)]
    pub fed_by: Vec<String>,
}

/// One fairness key of a queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeyReport {
    /// The key, or `null` for the messages without one.
    pub key: Option<String>,
    /// Its weight.
    pub weight: u16,
    /// Its messages that are not leased.
    pub depth: u64,
    /// Its messages that are leased.
    pub in_flight: u64,
    /// Its part of the queue's recent deliveries. With over 256 keys it may be short by 0.4% of
    /// those.
    pub recent_deliveries: u64,
    /// Its part of the queue's `recent_use`.
    #[serde(default)]
    pub recent_use: u64,
    /// How long its recent deliveries had been due, on average.
    #[serde(default)]
    pub recent_wait_ms: Option<u64>,
}

/// A message seen without leasing it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peeked {
    /// Its id.
    pub id: MessageId,
    /// Its fairness key.
    pub fairness_key: Option<String>,
    /// Whether it is leased.
    pub in_flight: bool,
    /// How many attempts have failed.
    pub attempts: u32,
    /// When it was enqueued.
    pub enqueued_at: u64,
    /// When its delay or backoff ends.
    pub due_at: Option<u64>,
    /// When its TTL runs out.
    pub expires_at: Option<u64>,
    /// Why it died.
    pub cause: Option<Cause>,
    /// Its headers, as `[name, value]` pairs.
    pub headers: Vec<(String, String)>,
    /// The attributes that `on_enqueue` gave it.
    pub attributes: BTreeMap<String, String>,
    /// Its payload.
    pub payload_base64: String,
}

/// One throttle, across all queues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ThrottleReport {
    /// Its name.
    pub name: String,
    /// Every limit that applies.
    pub limits: Vec<Limit>,
    /// What keys its buckets.
    pub by: Vec<Selector>,
    /// Whether they count costs.
    #[serde(default)]
    pub cost: bool,
    /// The longest that a token lasts.
    pub lease_ms: u64,
    /// The queues it covers.
    pub queues: Vec<String>,
    /// Buckets with deliveries inside a window.
    pub active_buckets: u64,
    /// Buckets with no room.
    pub buckets_at_limit: u64,
    /// Messages that it holds.
    pub waiting: u64,
}

/// One node of the cluster, as the node that answers sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Node"))]
pub struct NodeReport {
    /// Its `cluster.node_id`.
    pub id: u64,
    /// Where other nodes reach it.
    pub addr: Option<String>,
    /// `up`, `catching_up`, `damaged`, `disk_full`, `disk_hung`, `stopping`, `leaving` or `down`. Later
    /// releases may add more.
    pub state: String,
    /// Whether it leads the meta group.
    pub meta_leader: bool,
    /// How many queues it keeps a copy of.
    pub queues_kept: u64,
    /// How many of those it leads.
    pub queues_led: u64,
    /// Its name and release.
    pub server: Option<String>,
    /// The level of features that it understands. A cluster uses those that every node has.
    #[serde(default)]
    pub level: Option<u32>,
    /// What it has found of the messages on its disk.
    #[serde(default)]
    pub scrub: Option<ScrubReport>,
    /// Why it counts as down.
    pub error: Option<String>,
}

/// What a node has found of the messages on its disk, since it started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Scrub"))]
pub struct ScrubReport {
    /// How often it has read and checked them all.
    pub finished: u64,
    /// How far it is, while it is doing that.
    pub percent: Option<u8>,
    /// The damaged ones that it has fetched from another node.
    pub healed: u64,
    /// Those that it is still asking for.
    pub waiting: u64,
    /// Those that no node had intact.
    pub lost: u64,
}

/// A live Felix broker. Only the meta group's leader knows more than who it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Broker"))]
pub struct BrokerReport {
    /// How it describes itself.
    #[serde(flatten)]
    pub broker: crate::control_plane::Broker,
    /// The time since its last report.
    pub silent_ms: Option<u64>,
    /// What that said.
    pub health: Option<crate::control_plane::Health>,
}

/// The message that a script is tried on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Sample {
    /// The queue's name as the script sees it. If that queue exists, its Lua limits apply.
    pub queue: String,
    /// Its headers, as `[name, value]` pairs.
    pub headers: Vec<(String, String)>,
    /// The size of its payload.
    pub payload_size: u64,
    /// With a failure `on_failure` runs, otherwise `on_enqueue`.
    pub failure: Option<SampleFailure>,
}

/// The failed attempt that `on_failure` is tried on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SampleFailure {
    /// How many attempts have failed, this one included.
    pub attempts: u32,
    /// `nack` or `lease_expired`.
    pub reason: Reason,
    /// The nack's text.
    pub error: Option<String>,
}

/// What a script returned. `on_enqueue` fills the first four fields, `on_failure` the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Trial {
    /// The fairness key.
    pub fairness_key: Option<String>,
    /// The weight.
    pub weight: Option<u16>,
    /// The cost.
    #[serde(default)]
    pub cost: Option<u32>,
    /// The attributes.
    pub attributes: BTreeMap<String, String>,
    /// `retry` or `dlq`; `null` leaves it to the retry policy.
    pub action: Option<String>,
    /// The wait before the retry.
    pub delay_ms: Option<u64>,
}

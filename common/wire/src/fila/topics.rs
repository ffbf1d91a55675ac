//! A topic's settings and reports, as JSON. Times are Unix milliseconds.

use serde::{Deserialize, Serialize};

use super::limits::{check_range, of_field};
use crate::name::Pattern;
use crate::topic::PATTERNS;

/// For how long a topic keeps a record, unless it says otherwise: a week.
pub const DEFAULT_RETENTION_MS: u64 = 7 * 24 * 3600 * 1000;
/// How much a topic keeps, unless it says otherwise.
pub const DEFAULT_MAX_BYTES: u64 = 1 << 30;
/// The largest size limit.
pub const MAX_BYTES: u64 = 1 << 50;
/// The longest retention: a hundred years.
pub const MAX_RETENTION_MS: u64 = 100 * 365 * 24 * 3600 * 1000;

/// The settings of a topic. One that is left out stays as it is, or has its default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct TopicSettings {
    /// The patterns of the Felix streams that it makes durable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<Vec<String>>,
    /// For how long it keeps a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = MAX_RETENTION_MS)))]
    pub retention_ms: Option<u64>,
    /// How much it keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1024, max = MAX_BYTES)))]
    pub max_bytes: Option<u64>,
    /// What happens when that would trim records that a binding still needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_full: Option<OnFull>,
}

/// What a full topic does about a binding that is behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnFull {
    /// It refuses publishes, and names the binding.
    #[default]
    Refuse,
    /// It trims all the same, and counts what the binding lost.
    Drop,
}

impl TopicSettings {
    /// Checks every field against its limit, and gives the patterns.
    pub fn check(&self) -> Result<Vec<Pattern>, String> {
        let retention = check_range("the retention in ms", self.retention_ms, 1, MAX_RETENTION_MS);
        of_field("retention_ms", retention)?;
        of_field("max_bytes", check_range("the size in bytes", self.max_bytes, 1024, MAX_BYTES))?;
        let streams = self.streams.as_deref().unwrap_or_default();
        let count = Some(streams.len() as u64);
        of_field("streams", check_range("the number of patterns", count, 0, PATTERNS as u64))?;
        let parse = |text: &String| Pattern::parse(text).map_err(|why| format!("streams: {why}"));
        streams.iter().map(parse).collect()
    }
}

/// One topic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TopicReport {
    /// Its name.
    pub name: String,
    /// Changes whenever it may have lost its last records, as in a restore.
    pub epoch: u64,
    /// The settings in force, defaults included.
    pub settings: TopicSettings,
    /// The position of its oldest record, or else `next_position`.
    pub first_position: u64,
    /// The position that its next record will get.
    pub next_position: u64,
    /// How many records it keeps.
    pub records: u64,
    /// Their size, which `max_bytes` limits.
    pub bytes: u64,
    /// How many streams it has numbered.
    pub stream_count: u64,
    /// About the time of its oldest record.
    pub oldest_at: Option<u64>,
    /// Its bindings, by queue.
    pub bindings: Vec<BindingReport>,
}

/// One binding of a topic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BindingReport {
    /// The queue that it feeds.
    pub queue: String,
    /// The pattern of the streams that it takes, if not all.
    pub stream: Option<String>,
    /// The position that it goes on from.
    pub position: u64,
    /// The topic's records from there on, whatever their streams.
    pub lag: u64,
    /// About how much of `max_bytes` those take.
    pub lag_bytes: u64,
    /// The topic's records that were trimmed or lost before it came to them.
    pub lost: u64,
}

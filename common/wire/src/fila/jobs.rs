//! One job, as JSON. Times are Unix milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::MessageId;

/// Where a job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// Its delay or backoff is not over.
    Delayed,
    /// It is due.
    Waiting,
    /// It is leased.
    Running,
    /// It was acked.
    Succeeded,
    /// It became a dead letter.
    Dead,
    /// It was cancelled.
    Cancelled,
    /// A later message took its place.
    Replaced,
    /// It was deleted for its TTL or its queue's retention.
    Expired,
    /// It was purged.
    Purged,
}

impl JobState {
    /// Every state, with its name.
    pub const ALL: [(Self, &str); 9] = [
        (Self::Delayed, "delayed"),
        (Self::Waiting, "waiting"),
        (Self::Running, "running"),
        (Self::Succeeded, "succeeded"),
        (Self::Dead, "dead"),
        (Self::Cancelled, "cancelled"),
        (Self::Replaced, "replaced"),
        (Self::Expired, "expired"),
        (Self::Purged, "purged"),
    ];

    /// Whether only a redrive can change it.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Delayed | Self::Waiting | Self::Running)
    }
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(Self::ALL[*self as usize].1)
    }
}

impl std::str::FromStr for JobState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        let names = || Self::ALL.map(|(_, name)| name).join(", ");
        found.map(|(state, _)| state).ok_or_else(|| format!("expected one of {}", names()))
    }
}

/// One job. In a listing it has no `held_by`, `headers` or result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Job"))]
pub struct JobReport {
    /// Its id.
    pub id: MessageId,
    /// Where it stands.
    pub state: JobState,
    /// Its fairness key.
    pub fairness_key: Option<String>,
    /// How many attempts have begun.
    pub attempt: u32,
    /// Its rank among its key's messages.
    pub priority: i16,
    /// Its cost, as declared.
    pub cost: u32,
    /// When it was enqueued.
    pub enqueued_at: u64,
    /// When its delay or backoff ends.
    pub due_at: Option<u64>,
    /// When the attempt began that is running, or that it ended in.
    pub started_at: Option<u64>,
    /// When it ended.
    pub ended_at: Option<u64>,
    /// When its TTL runs out.
    pub expires_at: Option<u64>,
    /// When its outcome is forgotten.
    pub kept_until: Option<u64>,
    /// The last thing that went wrong.
    pub error: Option<String>,
    /// How much of it its worker has said is done, from 0 to 1.
    pub progress: Option<f64>,
    /// What holds it back, while it waits.
    pub held_by: Vec<Hold>,
    /// Its headers.
    pub headers: BTreeMap<String, String>,
    /// Its result, if that is UTF-8.
    pub result: Option<String>,
    /// Its result, if that is not.
    pub result_base64: Option<String>,
}

/// One thing that holds messages back. A message may be held by several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hold {
    /// `no_consumer`, `no_credit`, `paused`, `key_paused`, `key_held`, `in_flight_cap`, `throttle`,
    /// `too_costly`, `indexing`, `ordering` or `delay`. Later releases may add more.
    pub reason: String,
    /// The throttle's name.
    pub throttle: Option<String>,
    /// How many messages it holds.
    pub messages: u64,
}

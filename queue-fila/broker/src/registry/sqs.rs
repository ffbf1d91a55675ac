//! The parts of a queue's definition that only SQS clients set. Their JSON is part of the disk format.

use std::collections::BTreeMap;

use felix_fila_wire::fila::WireError;
use fila_core::Millis;
use serde::{Deserialize, Serialize};

use crate::levels;

/// The attributes that no setting stands for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SqsSettings {
    pub delay_s: u32,
    pub wait_s: u32,
    pub max_message_bytes: Option<u32>,
    pub content_deduplication: bool,
    pub deduplication_by_group: bool,
    /// Only reported: there is no quota for it to lift.
    pub throughput_by_group: bool,
    /// The queues that may name this one for their dead letters, unless all may.
    pub allowed_sources: Option<Vec<String>>,
    /// Texts that have no effect, and are kept so that attributes read back as they were set.
    /// From level 2.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub as_given: BTreeMap<String, String>,
}

impl SqsSettings {
    /// The names of the texts that only spell out another setting.
    pub const TARGET_ARN: &str = "deadLetterTargetArn";
    pub const ALLOW_POLICY: &str = "RedriveAllowPolicy";

    /// Makes them readable by every node of a cluster at `level`, if only spellings are lost by that.
    pub(crate) fn fit_level(&mut self, level: u32) -> Result<(), WireError> {
        if level >= 2 {
            return Ok(());
        }
        [Self::TARGET_ARN, Self::ALLOW_POLICY].into_iter().for_each(|name| self.keep(name, ""));
        self.as_given.keys().try_for_each(|name| levels::require(name, level))
    }

    /// Keeps `text` as given, or forgets `name` if that is empty.
    pub fn keep(&mut self, name: &str, text: &str) {
        match text {
            "" => self.as_given.remove(name),
            _ => self.as_given.insert(name.into(), text.into()),
        };
    }
}

/// A task that moves the messages of a dead-letter queue out of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub id: u64,
    /// Where they go, unless each goes back to where it died.
    pub to: Option<String>,
    /// The queues that they may go back to. A producer can forge the header that says which.
    pub origins: Vec<String>,
    /// The most messages a second.
    pub rate: Option<u32>,
    pub started_at: Millis,
    pub to_move: u64,
    pub moved: u64,
    pub state: MoveState,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveState {
    Running,
    /// It is to stop, and the queue's leader has not said that it has.
    Cancelling,
    Cancelled,
    Completed,
    Failed(String),
}

impl Move {
    pub fn is_active(&self) -> bool {
        matches!(self.state, MoveState::Running | MoveState::Cancelling)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_is_kept_as_given_before_level_2() {
        let mut settings = SqsSettings::default();
        settings.keep(SqsSettings::TARGET_ARN, "arn");
        assert!(settings.fit_level(2).is_ok() && json!(settings).get("as_given").is_some());
        assert!(settings.fit_level(1).is_ok() && json!(settings).get("as_given").is_none());
        settings.keep("Policy", "{}");
        assert!(settings.fit_level(1).is_err());
    }
}

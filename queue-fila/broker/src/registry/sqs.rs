//! The parts of a queue's definition that only SQS clients set. Their JSON is part of the disk format.

use fila_core::Millis;
use serde::{Deserialize, Serialize};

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

//! The log entries of the meta group. Their JSON is part of the disk format.
//!
//! Each is an outcome that the leader has already checked, so applying one cannot be refused. A
//! checkpoint is the list of changes that rebuilds the state.

use felix_fila_auth::Key;
use fila_core::Millis;
use serde::{Deserialize, Serialize};

use super::Definition;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Change {
    /// Queue numbers up to this one have been given out.
    Numbered(u64),
    PutQueue(Box<Definition>),
    DeleteQueue(String),
    SetConfig {
        key: String,
        value: String,
    },
    DeleteConfig(String),
    PutKey(Key),
    DeleteKey(String),
    /// Tokens of long windows. Those too old to count at `time` are forgotten.
    Grants {
        time: Millis,
        grants: Vec<Granted>,
    },
}

/// Tokens of one bucket, which count from `at`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Granted {
    pub(crate) throttle: String,
    pub(crate) key: String,
    pub(crate) at: Millis,
    pub(crate) count: u64,
}

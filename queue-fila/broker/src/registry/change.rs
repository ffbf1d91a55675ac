//! The log entries of the meta group. Their JSON is part of the disk format.
//!
//! Each is an outcome that a node has already checked, so applying one needs no judgement. A
//! checkpoint is the list of changes that rebuilds the state.

use std::collections::BTreeSet;

use felix_fila_auth::Key;
use fila_core::Millis;
use serde::{Deserialize, Serialize};

use super::{brokers::Brokers, definition::Definition, members::Members, topics::RetiredNames};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Change {
    /// Queue numbers up to this one have been given out.
    Numbered(u64),
    /// The registry has had this many changes.
    Version(u64),
    /// A change that was decided on this version, and does nothing if another came first.
    Decided {
        after: u64,
        change: Box<Change>,
    },
    /// A client's request, and the change that it made, if any.
    Requested {
        request: u64,
        change: Option<Box<Change>>,
    },
    /// Every node has this level, so from now on its features are used.
    Level(u32),
    #[serde(rename = "roster")]
    Members(Members),
    Brokers(Brokers),
    /// This and the next are also for topics. Deleting one ends its bindings.
    PutQueue(Box<Definition>),
    DeleteQueue(String),
    RetiredTopics(RetiredNames),
    SetConfig {
        key: String,
        value: String,
    },
    /// The latest requests, oldest first.
    Requests(std::collections::VecDeque<u64>),
    DeleteConfig(String),
    PutKey(Key),
    DeleteKey(String),
    /// Tokens of long windows. Those too old to count at `time` are forgotten.
    Grants {
        time: Millis,
        grants: Vec<Granted>,
    },
    /// A bucket grants nothing until then. Holds that are over at `time` may be forgotten.
    Hold {
        time: Millis,
        throttle: String,
        key: String,
        until: Millis,
    },
    /// The grants that a wrong clock dated after this time count from it instead.
    Rewind(Millis),
    /// The backups under way, by numbers of their own.
    Backups(BTreeSet<u64>),
}

impl Change {
    /// Whether a node that has not heard of it could let a client do what it no longer may.
    pub(crate) fn binds_every_node(&self) -> bool {
        match self {
            Self::Requested { change, .. } => {
                change.as_ref().is_some_and(|one| one.binds_every_node())
            }
            Self::PutKey(_)
            | Self::DeleteKey(_)
            | Self::SetConfig { .. }
            | Self::DeleteConfig(_) => true,
            _ => false,
        }
    }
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

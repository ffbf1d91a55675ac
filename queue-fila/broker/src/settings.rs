//! What a node's operator has set. `docs/fila-config.md` explains the key behind each field.

use std::{collections::BTreeMap, time::Duration};

use fila_replication::{NodeId, transport::Addresses};

/// The level of features that this release understands. A cluster uses those of a level once every
/// node has it. Each level is also a version of the disk format.
pub const LEVEL: u32 = fila_log::FORMAT;

#[derive(Debug, Clone)]
pub struct Settings {
    pub node_id: NodeId,
    /// Where each node is reached, this one included. Without any, it takes no peer's connection.
    pub peers: BTreeMap<NodeId, String>,
    pub replicas: usize,
    /// Where clients reach this node.
    pub addresses: Addresses,
    /// [`LEVEL`], or a lower one to behave as an earlier release.
    pub level: u32,
    /// The most bytes of enqueues that are not yet on disk.
    pub max_inflight: usize,
    /// The most memory that queues and their backlogs take. Past it, enqueues are refused.
    pub max_index_bytes: u64,
    /// The most polls that wait for messages. Further ones are refused unless there is one at hand.
    pub max_polls: usize,
    /// How many requests may wait for one queue.
    pub inbox_capacity: usize,
    /// The longest that a queue's leader sleeps while messages wait for the wall clock.
    pub idle_timeout: Duration,
    pub min_token_lease: Duration,
    /// This and the rest are what a queue gets unless it says otherwise.
    pub quantum: u32,
    pub visibility_timeout: Duration,
    pub lua: fila_lua::Limits,
}

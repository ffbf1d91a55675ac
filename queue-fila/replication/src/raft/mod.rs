//! One Raft group, over the node's shared log and shared connections.
//!
//! openraft runs it, unless it is [`solo`]. A group runs no timers: the node's supervisor tells it
//! when to stand for election, and whether its quorum is up. openraft's types stay out of every
//! format.

mod answer;
mod election;
mod export;
mod group;
mod handover;
mod log_store;
mod members;
mod network;
mod replica;
mod rpc;
mod snapshot;
mod solo;
mod state_machine;
mod types;

pub(crate) use self::rpc::{RaftCall, SnapshotHead};
pub use self::{
    group::{Consensus, Deposed, Group, deposed},
    handover::Hold,
    members::GroupStatus,
    replica::{Captured, LeaderGuard, Replica},
};

#[cfg(test)]
mod tests;

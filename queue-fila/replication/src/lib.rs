//! Raft groups over a node's log: the transport between nodes, failure detection, elections,
//! changes of members, snapshots, checkpoints, recovery and the healing of damage.
//!
//! A group replicates any [`Machine`]. The layer above says which groups there are and who should
//! be in them, through a [`Planner`], and takes the calls that are not Raft's, as a [`Service`].
//! The [`Network`], the log and the [`Executor`] of blocking work are handed in, and time is
//! tokio's, so a whole cluster can run on one thread.

#![recursion_limit = "256"]

mod checkpoints;
mod executor;
pub mod format;
mod groups;
mod healing;
mod identity;
mod listener;
mod machine;
mod raft;
mod shutdown;
mod storage;
mod supervisor;
pub mod transport;

pub use checkpoints::write_checkpoints;
pub use executor::{Chunks, Executor};
pub use format::entry::META_GROUP;
pub use groups::{Groups, IDENTITY};
pub use healing::{heal, is_lost};
pub use identity::Identity;
pub use listener::{Greeted, Listener, Service};
pub use machine::{Machine, View};
pub use raft::{
    Captured, Consensus, Deposed, Group, GroupStatus, Hold, LeaderGuard, Replica, deposed,
};
pub use shutdown::{Remedy, Shutdown, is_damage, stopping};
pub use storage::Storage;
pub use supervisor::{Plan, Planner, Plans, step_down, supervise};
pub use transport::{HEARTBEAT, MemberId, Mesh, Network, NodeId, Peer};

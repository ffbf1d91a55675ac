//! Fila's queues, topics, throttles, moves and placement, behind one interface of operations.
//!
//! [`Node::start`] runs them on the log, network and clock that it is given. A front end
//! authenticates its client, and then calls [`Operations`]: a [`Session`] for a connection with many
//! requests under way, or a [`Client`] for one call at a time. Each checks the operation's grant and
//! takes its bytes from the node's budget, and passes it on if another node leads its queue.
//! `docs/architecture.md` follows a message through the modules.

#![recursion_limit = "256"]

mod access;
mod admin;
pub mod archive;
mod backup;
mod budgets;
pub mod bugs;
mod catalog;
mod client;
pub mod clock;
mod control_plane;
mod definitions;
mod driver;
mod format;
#[cfg(test)]
mod format_tests;
#[doc(hidden)]
pub mod fuzz;
mod gauges;
mod grantor;
mod hooks;
mod index_memory;
mod levels;
pub mod limits;
mod membership;
mod meta;
pub mod metrics;
mod move_pause;
mod moves;
mod node;
mod operations;
mod outbox;
mod peer_calls;
mod peers;
mod pipeline;
mod planner;
mod queue;
mod queue_config;
mod reconciler;
mod registry;
mod routing;
mod schedules;
mod session;
mod settings;
mod spans;
mod stream_access;
mod topic;
mod translate;

pub use access::refusal;
pub use budgets::ConnectionBudget;
pub use catalog::split_name;
pub use client::{Client, Listing};
pub use clock::Clock;
pub use format::find_blobs;
pub use gauges::Gauges;
pub use moves::Origin;
pub use node::{Environment, Node};
pub use operations::Operations;
pub use peers::Peers;
pub use queue_config::QueueConfig;
pub use registry::{
    Binding, Controls, Declaration, Definition, Move, MoveState, Placement, SqsSettings,
    TopicDefinition,
};
pub use routing::{Responses, Take, Taken, write_response};
pub use session::Session;
pub use settings::{LEVEL, Settings};

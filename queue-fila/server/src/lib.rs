//! Fila: a durable work queue that is fair to tenants.
//!
//! [`serve`] runs a node on listeners that the caller has bound; [`run`] is `fila serve`.
//! `docs/architecture.md` follows a message through the modules.

#![recursion_limit = "256"]

mod access;
mod admin;
mod archive;
mod clock;
mod cluster;
pub mod config;
mod control_plane;
mod format;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod housekeeping;
mod http;
mod limits;
mod mesh;
mod meta;
mod meters;
mod moves;
mod node;
mod queue;
mod raft;
mod server;
mod session;
mod tokens;

pub use archive::{Repaired, Totals, recover, repair, restore};
pub use config::Config;
pub use server::{Listeners, run, serve};

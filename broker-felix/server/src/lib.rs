//! Felix: a broker that fans live events out over QUIC.
//!
//! [`serve`] runs a broker on sockets that the caller has bound. What a client can ask for is in
//! `felix-broker`; this crate gives that its front ends, its threads and its control plane.

#![warn(missing_docs)]

mod access;
pub mod config;
mod control_plane;
mod error;
#[doc(hidden)]
pub mod event_json;
mod exported;
mod http;
mod limits;
mod nats;
mod quic;
mod readiness;
mod relay;
mod server;
mod threads;

pub use access::{identity, key_file, tokens};
pub use config::Config;
pub use error::Error;
pub use felix_fila_quic::Transport;
pub use server::{Listeners, check, serve};

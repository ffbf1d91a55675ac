//! Minimal pipelining clients for the peers' protocols, so that no library slows a peer.
//!
//! Each has a half that queues requests and a half that reads, which work apart. They know only the
//! answers that the benchmark expects, and any other is an error.

pub(crate) mod amqp;
pub(crate) mod nats;
pub(crate) mod resp;
mod socket;

pub(crate) use socket::{Reader, Writer, connect};

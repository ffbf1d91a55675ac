//! The Fila protocol, as `docs/fila-protocol.md` specifies it.
//!
//! Messages travel in binary; the handshake and the admin calls are JSON.

pub mod admin;
mod error;
mod fields;
pub mod jobs;
pub mod keys;
pub mod limits;
mod message;
mod request;
mod response;
pub mod schedules;
pub mod settings;
mod settlement;
pub mod topics;

pub use error::{Code, Outcome, WireError};
pub use message::{Cause, Delivery, JobOptions, MessageId, NewMessage, Reason};
pub use request::{Consume, Enqueue, Hello, LeaseKind, Request};
pub use response::{Accepted, Leader, Response, Settled, Welcome};
pub use settlement::{Action, Settlement};

pub use crate::topic::Sequence;

/// The bytes that a client sends before its first frame.
pub const MAGIC: [u8; 4] = *b"FILA";
/// The protocol version that this crate speaks.
pub const VERSION: u32 = 1;

#[cfg(test)]
mod tests;

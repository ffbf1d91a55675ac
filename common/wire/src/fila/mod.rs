//! The Fila protocol, as `docs/fila-protocol.md` specifies it.
//!
//! Messages travel in binary; the handshake and the admin calls are JSON.

pub mod admin;
mod error;
mod fields;
pub mod keys;
pub mod limits;
mod message;
mod request;
mod response;
pub mod settings;

pub use error::{Code, Outcome, WireError};
pub use message::{Cause, Delivery, MessageId, NewMessage, Reason};
pub use request::{Action, Consume, Enqueue, Hello, LeaseKind, Request, Sequence, Settlement};
pub use response::{Accepted, Leader, Response, Settled, Welcome};

/// The bytes that a client sends before its first frame.
pub const MAGIC: [u8; 4] = *b"FILA";
/// The protocol version that this crate speaks.
pub const VERSION: u32 = 1;

#[cfg(test)]
mod tests;

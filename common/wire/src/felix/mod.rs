//! The Felix protocol, as `docs/felix-protocol.md` specifies it.
//!
//! A client opens bidirectional QUIC streams that carry requests and replies, each with an id.
//! The broker opens unidirectional ones that carry deliveries.

pub mod cache;
pub mod cluster;
pub mod control;
pub mod cursor;
pub mod delivery;
pub mod error;
pub mod hints;
pub mod peer;
pub mod publish;
pub mod stats;

use bytes::{BufMut, BytesMut};
use serde::{Deserialize, Serialize};

use crate::codec::DecodeError;
use crate::frame;
pub use crate::{name, records};

/// The version that [`control::Request::Hello`] names.
pub const VERSION: u32 = 1;
/// The TLS application protocol.
pub const ALPN: &[u8] = b"felix";
/// The bytes of the kind and the id that open a request or a reply.
pub const HEAD: usize = 5;
/// The id of a request that wants no reply, and of an error that belongs to no request.
pub const NO_REPLY: u32 = 0;

/// The kind byte of each frame.
#[allow(missing_docs)]
pub mod kind {
    pub const CONTROL: u8 = 0x01;
    pub const PUBLISH: u8 = 0x02;
    pub const PUBLISH_JSON: u8 = 0x03;
    pub const FLUSH: u8 = 0x04;
    pub const CREDIT: u8 = 0x05;
    pub const CACHE_PUT: u8 = 0x06;
    pub const CACHE_GET: u8 = 0x07;
    pub const CACHE_DELETE: u8 = 0x08;
    pub const USE_VIEW: u8 = 0x09;
    pub const NUMBER: u8 = 0x0a;

    pub const REPLY: u8 = 0x41;
    pub const ERROR: u8 = 0x42;
    pub const ACK: u8 = 0x43;
    pub const VALUE: u8 = 0x44;
    pub const NEW_VIEW: u8 = 0x45;

    pub const SELECT: u8 = 0x81;
    pub const START: u8 = 0x82;
    pub const EVENTS: u8 = 0x83;
    pub const GAP: u8 = 0x84;
    pub const END: u8 = 0x85;
    pub const PLACE: u8 = 0x86;
    pub const CURSOR: u8 = 0x87;
}

/// The application error codes with which a QUIC connection is closed.
pub mod close {
    /// The client is done.
    pub const DONE: u32 = 0;
    /// The broker is shutting down.
    pub const SHUTDOWN: u32 = 1;
    /// The peer broke the protocol; the reason says how.
    pub const PROTOCOL: u32 = 2;
    /// The client's key is missing, wrong or revoked.
    pub const UNAUTHENTICATED: u32 = 3;
}

felix_fila_config::choice! {
    /// What a full queue does with the next events.
    #[non_exhaustive]
    pub enum Policy {
        /// Make the sender wait.
        Block = "block",
        /// Drop the events that arrive.
        DropNew = "drop_new",
        /// Drop the events that have waited longest.
        DropOld = "drop_old",
    }
}

/// A place in a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The life of the stream within which sequence numbers count.
    pub epoch: u64,
    /// A sequence number. An epoch's first event has number 1.
    pub seq: u64,
}

impl Position {
    /// The place of event `seq` in `epoch`.
    pub const fn new(epoch: u64, seq: u64) -> Self {
        Self { epoch, seq }
    }
}

/// Appends a request or a reply.
#[inline]
pub fn put(out: &mut BytesMut, kind: u8, id: u32, body: impl FnOnce(&mut BytesMut)) {
    frame::put(out, kind, |out| {
        out.put_u32_le(id);
        body(out);
    });
}

/// Appends a request or a reply whose body is JSON.
pub fn put_json(out: &mut BytesMut, kind: u8, id: u32, body: &impl Serialize) {
    put(out, kind, id, |out| {
        serde_json::to_writer(out.writer(), body).expect("protocol types always serialize");
    });
}

/// Decodes a JSON body.
pub fn from_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, DecodeError> {
    serde_json::from_slice(body)
        .map_err(|error| DecodeError::Invalid(format!("the JSON body is not valid: {error}")))
}

/// The id to use after `id`.
#[inline]
pub fn next_id(id: u32) -> u32 {
    id.checked_add(1).unwrap_or(1)
}

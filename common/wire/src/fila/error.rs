//! Errors as they cross the wire.

use std::fmt;

use bytes::{BufMut, BytesMut};

use super::fields::{self, Decoded};
use crate::codec::{Put, Reader};

/// The stable number of a kind of error. A client must tolerate numbers it does not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code(pub u16);

impl Code {
    /// The bytes are not this protocol. The connection closes.
    pub const MALFORMED: Self = Self(1);
    /// The server does not speak the client's protocol version. The connection closes.
    pub const UNSUPPORTED_VERSION: Self = Self(2);
    /// A value in the request is not allowed.
    pub const INVALID: Self = Self(3);
    /// The queue, topic or throttle does not exist.
    pub const NOT_FOUND: Self = Self(4);
    /// The name is taken, or another topic claims the streams.
    pub const EXISTS: Self = Self(5);
    /// A count has reached its fixed limit.
    pub const LIMIT: Self = Self(6);
    /// The backlog of the queue or the key is at its cap, or a binding holds a full topic.
    pub const BACKLOG_FULL: Self = Self(7);
    /// The server's disk is nearly full.
    pub const DISK_FULL: Self = Self(8);
    /// A script does not compile, or failed.
    pub const SCRIPT: Self = Self(9);
    /// An earlier enqueue of this producer has not arrived. Send both again, in order.
    pub const OUT_OF_SEQUENCE: Self = Self(10);
    /// The server is stopping or the queue has no leader. Try again.
    pub const UNAVAILABLE: Self = Self(11);
    /// The throttle is declared elsewhere with another key.
    pub const CONFLICT: Self = Self(12);
    /// Stored data could not be read or written.
    pub const STORAGE: Self = Self(13);
    /// The credentials are missing, wrong or revoked. The connection closes.
    pub const UNAUTHENTICATED: Self = Self(14);
    /// The caller lacks a grant.
    pub const DENIED: Self = Self(15);
    /// The port takes only TLS. This is sent in plaintext, and the connection closes.
    pub const TLS_REQUIRED: Self = Self(16);
    /// The job's state does not allow it.
    pub const WRONG_STATE: Self = Self(17);
}

/// What became of a request that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing happened.
    Refused,
    /// It may or may not take effect.
    Unknown,
}

/// An error: a stable code, a readable message, and what became of the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WireError {
    /// The kind of error.
    pub code: Code,
    /// What became of the request.
    pub outcome: Outcome,
    /// One line for a person.
    pub message: String,
}

impl WireError {
    /// A request that had no effect.
    pub fn refused(code: Code, message: impl Into<String>) -> Self {
        Self { code, outcome: Outcome::Refused, message: message.into() }
    }

    /// A request that may or may not take effect.
    pub fn unknown(code: Code, message: impl Into<String>) -> Self {
        Self { code, outcome: Outcome::Unknown, message: message.into() }
    }

    /// A request refused for one of its values.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::refused(Code::INVALID, message)
    }

    pub(super) fn encode(&self, out: &mut BytesMut) {
        out.put_varint(self.code.0.into());
        match &self.outcome {
            Outcome::Refused => out.put_u8(0),
            Outcome::Unknown => out.put_u8(1),
        }
        out.put_sized(self.message.as_bytes());
    }

    pub(super) fn decode(reader: &mut Reader) -> Decoded<Self> {
        let code = Code(fields::narrow(reader, "the error code")?);
        let outcome = match reader.u8()? {
            0 => Outcome::Refused,
            1 => Outcome::Unknown,
            tag => return Err(fields::unknown("outcome", tag)),
        };
        Ok(Self { code, outcome, message: reader.str()?.to_owned() })
    }
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for WireError {}

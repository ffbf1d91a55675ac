//! The body of an `ERROR` frame.

use bytes::BytesMut;
use serde::{Deserialize, Serialize};

use super::{kind, put_json};
use crate::codec::DecodeError;

/// Why a request failed. The names on the wire never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The request is malformed, or one of its values is not allowed.
    Invalid,
    /// The broker does not speak the client's protocol version.
    UnsupportedVersion,
    /// The client's key or certificate is missing, wrong or revoked.
    Unauthenticated,
    /// The client's key lacks a grant.
    Denied,
    /// The request can never fit a limit.
    TooLarge,
    /// A limit on the number of streams or subscriptions is reached.
    LimitReached,
    /// The broker had no room in time.
    Overloaded,
    /// The work was accepted and did not finish in time.
    Timeout,
    /// The stream or cache key is another broker's, or has begun a new epoch.
    Moved,
    /// The broker has no lease, or its view of its cluster is too old for this.
    Unavailable,
    /// The event is a request, and nobody subscribes to its stream.
    NoResponders,
    /// The subscription has been sent all that waited for it when it was drained.
    Drained,
    /// The broker failed.
    Internal,
    /// A code from a later version.
    #[serde(other)]
    Other,
}

/// What became of a failed request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing happened.
    Refused,
    /// Nothing happened, and the request belongs with another broker.
    Redirect,
    /// It may have taken effect, or may yet.
    #[serde(other)]
    Unknown,
}

/// A failed request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// For programs.
    pub code: Code,
    /// Whether it is safe to try again.
    pub outcome: Outcome,
    /// For people.
    pub message: String,
    /// The `host:port` that a redirect points to, if the broker knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl RequestError {
    /// A request that had no effect.
    pub fn refused(code: Code, message: impl Into<String>) -> Self {
        Self { code, outcome: Outcome::Refused, message: message.into(), owner: None }
    }

    /// A request that may have had its effect.
    pub fn unknown(code: Code, message: impl Into<String>) -> Self {
        Self { code, outcome: Outcome::Unknown, message: message.into(), owner: None }
    }

    /// A request that had no effect, and belongs elsewhere.
    pub fn redirect(code: Code, message: impl Into<String>, owner: Option<String>) -> Self {
        Self { code, outcome: Outcome::Redirect, message: message.into(), owner }
    }

    /// Appends the `ERROR` frame.
    pub fn put(&self, out: &mut BytesMut, id: u32) {
        put_json(out, kind::ERROR, id, self);
    }
}

impl From<DecodeError> for RequestError {
    fn from(error: DecodeError) -> Self {
        Self::refused(Code::Invalid, error.to_string())
    }
}

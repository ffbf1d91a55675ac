//! Answers in JSON, and the one shape that every error has.

use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use felix_fila_auth::{Denied, Remote};
use schemars::JsonSchema;
use serde::Serialize;

/// About the longest message.
const MESSAGE_BYTES: usize = 1024;

/// An error, sent as `{"error": {"code", "message", "outcome"}}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The answer's status.
    pub status: StatusCode,
    /// The stable name of the kind of error.
    pub code: &'static str,
    /// One line for a person.
    pub message: String,
    /// The request may have taken effect all the same: `outcome` is `unknown`, not `refused`.
    pub outcome_unknown: bool,
}

/// The body of an answer that is an error.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorBody {
    error: Error,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Error {
    /// Stable, such as `invalid`, `not_found` or `denied`.
    code: &'static str,
    /// One line for a person.
    message: String,
    /// After `refused` nothing happened; after `unknown` the request may have taken effect.
    outcome: Outcome,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Outcome {
    Refused,
    Unknown,
}

impl Refusal {
    /// A request that had no effect.
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        // It may quote megabytes of a request. What was expected comes after the quotation.
        if message.len() > MESSAGE_BYTES {
            let start = &message[..message.floor_char_boundary(MESSAGE_BYTES / 2)];
            let end = &message[message.ceil_char_boundary(message.len() - MESSAGE_BYTES / 2)..];
            message = format!("{start}…{end}");
        }
        Self { status, code, message, outcome_unknown: false }
    }

    /// A request refused for one of its values.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    /// A request whose credentials are missing, wrong or revoked.
    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", message)
    }

    /// A request in plaintext that needs TLS.
    pub fn tls_required() -> Self {
        let why = "the client speaks plaintext, and this port TLS; use https://";
        Self::new(StatusCode::BAD_REQUEST, "tls_required", why)
    }

    /// Its JSON form.
    pub fn body(&self) -> ErrorBody {
        let outcome = if self.outcome_unknown { Outcome::Unknown } else { Outcome::Refused };
        ErrorBody { error: Error { code: self.code, message: self.message.clone(), outcome } }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Revoked { .. } => Self::unauthenticated(denied.to_string()),
            Denied::Lacks { .. } => Self::new(StatusCode::FORBIDDEN, "denied", denied.to_string()),
        }
    }
}

impl From<Remote> for Refusal {
    fn from(remote: Remote) -> Self {
        Self::new(StatusCode::FORBIDDEN, "denied", remote.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json(&self.body())).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For a layer that words it another way.
        response.extensions_mut().insert(self);
        response
    }
}

/// `value` as a 200 answer.
pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(mut body) => {
            body.push(b'\n');
            ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

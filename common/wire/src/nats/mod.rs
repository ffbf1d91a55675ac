//! The server's side of the core NATS client protocol.

pub mod headers;
pub mod op;

use serde::{Deserialize, Serialize};

/// A fault after which a connection cannot go on. Each reads as clients expect it in `-ERR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each is its text")]
pub enum Error {
    #[error("Unknown Protocol Operation")]
    UnknownOperation,
    #[error("Maximum Control Line Exceeded")]
    LongLine,
    #[error("Maximum Payload Violation")]
    LargePayload,
    #[error("Parser Error")]
    Malformed,
}

/// What a server says of itself, first and whenever that changes.
#[derive(Debug, Clone, Default, Serialize)]
#[expect(missing_docs, reason = "the protocol names and describes the fields")]
pub struct Info {
    pub server_id: String,
    pub server_name: String,
    pub version: &'static str,
    pub go: &'static str,
    pub proto: u8,
    pub host: String,
    pub port: u16,
    pub headers: bool,
    pub max_payload: usize,
    pub jetstream: bool,
    pub client_id: u64,
    pub auth_required: bool,
    pub tls_required: bool,
    pub tls_verify: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connect_urls: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ldm: bool,
}

impl Info {
    /// The whole `INFO` line.
    pub fn line(&self) -> String {
        format!("INFO {}\r\n", serde_json::json!(self))
    }
}

/// The options of a client that matter here. Some clients send `null` for those that they leave unset.
#[derive(Clone, Default, Deserialize)]
#[expect(missing_docs, reason = "the protocol names and describes the fields")]
pub struct Connect {
    pub verbose: Option<bool>,
    pub echo: Option<bool>,
    pub headers: Option<bool>,
    pub no_responders: Option<bool>,
    pub protocol: Option<u8>,
    pub auth_token: Option<String>,
    pub pass: Option<String>,
}

impl Connect {
    /// Reads the argument of `CONNECT`. The error quotes none of it, since it holds secrets.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(json).map_err(|_| Error::Malformed)
    }

    /// The token, or else the password.
    pub fn secret(&self) -> Option<&str> {
        [&self.auth_token, &self.pass]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .find(|it| !it.is_empty())
    }
}

/// The whole `-ERR` line for `text`, which cannot end that line or its quotes.
pub fn error_line(text: &str) -> String {
    let plain = |c: char| if c == '\'' || c.is_control() { '`' } else { c };
    format!("-ERR '{}'\r\n", String::from_iter(text.chars().map(plain)))
}

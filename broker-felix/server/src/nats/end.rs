//! Why a connection ends, and what its client is told.
//!
//! Most clients give up for good on an error whose text they do not know. So where trying again may
//! help, the connection ends with no error, or with one of those texts.

use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::nats;

#[derive(Debug)]
pub(super) enum End {
    /// The client has closed its side.
    Closed,
    /// The connection broke, or is given up for a reason that another may not have.
    Broken,
    /// The client has stopped reading, or stalled within a message.
    Stalled,
    /// It has missed messages, and nothing else can tell it so.
    Gap,
    /// The broker is shutting down.
    Shutdown,
    /// With the text of its `-ERR`.
    Error(String),
}

impl End {
    pub(super) fn error(text: &str) -> Self {
        Self::Error(text.into())
    }

    /// For a client that was not let in.
    pub(super) fn refused(why: &RequestError) -> Self {
        match why.code {
            Code::Unauthenticated => Self::error("Authorization Violation"),
            _ => Self::Broken,
        }
    }
}

impl From<nats::Error> for End {
    fn from(error: nats::Error) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Broken
    }
}

/// The one kind of error that every client passes to its program, and then goes on.
pub(super) fn violation(what: &str, subject: &[u8], why: impl std::fmt::Display) -> String {
    let subject = String::from_utf8_lossy(&subject[..subject.len().min(512)]);
    nats::error_line(&format!("Permissions Violation for {what} to {subject:?}: {why}"))
}

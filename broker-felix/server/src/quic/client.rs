//! A connection that has been welcomed, and how a connection is closed.

use felix_broker::{Caller, Shutdown};
use felix_fila_wire::felix::close;
use felix_fila_wire::felix::error::{Code, RequestError};

/// A client's connection, and who it proved to be.
#[derive(Clone)]
pub(super) struct Client {
    /// The connection's number, as statistics show it.
    pub(super) id: u64,
    pub(super) quic: quinn::Connection,
    pub(super) caller: Caller,
}

/// Closes a connection whose control stream has ended, with `error` if there was one.
pub(super) fn close(quic: &quinn::Connection, error: Option<RequestError>, is_stopping: bool) {
    let (code, reason) = match &error {
        Some(RequestError { code: Code::Unauthenticated, message, .. }) => {
            (close::UNAUTHENTICATED, message.as_str())
        }
        Some(error) => {
            tracing::debug!(peer = %quic.remote_address(), %error, "a client broke the protocol");
            (close::PROTOCOL, error.message.as_str())
        }
        None if is_stopping => (close::SHUTDOWN, Shutdown::REASON),
        None => (close::DONE, "the control stream has ended"),
    };
    quic.close(code.into(), reason.as_bytes());
}

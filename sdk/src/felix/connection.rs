//! One QUIC connection that a broker has welcomed.

use std::sync::{Arc, Weak};
use std::time::Duration;

use felix_fila_wire::felix::close::DONE;
use felix_fila_wire::felix::control::Welcome;
use parking_lot::Mutex;
use quinn::{RecvStream, SendStream};
use tokio::runtime::Handle;

use super::ConnectError;
use super::error::describe;
use super::exchange::Exchange;

/// A connection and its control stream. Dropping it closes it.
#[derive(Debug)]
pub(super) struct Connection {
    pub(super) quic: Arc<quinn::Connection>,
    pub(super) control: Exchange,
    pub(super) welcome: Arc<Welcome>,
    /// Where its I/O runs.
    pub(super) runtime: Handle,
    /// Over how many threads the I/O of such connections is spread.
    pub(super) threads: usize,
}

impl Connection {
    /// Adds it to a list of connections that may have to be closed.
    pub(super) fn enlist(&self, list: &Mutex<Vec<Weak<quinn::Connection>>>) {
        let mut list = list.lock();
        list.retain(|connection| connection.strong_count() > 0);
        list.push(Arc::downgrade(&self.quic));
    }

    /// Opens a stream for requests.
    pub(super) async fn open(&self) -> Result<(SendStream, RecvStream), ConnectError> {
        self.quic.open_bi().await.map_err(|error| ConnectError::Lost(describe(&error)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.quic.close(DONE.into(), b"");
    }
}

/// Closes `quic`, and waits until the packet that says so has left.
pub(super) async fn close(quic: &quinn::Connection) {
    if quic.close_reason().is_some() {
        return;
    }
    let sent = || quic.stats().udp_tx.datagrams;
    let before = sent();
    quic.close(DONE.into(), b"");
    // quinn's own wait lasts three round-trip timeouts, in case the packet must be sent again.
    for _ in 0..200 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        if sent() > before {
            return;
        }
    }
}

//! The flow-control windows of each connection, which bound what QUIC holds for it.
//!
//! A window cannot be taken back. So each connection's are at most a share of the memory limit that
//! is smaller the more connections came before it, and their sum grows only as a logarithm.

use felix_fila_host::memory::Limit;
use felix_fila_wire::felix::control::Role;

use crate::config::Config;
use crate::limits::{CONTROL_WINDOW, LEAST_WINDOW, REQUEST_STREAMS};

/// The streams that a client may have open on a publish or cache connection.
const STREAMS: u64 = REQUEST_STREAMS as u64 + 1;

/// The most that a connection's windows come to in each direction.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share(u64);

impl Share {
    /// For a connection that arrives while `others` are open or in their handshake.
    pub(super) fn new(memory: Limit, others: u64) -> Self {
        Self((memory.0 / 16 / (others + 4)).max(STREAMS * LEAST_WINDOW))
    }

    /// The receive window of each stream. With room in the connection's for all of them, one that
    /// waits for budget cannot keep out the rest of the frame that holds it.
    pub(super) fn stream(self, config: &Config, is_cache: bool) -> u64 {
        match is_cache {
            true if config.cache_conn_recv_window <= self.0 => config.cache_stream_recv_window,
            true => config.cache_stream_recv_window.min(self.0 / STREAMS),
            false => config.publish_window().min(self.0 / STREAMS),
        }
    }

    /// Opens the windows of a connection that has been welcomed in a `role`.
    pub(super) fn open(self, config: &Config, quic: &quinn::Connection, role: Role) {
        let (streams, receive, send) = match role {
            Role::Event => (1, CONTROL_WINDOW, config.subscriber_send_window),
            Role::Publish => (STREAMS, STREAMS * config.publish_window(), CONTROL_WINDOW),
            Role::Cache => (STREAMS, config.cache_conn_recv_window, config.cache_send_window),
        };
        quic.set_max_concurrent_bi_streams(felix_fila_quic::varint(streams));
        quic.set_receive_window(felix_fila_quic::varint(receive.min(self.0)));
        quic.set_send_window(send.min(self.0));
    }
}

//! Accepting connections, and the order of a shutdown.

use std::sync::Arc;

use felix_fila_auth::PendingPeers;
use felix_fila_host::memory::Limit;
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::connection::Connections;
use super::endpoints::Endpoints;
use super::handshake::Handshake;
use super::windows::Share;
use crate::limits::{HANDSHAKES, SHUTDOWN_TIMEOUT};

pub(crate) struct Listener {
    endpoints: Endpoints,
    /// The bound on connections that have not been welcomed yet.
    pending_peers: PendingPeers,
    handshake: Arc<Handshake>,
    connections: Arc<Connections>,
    memory: Limit,
    tasks: TaskTracker,
}

impl Listener {
    pub(crate) fn new(
        endpoints: Endpoints,
        pending_peers: PendingPeers,
        handshake: Handshake,
        connections: Connections,
        memory: Limit,
    ) -> Self {
        let (handshake, connections) = (Arc::new(handshake), Arc::new(connections));
        Self { endpoints, pending_peers, handshake, connections, memory, tasks: TaskTracker::new() }
    }

    /// Spreads new connections over the threads of `io`.
    pub(crate) async fn accept(&self, io: &[Handle]) {
        let (mut arrivals, mut id) = (self.endpoints.incoming(), 0);
        while let Some(incoming) = arrivals.next().await {
            if self.handshake.is_full() {
                incoming.refuse();
                continue;
            }
            // A retry keeps no state here, so forged addresses cannot crowd real handshakes out.
            if !incoming.remote_address_validated() && self.pending_peers.count() >= HANDSHAKES / 2
            {
                let _ = incoming.retry();
                continue;
            }
            let slot = self.pending_peers.enter(incoming.remote_address().ip());
            let share = Share::new(self.memory, self.tasks.len() as u64);
            let config = self.endpoints.config_for(&incoming, share);
            let (handshake, connections) = (self.handshake.clone(), self.connections.clone());
            id += 1;
            let served = async move {
                let welcomed = Box::pin(handshake.run(incoming, config, slot));
                let stopping = &connections.shutdown.stopping;
                let Some(Some(welcomed)) = stopping.run_until_cancelled(welcomed).await else {
                    return;
                };
                share.open(&connections.config, &welcomed.quic, welcomed.role);
                connections.serve(id, welcomed).await;
            };
            self.tasks.spawn_on(served, &io[id as usize % io.len()]);
        }
    }

    /// Stops reading, gets what was admitted to its subscribers, and closes every connection.
    pub(crate) async fn drain(&self) {
        let shutdown = &self.connections.shutdown;
        let refuse = async {
            let mut arrivals = self.endpoints.incoming();
            while let Some(incoming) = arrivals.next().await {
                incoming.refuse();
            }
        };
        let drained = async {
            shutdown.run().await;
            self.tasks.close();
            self.tasks.wait().await;
        };
        tokio::select! {
            () = refuse => {}
            outcome = timeout(SHUTDOWN_TIMEOUT, drained) => if outcome.is_err() {
                tracing::warn!("some subscribers did not take their last events in time");
            },
        }
        shutdown.draining.cancel();
        self.endpoints.close().await;
    }
}

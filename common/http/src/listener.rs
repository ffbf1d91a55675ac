//! Accepting connections, and closing them in order.

use std::pin::pin;
use std::sync::Arc;

use felix_fila_auth::PendingPeers;
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_host::tcp;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Site, connection, limits};

/// Serves `site` until `shutdown`, then finishes the requests in progress.
pub async fn serve(
    listener: TcpListener,
    site: impl Into<Site>,
    shutdown: impl Future<Output = ()>,
) {
    let (site, mut shutdown) = (Arc::new(site.into()), pin!(shutdown));
    let pending_peers =
        PendingPeers::new(descriptors::strangers(limits::STRANGERS), limits::STRANGER_TIME);
    let (stopping, mut tasks) = (CancellationToken::new(), JoinSet::new());
    loop {
        let (socket, peer) = tokio::select! {
            () = &mut shutdown => break,
            Some(_) = tasks.join_next() => continue,
            accepted = tcp::accept(&listener, Purpose::Stranger) => accepted,
        };
        let slot = pending_peers.enter(peer.ip());
        tasks.spawn(connection::serve(site.clone(), socket, peer, slot, stopping.clone()));
    }
    drop(listener);
    stopping.cancel();
    let drained = async { while tasks.join_next().await.is_some() {} };
    _ = tokio::time::timeout(limits::DRAIN, drained).await;
    tasks.shutdown().await;
}

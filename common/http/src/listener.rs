//! Accepting connections, and closing them in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use felix_fila_auth::PendingPeers;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Site, connection, limits};

/// The pause after a failed accept, which is usually a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Serves `site` until `shutdown`, then finishes the requests in progress.
pub async fn serve(
    listener: TcpListener,
    site: impl Into<Site>,
    shutdown: impl Future<Output = ()>,
) {
    let (site, mut shutdown) = (Arc::new(site.into()), pin!(shutdown));
    let pending_peers = PendingPeers::new(limits::STRANGERS, limits::STRANGER_TIME);
    let (stopping, mut tasks) = (CancellationToken::new(), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            () = &mut shutdown => break,
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                let slot = pending_peers.enter(peer.ip());
                tasks.spawn(connection::serve(site.clone(), socket, peer, slot, stopping.clone()));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    stopping.cancel();
    let drained = async { while tasks.join_next().await.is_some() {} };
    _ = tokio::time::timeout(limits::DRAIN, drained).await;
    tasks.shutdown().await;
}

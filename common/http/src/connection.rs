//! One connection, from its first byte to its last answer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use felix_fila_auth::{Slot, SlotLost, audit};
use felix_fila_tls::{Accepted, accept};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::{Peer, Site, limits};

pub(crate) async fn serve(
    site: Arc<Site>,
    socket: TcpStream,
    peer: SocketAddr,
    mut slot: Slot,
    stopping: CancellationToken,
) {
    _ = socket.set_nodelay(true);
    // Probes speak plaintext to the same port.
    let opening = accept(site.tls(), socket, |why| audit::refused(None, peer, "tls", &why));
    let (stream, names) = match stopping.run_until_cancelled(slot.run(opening)).await {
        Some(Ok(Some(Accepted::Plain(socket)))) => (Either::Left(socket), None),
        Some(Ok(Some(Accepted::Tls(stream, names)))) => (Either::Right(stream), Some(names)),
        _ => return,
    };
    converse(&site, stream, &Peer::new(peer, names, site.places()), slot, &stopping).await;
}

async fn converse(
    site: &Site,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: &Peer,
    mut slot: Slot,
    stopping: &CancellationToken,
) {
    let service = service_fn(|request: hyper::Request<_>| async {
        Ok::<_, Infallible>(site.answer(request.map(Body::new), peer).await)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits::IDLE)
            .max_buf_size(limits::HEAD_BYTES)
            // `printf ... | nc` closes its side before the answer comes. To an API, that must
            // mean that the client is gone, or an abandoned long poll would take a message.
            .half_close(!site.has_api())
            .serve_connection(TokioIo::new(stream), service)
    );
    let standing = tokio::select! {
        _ = &mut connection => return,
        standing = slot.run(peer.admitted()) => standing,
        () = stopping.cancelled() => Ok(()),
    };
    match standing {
        Ok(()) => {}
        Err(SlotLost::Evicted) => return,
        Err(SlotLost::TimedOut) => {
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                _ = &mut connection => return,
                admitted = timeout(limits::DRAIN, peer.admitted()) => if admitted.is_err() {
                    return;
                },
            }
        }
    }
    drop(slot);
    tokio::select! {
        _ = &mut connection => return,
        () = stopping.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

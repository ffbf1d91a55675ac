//! One connection, from its first byte to its last answer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use felix_fila_auth::{Dismissed, Seat, audit};
use felix_fila_tls::{explain_io, is_tls, names};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::{Site, Visitor, limits};

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(crate) async fn serve(
    site: Arc<Site>,
    socket: TcpStream,
    peer: SocketAddr,
    mut seat: Seat,
    stopping: CancellationToken,
) {
    _ = socket.set_nodelay(true);
    let opening = stopping.run_until_cancelled(seat.run(open(site.tls(), socket, peer)));
    let Some(Ok(Some(stream))) = opening.await else { return };
    let names = match &stream {
        Either::Left(_) => None,
        Either::Right(tls) => Some(names(tls.get_ref().1.peer_certificates().unwrap_or_default())),
    };
    converse(&site, stream, &Visitor::new(peer, names, site.places()), seat, &stopping).await;
}

/// Does the TLS handshake if the peer starts one. Probes speak plaintext to the same port.
async fn open(tls: Option<&TlsAcceptor>, socket: TcpStream, peer: SocketAddr) -> Option<Stream> {
    let mut first = [0];
    socket.peek(&mut first).await.ok().filter(|read| *read > 0)?;
    let Some(tls) = tls.filter(|_| is_tls(first[0])) else { return Some(Either::Left(socket)) };
    match Box::pin(tls.accept(socket).into_fallible()).await {
        Ok(stream) => Some(Either::Right(Box::new(stream))),
        Err((error, mut socket)) => {
            audit::refused(None, peer, "tls", &explain_io(&error)?);
            // Closing on unread bytes would send a reset, which could overtake the alert.
            socket.shutdown().await.ok()?;
            _ = timeout(limits::DRAIN, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
            None
        }
    }
}

async fn converse(
    site: &Site,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    visitor: &Visitor,
    mut seat: Seat,
    stopping: &CancellationToken,
) {
    let service = service_fn(|request: hyper::Request<_>| async {
        Ok::<_, Infallible>(site.answer(request.map(Body::new), visitor).await)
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
        standing = seat.run(visitor.admitted()) => standing,
        () = stopping.cancelled() => Ok(()),
    };
    match standing {
        Ok(()) => {}
        Err(Dismissed::Evicted) => return,
        Err(Dismissed::TimedOut) => {
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                _ = &mut connection => return,
                admitted = timeout(limits::DRAIN, visitor.admitted()) => if admitted.is_err() {
                    return;
                },
            }
        }
    }
    drop(seat);
    tokio::select! {
        _ = &mut connection => return,
        () = stopping.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

//! One connection, from its first byte to its last answer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::Version;
use axum::http::header::HOST;
use axum::response::Response;
use felix_fila_auth::{Slot, SlotLost, audit};
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_tls::{Accepted, accept};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::peer::Client;
use crate::{Peer, Site, limits};

tokio::task_local! {
    /// Ends the HTTP/2 stream whose task this is.
    static RESET: CancellationToken;
}

/// Serves `site` on one `socket`, whose peer is a stranger in `slot`.
pub async fn serve(
    site: Arc<Site>,
    socket: TcpStream,
    peer: SocketAddr,
    mut slot: Slot,
    stopping: CancellationToken,
) {
    let may_stay = descriptors::may_keep(&socket, Purpose::Client);
    // Probes speak plaintext to the same port.
    let opening = accept(site.tls(), socket, |why| audit::refused(None, peer, "tls", &why));
    // Boxed, so that a connection which stays holds no room for it.
    let opening = Box::pin(stopping.run_until_cancelled(slot.run(opening)));
    let (stream, names) = match opening.await {
        Some(Ok(Some(Accepted::Plain(socket)))) => (Either::Left(socket), None),
        Some(Ok(Some(Accepted::Tls(stream, names)))) => (Either::Right(stream), Some(names)),
        _ => return,
    };
    let places = may_stay.then(|| site.places());
    let client = Arc::new(Client::new(peer, names, places, site.memory().clone()));
    let _ends_its_streams = client.hang_up.drop_guard_ref();
    // Boxed, so that a connection which says nothing costs little.
    let conversation = Box::pin(converse(&site, stream, &client, slot, &stopping));
    tokio::select! {
        biased;
        () = client.hang_up.cancelled() => {}
        () = conversation => {}
    }
}

async fn converse(
    site: &Arc<Site>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    client: &Arc<Client>,
    mut slot: Slot,
    stopping: &CancellationToken,
) {
    let service = service_fn(|request| answer(site, client.clone(), request));
    let builder = builder(site, client);
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let standing = tokio::select! {
        _ = &mut connection => return,
        standing = Box::pin(slot.run(client.admitted())) => standing,
        () = stopping.cancelled() => Ok(()),
    };
    match standing {
        Ok(()) => {}
        Err(SlotLost::Evicted) => return,
        Err(SlotLost::TimedOut) => {
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                _ = &mut connection => return,
                admitted = Box::pin(timeout(limits::DRAIN, client.admitted())) => if admitted.is_err() {
                    return;
                },
            }
        }
    }
    drop(slot);
    tokio::select! {
        _ = &mut connection => return,
        () = stopping.cancelled() => {}
        () = client.has_no_streams_for(limits::IDLE) => {}
    }
    connection.as_mut().graceful_shutdown();
    _ = connection.await;
}

fn builder(site: &Site, client: &Client) -> auto::Builder<Streams> {
    let mut builder = auto::Builder::new(Streams(client.hang_up.clone()));
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::IDLE)
        .max_buf_size(limits::HEAD_BYTES)
        // `printf ... | nc` closes its side before the answer comes. To an API, that must mean that
        // the client is gone, or an abandoned long poll would take a message.
        .half_close(!site.has_api());
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits::IDLE)
        .max_header_list_size(limits::HEAD_BYTES as u32)
        .max_send_buf_size(limits::HEAD_BYTES)
        .max_concurrent_streams(limits::STREAMS)
        .initial_stream_window_size(limits::WINDOWS.0)
        .initial_connection_window_size(limits::WINDOWS.1);
    builder
}

fn answer(
    site: &Arc<Site>,
    client: Arc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    let mut request = request.map(Body::new);
    if request.version() != Version::HTTP_2 {
        return site.answer(request, Peer::new(client, None)).map(Ok).left_future();
    }
    let site = site.clone();
    // It must begin in its stream's task. It is boxed, since HTTP/1 keeps room for either kind.
    let on_stream = Box::pin(async move {
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
            request.headers_mut().insert(HOST, host);
        }
        let peer = Peer::new(client, Some(RESET.get()));
        let response = site.answer(request, peer.clone()).await;
        Ok(peer.stay_until_sent(response))
    });
    on_stream.right_future()
}

/// Runs each HTTP/2 stream so that it can be ended alone, even while it waits for its window.
#[derive(Clone)]
struct Streams(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let reset = self.0.child_token();
        tokio::spawn(RESET.scope(reset.clone(), async move {
            tokio::select! {
                biased;
                () = reset.cancelled() => {}
                _ = stream => {}
            }
        }));
    }
}

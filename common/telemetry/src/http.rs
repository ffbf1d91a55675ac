//! An HTTP/1 server that idle or slow peers cannot exhaust.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// Past this, a newcomer takes the place of an older connection, so that probes always get in.
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may take over a request's head, or sit idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// How long requests in progress may take after shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause after a failed accept, which is usually a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

struct Connection {
    task: AbortHandle,
    has_asked: Arc<AtomicBool>,
}

/// Serves `router` until `shutdown`, then finishes the requests in progress.
pub async fn serve(listener: TcpListener, router: Router, shutdown: impl Future<Output = ()>) {
    let mut shutdown = pin!(shutdown);
    let (stop, stopping) = watch::channel(());
    let mut tasks = JoinSet::new();
    let mut open = Vec::new();
    loop {
        let accepted = tokio::select! {
            () = &mut shutdown => break,
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, _)) => {
                make_room(&mut open);
                let has_asked = Arc::<AtomicBool>::default();
                let task = converse(socket, router.clone(), has_asked.clone(), stopping.clone());
                open.push(Connection { task: tasks.spawn(task), has_asked });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop((listener, stop));
    let drained = async { while tasks.join_next().await.is_some() {} };
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, drained).await;
    tasks.shutdown().await;
}

/// At the limit, closes the oldest connection that never sent a request, or else the oldest.
fn make_room(open: &mut Vec<Connection>) {
    open.retain(|connection| !connection.task.is_finished());
    if open.len() >= MAX_CONNECTIONS {
        // The newer half has hardly had the time to ask.
        let older = &open[..MAX_CONNECTIONS / 2];
        let silent = older.iter().position(|connection| !connection.has_asked.load(Relaxed));
        open.remove(silent.unwrap_or(0)).task.abort();
    }
}

async fn converse(
    socket: TcpStream,
    router: Router,
    has_asked: Arc<AtomicBool>,
    mut stopping: watch::Receiver<()>,
) {
    let _ = socket.set_nodelay(true);
    let routes = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        has_asked.store(true, Relaxed);
        routes.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            // `printf ... | nc` closes its side before the answer comes.
            .half_close(true)
            .serve_connection(TokioIo::new(socket), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = stopping.changed() => {}
    }
    if has_asked.load(Relaxed) {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

//! Core NATS, on `nats_bind` and by WebSocket.
//!
//! A connection is one task. Its `reader` carries out the client's operations, and its `writer` sends
//! what its `outbox` has. A lone broker calls its own operations. One of a cluster passes everything to
//! the owners through its relay, so that any broker takes any connection.

mod connection;
mod encoder;
mod end;
mod handshake;
mod input;
mod outbox;
mod proofs;
mod publishes;
mod reader;
mod source;
mod websocket;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::routing::get;
use felix_broker::cluster::Membership;
use felix_broker::meters::Meters;
use felix_broker::{Operations, Shutdown};
use felix_fila_auth::{PendingPeers, Slot};
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_host::tcp;
use felix_fila_http::{Memory, Site};
use felix_fila_tls::{ServerTls, is_tls};
use felix_fila_wire::nats::Info;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Sessions;
use crate::config::Config;
use crate::error::Error;
use crate::limits::{HANDSHAKES, HELLO_TIMEOUT, NATS_FIRST_BYTE, NATS_LAME_DUCK, SHUTDOWN_TIMEOUT};
use crate::relay::Relay;

/// The release of NATS that brought headers and "no responders". Clients go by it for what they use.
const VERSION: &str = "2.2.0";
/// What a message may grow by on its way in: its subject, its reply address and their proof.
const GROWTH_BYTES: usize = 1024;

/// What the front end is given.
pub(crate) struct Parts {
    pub(crate) config: Arc<Config>,
    pub(crate) operations: Operations,
    pub(crate) sessions: Sessions,
    /// In a cluster.
    pub(crate) relay: Option<Arc<Relay>>,
    pub(crate) memory: Memory,
    pub(crate) meters: Arc<Meters>,
    pub(crate) shutdown: Shutdown,
}

/// What all connections share.
struct Shared {
    parts: Parts,
    info: Info,
    tls: Option<TlsAcceptor>,
    /// The bound on connections that have yet to be let in.
    strangers: PendingPeers,
    io: Vec<Handle>,
    last_id: AtomicU64,
    lame_duck: CancellationToken,
    tasks: TaskTracker,
}

impl Shared {
    fn spawn(&self, id: u64, connection: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(connection, &self.io[id as usize % self.io.len()]);
    }

    fn connect_urls(&self) -> Vec<String> {
        self.membership().map(Membership::nats_addrs).unwrap_or_default()
    }

    fn membership(&self) -> Option<&Membership> {
        self.parts.sessions.cluster().membership()
    }
}

pub(crate) struct Server(Arc<Shared>);

impl Server {
    /// For a listener at `addr`, whose connections run on the threads of `io`.
    pub(crate) fn new(
        parts: Parts,
        addr: SocketAddr,
        tls: &ServerTls,
        io: Vec<Handle>,
    ) -> Result<Self, Error> {
        let (config, (_, most)) = (&parts.config, parts.operations.publish.ingress().size_limit());
        let tls = config.has_https().then(|| tls.https()).transpose()?.map(|mut tls| {
            tls.alpn_protocols.clear();
            TlsAcceptor::from(Arc::new(tls))
        });
        let info = Info {
            server_id: format!("FELIX{:016X}", fastrand::u64(..)),
            server_name: format!("felix {}", env!("CARGO_PKG_VERSION")),
            version: VERSION,
            proto: 1,
            host: addr.ip().to_string(),
            port: addr.port(),
            headers: true,
            max_payload: config
                .nats_max_payload_bytes
                .min(most.saturating_sub(GROWTH_BYTES).max(1)),
            auth_required: config.auth_enabled,
            ..Info::default()
        };
        let strangers = PendingPeers::new(descriptors::strangers(HANDSHAKES), HELLO_TIMEOUT);
        let (last_id, lame_duck, tasks) =
            (AtomicU64::new(FIRST_ID), CancellationToken::new(), TaskTracker::new());
        Ok(Self(Arc::new(Shared { parts, info, tls, strangers, io, last_id, lame_duck, tasks })))
    }

    /// The route that takes a WebSocket.
    pub(crate) fn websockets(&self) -> Router {
        Router::new().route("/", get(websocket::upgrade).with_state(self.0.clone()))
    }

    /// Serves until the shutdown has drained every connection. Those that speak HTTP go to `site`.
    pub(crate) async fn serve(&self, listener: TcpListener, site: Site) {
        let (shared, site) = (&self.0, Arc::new(site));
        let accept =
            || shared.lame_duck.run_until_cancelled(tcp::accept(&listener, Purpose::Stranger));
        while let Some((socket, peer)) = accept().await {
            let (slot, id) =
                (shared.strangers.enter(peer.ip()), shared.last_id.fetch_add(1, Relaxed));
            // A socket belongs to the runtime that it is registered with.
            let (socket, shared, site) = (socket.into_std(), shared.clone(), site.clone());
            self.0.spawn(id, async move {
                if let Ok(socket) = socket.and_then(TcpStream::from_std) {
                    sort(&shared, site, socket, (id, peer), slot).await;
                }
            });
        }
        drop(listener);
        shared.parts.shutdown.draining.cancelled().await;
        _ = timeout(SHUTDOWN_TIMEOUT, shared.tasks.wait()).await;
    }

    /// Takes no more clients, tells those that it has to go elsewhere, and gives them a moment for that.
    pub(crate) async fn give_notice(&self) {
        self.0.lame_duck.cancel();
        self.0.tasks.close();
        _ = timeout(NATS_LAME_DUCK, self.0.tasks.wait()).await;
    }
}

/// Statistics list connections by number, and QUIC's start from 1.
const FIRST_ID: u64 = 1 << 32;

/// A NATS client waits for the server to speak, and a browser does not.
async fn sort(
    shared: &Arc<Shared>,
    site: Arc<Site>,
    socket: TcpStream,
    (id, peer): (u64, SocketAddr),
    slot: Slot,
) {
    let mut first = [0];
    _ = timeout(NATS_FIRST_BYTE, socket.peek(&mut first)).await;
    match first[0] == b'G' || is_tls(first[0]) {
        true => {
            felix_fila_http::serve_connection(site, socket, peer, slot, shared.lame_duck.clone())
                .await
        }
        false => handshake::over_tcp(shared, socket, (id, peer), slot).await,
    }
}

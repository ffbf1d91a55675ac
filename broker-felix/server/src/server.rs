//! Starts a broker's parts, runs them, and stops them in order.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use felix_broker::cluster::Cluster;
use felix_broker::meters::Meters;
use felix_broker::{Handles, Shutdown, Started};
use felix_fila_auth::{LoopbackOnly, PendingPeers};
use felix_fila_http::{Memory, Site};
use felix_fila_quic::Transport;
use felix_fila_telemetry::{Export, Readiness};
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::{self, Keys};
use crate::config::Config;
use crate::control_plane::{ControlPlane, Syncer};
use crate::error::Error;
use crate::limits::{HANDSHAKES, HELLO_TIMEOUT};
use crate::relay::{self, Relay};
use crate::threads::{self, Threads};
use crate::{exported, http, nats, quic, readiness};

/// The sockets that a broker serves on.
#[derive(Debug)]
pub struct Listeners {
    /// For clients.
    pub quic: UdpSocket,
    /// For `/metrics`, `/live` and `/ready`.
    pub metrics: TcpListener,
    /// For the HTTP API, if there is to be one.
    pub http: Option<TcpListener>,
    /// For NATS clients, if there are to be any.
    pub nats: Option<TcpListener>,
}

/// Reads the certificates and keys that `config` names, as a start would.
pub fn check(config: &Config) -> Result<(), Error> {
    if config.tls_cert_file.is_some() || config.tls_client_ca_file.is_some() {
        access::tls(config)?;
    }
    ControlPlane::new(config, config.quic_bind.port(), config.nats_bind.map(|addr| addr.port()))?;
    relay::check(config)?;
    Keys::load(config).map(drop)
}

/// Runs a broker until `stop`, then delivers what it has admitted and returns. At each of the
/// `reloads` it reads its bootstrap key again.
pub async fn serve(
    config: Config,
    transport: Transport,
    listeners: Listeners,
    reloads: watch::Receiver<()>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    config.validate()?;
    let config = Arc::new(config);
    felix_fila_telemetry::install_metrics();
    let (tls, identity) = (access::tls(&config)?, access::identity(&config)?);
    let (quic_addr, metrics_addr) = (listeners.quic.local_addr()?, listeners.metrics.local_addr()?);
    let (metrics, api) = (adopt(listeners.metrics)?, listeners.http.map(adopt).transpose()?);
    let http_addr = api.as_ref().map(|listener| listener.local_addr()).transpose()?;
    let nats_addr = listeners.nats.as_ref().map(TcpListener::local_addr).transpose()?;
    let nats_listener = listeners.nats.map(adopt).transpose()?;

    let threads = Threads::start(&config, &transport)?;
    let plane = ControlPlane::new(&config, quic_addr.port(), nats_addr.map(|addr| addr.port()))?;
    let (keys, limit) = (Arc::new(Keys::load(&config)?), config.memory());
    let memory = Memory::new(limit.buffers());
    let (meters, shutdown) = (Arc::new(Meters::new(!config.disable_timings)), Shutdown::default());
    let cluster = Cluster::new(plane.as_ref().map(ControlPlane::membership), meters.clone());
    let handles = Handles {
        io: threads.io.clone(),
        core_shards: threads.core_shards.clone(),
        cluster: cluster.clone(),
        cluster_store: plane.as_ref().map(|plane| plane.store(shutdown.stopping.clone())),
        topic_log: plane.as_ref().map(|plane| plane.topic_log(&config)),
        meters: meters.clone(),
        shutdown: shutdown.clone(),
    };
    let Started { operations, rebalancer, sweeper } =
        felix_broker::start(config.broker(), handles)?;
    let syncer = plane.map(|plane| {
        let follower = plane.follower(&config, keys.ring.clone(), rebalancer);
        Syncer::new(plane, follower, operations.stats.clone(), meters.clone())
    });

    let (pending_peers, readiness) =
        (PendingPeers::new(HANDSHAKES, HELLO_TIMEOUT), Readiness::default());
    let refresh = {
        let (stats, meters) = (operations.stats.clone(), meters.clone());
        let (cluster, pending_peers) = (cluster.clone(), pending_peers.clone());
        move || exported::refresh(&stats, &meters, &cluster, &pending_peers)
    };
    let probes = felix_fila_telemetry::router_with(readiness.clone(), refresh.clone());
    let probes = readiness::with_cluster(probes, cluster.clone());

    let sessions = access::Sessions::new(keys.clone(), cluster.clone(), meters.clone());
    let relay = (http_addr.or(nats_addr))
        .map(|_| Relay::new(&config, quic_addr.port(), cluster.clone()).map(Arc::new))
        .transpose()?;
    let nats = nats_addr.zip(relay.clone()).map(|(addr, relay)| {
        let parts = nats::Parts {
            config: config.clone(),
            operations: operations.clone(),
            sessions: sessions.clone(),
            relay: config.is_clustered().then_some(relay),
            memory: memory.clone(),
            meters: meters.clone(),
            shutdown: shutdown.clone(),
        };
        nats::Server::new(parts, addr, &tls, threads.io.clone())
    });
    let nats = nats.transpose()?;
    let websockets = || nats.as_ref().map(nats::Server::websockets).unwrap_or_default();
    let site_of = |routes| http::site(&config, routes, &tls, memory.clone(), &probes);
    let site = http_addr.and(relay).map(|relay| {
        site_of(
            http::routes(&operations, sessions.clone(), relay, &shutdown, meters.clone())
                .merge(websockets()),
        )
    });
    let (site, nats_site) =
        (site.transpose()?, nats_addr.map(|_| site_of(websockets())).transpose()?);
    let export = Export::start(config.export(), refresh)?;
    operations.publish.trace_with(export.tracer());
    let endpoints = quic::Endpoints::bind(
        config.clone(),
        transport,
        &tls,
        &identity,
        listeners.quic,
        &threads.io,
    )?;
    let handshake =
        quic::Handshake::new(config.clone(), quic_addr, threads.io_count, sessions, meters.clone());
    let connections = quic::Connections {
        config: config.clone(),
        operations,
        cluster,
        meters,
        memory,
        shutdown: shutdown.clone(),
    };
    let listener = quic::Listener::new(endpoints, pending_peers, handshake, connections, limit);

    announce_exposure(&config, quic_addr);
    let stopped = CancellationToken::new();
    let main = async {
        readiness.set(true);
        felix_fila_telemetry::listening("metrics_bind", metrics_addr);
        http_addr.inspect(|&addr| felix_fila_telemetry::listening("http_bind", addr));
        nats_addr.inspect(|&addr| felix_fila_telemetry::listening("nats_bind", addr));
        felix_fila_telemetry::listening("quic_bind", quic_addr);
        let stop = async {
            stop.await;
            readiness.set(false);
            tracing::info!("shutting down");
            OptionFuture::from(nats.as_ref().map(|nats| nats.give_notice())).await;
        };
        let serving = async {
            match &syncer {
                Some(syncer) => syncer.run(stop).await,
                None => stop.await,
            }
        };
        tokio::select! {
            () = listener.accept(&threads.io) => {}
            () = threads::free_memory(&sweeper) => {}
            () = tls.watch() => {}
            () = keys.watch() => {}
            () = keys.watch_token_keys() => {}
            () = keys.reload(&config, reloads) => {}
            () = serving => {}
        }
        listener.drain().await;
        export.stop().await;
        stopped.cancel();
    };
    let api = async {
        if let Some((listener, site)) = api.zip(site) {
            felix_fila_http::serve(listener, site, shutdown.draining.cancelled()).await;
        }
    };
    let nats = async {
        if let Some(((nats, listener), site)) = nats.as_ref().zip(nats_listener).zip(nats_site) {
            nats.serve(listener, site).await;
        }
    };
    let probes = Site::from(probes).loopback_only(config.metrics_loopback_only());
    tokio::join!(main, api, nats, felix_fila_http::serve(metrics, probes, stopped.cancelled()));
    Ok(())
}

/// Logs which listeners serve only this machine, and warns if QUIC is open to anyone.
fn announce_exposure(config: &Config, quic_addr: SocketAddr) {
    let quic_rule = config.quic_loopback_only();
    quic_rule.iter().chain(&config.metrics_loopback_only()).for_each(LoopbackOnly::announce);
    let is_open = !config.has_auth() && quic_rule.is_none();
    if is_open && !quic_addr.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "auth is off, so anyone who can reach {quic_addr} may do everything; set auth_enabled, \
             or bind quic_bind to 127.0.0.1"
        );
    }
}

fn adopt(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

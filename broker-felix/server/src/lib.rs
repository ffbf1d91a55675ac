//! Felix: a broker that fans live events out over QUIC.
//!
//! [`serve`] runs a broker on sockets that the caller has bound. The streams, subscribers and
//! cache are in `felix-core`; this crate gives them a network, threads and a clock.

#![warn(missing_docs)]

mod access;
mod broker;
mod cache;
mod cluster;
pub mod config;
mod connection;
mod control;
mod door;
mod egress;
#[doc(hidden)]
pub mod event_json;
mod http;
mod ingress;
mod limits;
mod listener;
mod meters;
mod replies;
mod shelves;
mod store;

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use access::Keys;
pub use access::key_file;
use broker::Broker;
use cluster::Cluster;
pub use config::Config;
use felix_fila_auth::LoopbackOnly;
use felix_fila_http::Site;
pub use felix_fila_quic::Transport;
use felix_fila_telemetry::{Export, Readiness};
use felix_fila_tls::Identity;
use listener::Listener;
use tokio_util::sync::CancellationToken;

/// The sockets that a broker serves on.
#[derive(Debug)]
pub struct Listeners {
    /// For clients.
    pub quic: UdpSocket,
    /// For `/metrics`, `/live` and `/ready`.
    pub metrics: TcpListener,
    /// For the HTTP API, if there is to be one.
    pub http: Option<TcpListener>,
}

/// Why a broker could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] felix_fila_config::Error),
    /// The development certificate could not be made or read.
    #[error("{0}; state_dir or FELIX_STATE_DIR chooses another directory")]
    State(felix_fila_tls::Error),
    /// A certificate, its key or a CA cannot be used.
    #[error(transparent)]
    Tls(#[from] felix_fila_tls::Error),
    /// The bootstrap key cannot be used.
    #[error(transparent)]
    Secret(#[from] felix_fila_auth::Invalid),
    /// The key file cannot be used.
    #[error("auth_keys_file: {0}")]
    Keys(felix_fila_tls::Error),
    /// The broker cannot take part in a cluster as it is configured.
    #[error("{0}")]
    Cluster(String),
    /// Auth is on, and nobody could pass it.
    #[error(
        "auth_enabled is set, but there is no key to get in with; put one in auth_keys_file with \
         `felix auth create`, or set auth_bootstrap_apikey"
    )]
    NoWayIn,
    /// The runtime store could not be opened.
    #[error("{0} (state_dir or FELIX_STATE_DIR)")]
    Store(#[from] felix_fila_runtime_store::Error),
    /// A socket or a thread could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// The development identity of the broker that `config` describes, made if there is none yet.
pub fn identity(config: &Config) -> Result<Identity, Error> {
    let ip = Some(config.quic_bind.ip()).filter(|ip| !ip.is_unspecified());
    let given = config.advertise_addr.iter().chain(&config.external_addr);
    let mut names: Vec<_> = given.map(|addr| addr.host.clone()).collect();
    names.extend(ip.map(|ip| ip.to_string()).into_iter().chain([config::host_name()]));
    Identity::development(&config.state_path(), &names).map_err(Error::State)
}

/// Reads the certificates and keys that `config` names, as a start would.
pub fn check(config: &Config) -> Result<(), Error> {
    if config.tls_cert_file.is_some() || config.tls_client_ca_file.is_some() {
        access::tls(config, || identity(config))?;
    }
    Cluster::new(config, config.quic_bind.port())?;
    http::check(config)?;
    Keys::load(config).map(drop)
}

/// Runs a broker until `shutdown`, then delivers what it has admitted and returns.
pub async fn serve(
    config: Config,
    transport: Transport,
    listeners: Listeners,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    config.validate()?;
    felix_fila_telemetry::install_metrics();
    let tls = access::tls(&config, || identity(&config))?;
    let identity = identity(&config)?;
    let addresses = (listeners.quic.local_addr()?, listeners.metrics.local_addr()?);
    let broker = Arc::new(Broker::new(config, &transport, addresses.0)?);
    let listener =
        Listener::new(broker.clone(), &transport, &tls, identity.reset_key(), listeners.quic)?;
    let (metrics, http) = (adopt(listeners.metrics)?, listeners.http.map(adopt).transpose()?);
    let http_addr = http.as_ref().map(|listener| listener.local_addr()).transpose()?;

    let (readiness, stopped) = (Readiness::default(), CancellationToken::new());
    let scraped = broker.clone();
    let refresh = move || meters::export(&scraped);
    let routes = felix_fila_telemetry::router_with(readiness.clone(), refresh.clone());
    let site = http.as_ref().map(|_| http::site(&broker, &tls, &routes)).transpose()?;
    let export = Export::start(broker.config.export(), refresh)?;
    broker.tracer.get_or_init(|| export.tracer());
    let (quic_rule, metrics_rule) =
        (broker.config.quic_loopback_only(), broker.config.metrics_loopback_only());
    quic_rule.iter().chain(&metrics_rule).for_each(LoopbackOnly::announce);
    let is_open = !broker.config.has_auth() && quic_rule.is_none();
    if is_open && !addresses.0.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "auth is off, so anyone who can reach {} may do everything; set auth_enabled, or bind \
             quic_bind to 127.0.0.1",
            addresses.0
        );
    }
    let quic = async {
        readiness.set(broker.cluster.is_none());
        felix_fila_telemetry::listening("metrics_bind", addresses.1);
        http_addr.inspect(|&addr| felix_fila_telemetry::listening("http_bind", addr));
        felix_fila_telemetry::listening("quic_bind", addresses.0);
        let serving = async {
            let leaving = CancellationToken::new();
            let mut following = Box::pin(cluster::follow(&broker, &readiness, &leaving));
            tokio::select! {
                () = &mut following => {}
                () = shutdown => leaving.cancel(),
            }
            readiness.set(false);
            tracing::info!("shutting down");
            cluster::leave(&broker, following).await;
        };
        tokio::select! {
            () = listener.accept() => {}
            () = broker.tidy() => {}
            () = tls.watch() => {}
            () = broker.keys.watch() => {}
            () = serving => {}
        }
        listener.drain().await;
        export.stop().await;
        stopped.cancel();
    };
    let api = async {
        if let Some((listener, site)) = http.zip(site) {
            felix_fila_http::serve(listener, site, broker.draining.cancelled()).await;
        }
    };
    let probes = Site::from(routes).loopback_only(metrics_rule);
    tokio::join!(quic, api, felix_fila_http::serve(metrics, probes, stopped.cancelled()));
    Ok(())
}

fn adopt(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

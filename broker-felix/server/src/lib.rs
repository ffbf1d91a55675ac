//! Felix: a broker that fans live events out over QUIC.
//!
//! [`serve`] runs a broker on sockets that the caller has bound. The streams, subscribers and
//! cache are in `felix-core`; this crate gives them a network, threads and a clock.

#![warn(missing_docs)]

mod broker;
mod cache;
pub mod config;
mod connection;
mod control;
mod egress;
mod ingress;
mod limits;
mod listener;
mod meters;
mod replies;
mod store;

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use broker::Broker;
pub use config::Config;
use felix_fila_telemetry::Readiness;
use felix_fila_tls::Identity;
pub use felix_fila_tls::quic::Transport;
use listener::Listener;
use tokio_util::sync::CancellationToken;

/// The sockets that a broker serves on.
#[derive(Debug)]
pub struct Listeners {
    /// For clients.
    pub quic: UdpSocket,
    /// For `/metrics`, `/live` and `/ready`.
    pub metrics: TcpListener,
}

/// Why a broker could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] felix_fila_config::Error),
    /// The certificate could not be made or read.
    #[error("{0}; state_dir or FELIX_STATE_DIR chooses another directory")]
    Tls(#[from] felix_fila_tls::Error),
    /// The runtime store could not be opened.
    #[error("{0} (state_dir or FELIX_STATE_DIR)")]
    Store(#[from] felix_fila_runtime_store::Error),
    /// A socket or a thread could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// The development identity of the broker that `config` describes, made if there is none yet.
pub fn identity(config: &Config) -> Result<Identity, Error> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let ip = Some(config.quic_bind.ip()).filter(|ip| !ip.is_unspecified());
    let names: Vec<_> = ip.map(|ip| ip.to_string()).into_iter().chain([host]).collect();
    Ok(Identity::development(&config.state_path(), &names)?)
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
    let identity = identity(&config)?;
    let broker = Arc::new(Broker::new(config, &transport)?);
    let addresses = (listeners.quic.local_addr()?, listeners.metrics.local_addr()?);
    let listener = Listener::new(broker.clone(), &transport, &identity, listeners.quic)?;
    listeners.metrics.set_nonblocking(true)?;
    let http = tokio::net::TcpListener::from_std(listeners.metrics)?;

    let (readiness, stopped) = (Readiness::default(), CancellationToken::new());
    let scraped = broker.clone();
    let routes =
        felix_fila_telemetry::router_with(readiness.clone(), move || meters::export(&scraped));
    let quic = async {
        readiness.set(true);
        felix_fila_telemetry::listening("metrics_bind", addresses.1);
        felix_fila_telemetry::listening("quic_bind", addresses.0);
        tokio::select! {
            () = listener.accept() => {}
            () = broker.tidy() => {}
            () = shutdown => {}
        }
        readiness.set(false);
        tracing::info!("shutting down");
        listener.drain().await;
        stopped.cancel();
    };
    tokio::join!(quic, felix_fila_telemetry::serve(http, routes, stopped.cancelled()));
    Ok(())
}

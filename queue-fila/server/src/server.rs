//! Starting a node, accepting its clients, and stopping it in order.

use std::{net, sync::Arc, time::Duration};

use anyhow::Context;
use felix_fila_cli::{ServeArgs, abort_on_panic, bind_tcp, shutdown_signal};
use felix_fila_config::Env;
use felix_fila_telemetry::{Readiness, init_logs_as, listening, router_with};
use felix_fila_tls::ServerTls;
use futures_util::future::OptionFuture;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Config, access,
    config::PREFIX,
    housekeeping, limits,
    meters::Gauges,
    node::Node,
    session::{self, Door},
};

/// A node's sockets.
#[derive(Debug)]
pub struct Listeners {
    /// The binary protocol.
    pub clients: net::TcpListener,
    /// Metrics and health checks.
    pub http: Option<net::TcpListener>,
}

impl Listeners {
    /// Binds the addresses in `config`.
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        let clients = bind_tcp(config.server.listen_addr, PREFIX, "server.listen_addr")?;
        let http = config.http_addr().map(|addr| bind_tcp(addr, PREFIX, "http.listen_addr"));
        Ok(Self { clients, http: http.transpose()? })
    }
}

/// `fila serve`: loads the configuration, and runs a node until SIGTERM or SIGINT.
pub fn run(args: ServeArgs) -> anyhow::Result<()> {
    let loaded = Config::load(args.config.as_deref(), &Env::process())?;
    if args.check {
        access::keyring(&loaded.config)?;
        access::tls(&loaded.config)?;
    }
    if args.only_reports() {
        return Ok(args.report(&loaded)?);
    }
    abort_on_panic();
    init_logs_as(loaded.config.telemetry.log_format);
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    raise_file_limit();
    // openraft reserves large buffers for each group and hardly touches them. Huge pages would make
    // all of that resident. Where this fails, it only costs memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let listeners = Listeners::bind(&loaded.config)?;
    // One core is left to the log's writer. Handing a message between threads costs more than
    // handling it, so with two cores a single worker is the fastest.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(async {
        tokio::spawn(serve(loaded.config, listeners, shutdown_signal()?)).await?
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// Runs a node until `shutdown`, or until its storage fails. By the time it returns, the requests
/// that it took have been answered and the data directory is free.
pub async fn serve(
    config: Config,
    listeners: Listeners,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let tls = access::tls(&config)?;
    let gauges = Gauges::new();
    let export = gauges.export(&config)?;
    let clients = listen("server.listen_addr", listeners.clients)?;
    let exposed = !clients.local_addr()?.ip().is_loopback();
    let (readiness, stopped) = (Readiness::default(), CancellationToken::new());
    let http = listeners.http.map(|http| listen("http.listen_addr", http)).transpose()?;
    let http = http.map(|http| {
        let router = router_with(readiness.clone(), gauges.refresher());
        tokio::spawn(felix_fila_telemetry::serve(http, router, stopped.clone().cancelled_owned()))
    });

    let outcome = async {
        let node = Node::open(config, export.tracer()).await?;
        let door = access::review(&node.config, &node.keyring, exposed)
            .and_then(|()| Door::new(node.clone(), tls.as_ref()));
        let door = match door {
            Ok(door) => door,
            Err(error) => return node.close().await.and(Err(error)),
        };
        gauges.follow(&node);
        let housekeeping = tokio::spawn(housekeeping::run(node.clone()));
        let mut sessions = JoinSet::new();
        let announce = async {
            node.wait_for_queues().await;
            readiness.set(true);
            tracing::info!("ready");
            node.stopping.cancelled().await;
        };
        tokio::select! {
            () = shutdown => tracing::info!("stopping"),
            () = announce => {}
            () = accept(&door, &clients, &mut sessions) => {}
            Some(()) = OptionFuture::from(tls.as_ref().map(ServerTls::watch)) => {}
        }
        readiness.set(false);
        drop(clients);
        node.stopping.cancel();
        _ = tokio::time::timeout(limits::DRAIN, async {
            while sessions.join_next().await.is_some() {}
        })
        .await;
        sessions.shutdown().await;
        housekeeping.await?;
        // While the queues still have their series.
        export.stop().await;
        node.close().await
    }
    .await;

    stopped.cancel();
    if let Some(http) = http {
        http.await?;
    }
    outcome
}

fn listen(key: &str, listener: net::TcpListener) -> anyhow::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    listening(key, listener.local_addr()?);
    TcpListener::from_std(listener).with_context(|| format!("cannot listen on {key}"))
}

async fn accept(door: &Arc<Door>, listener: &TcpListener, sessions: &mut JoinSet<()>) {
    loop {
        tokio::select! {
            Some(_) = sessions.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => _ = sessions.spawn(session::serve(door.clone(), socket, peer)),
                // Usually the process is out of files, which only a closing connection mends.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

/// The usual soft limit of 1024 files is far below `server.max_connections`.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

//! Starting a node, accepting its clients, and stopping it in order.

use std::{fs, net, path::Path, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use felix_fila_auth::LoopbackOnly;
use felix_fila_cli::{ServeArgs, abort_on_panic, bind_tcp, shutdown_signal};
use felix_fila_config::Env;
use felix_fila_telemetry::{Readiness, init_logs_as, listening};
use felix_fila_tls::ServerTls;
use futures_util::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Config, access, archive, cluster,
    config::PREFIX,
    housekeeping::{self, Housekeeper},
    http::{self, Current},
    limits,
    mesh::{PULSE, Security},
    meters::Gauges,
    node::Node,
    session::{self, Addresses, Door},
};

/// A node's sockets.
#[derive(Debug)]
pub struct Listeners {
    /// The binary protocol.
    pub clients: net::TcpListener,
    /// Metrics, health checks and the HTTP APIs.
    pub http: Option<net::TcpListener>,
    /// Other nodes.
    pub cluster: Option<net::TcpListener>,
}

impl Listeners {
    /// Binds the addresses in `config`.
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        let clients = bind_tcp(config.server.listen_addr, PREFIX, "server.listen_addr")?;
        let http = config.http_addr().map(|addr| bind_tcp(addr, PREFIX, "http.listen_addr"));
        let cluster =
            config.cluster.listen_addr.map(|addr| bind_tcp(addr, PREFIX, "cluster.listen_addr"));
        Ok(Self { clients, http: http.transpose()?, cluster: cluster.transpose()? })
    }
}

/// `fila serve`: loads the configuration, and runs a node until SIGTERM or SIGINT.
pub fn run(args: ServeArgs) -> anyhow::Result<()> {
    let loaded = Config::load(args.config.as_deref(), &Env::process())?;
    if args.check {
        access::keyring(&loaded.config)?;
        access::sqs_master_key(&loaded.config)?;
        access::tls(&loaded.config)?;
        Security::load(&loaded.config.cluster)?;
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
    let peers = listeners.cluster.map(|peers| listen("cluster.listen_addr", peers)).transpose()?;
    let (readiness, stopped) = (Readiness::default(), CancellationToken::new());
    let http = listeners.http.map(|http| listen("http.listen_addr", http)).transpose()?;
    let rules = [config.clients_loopback_only(), config.http_loopback_only()];
    rules.iter().flatten().for_each(LoopbackOnly::announce);
    let current = Current::default();
    let site = http::site(&config, tls.clone(), &current, &readiness, &gauges)?;
    let http = http.map(|http| {
        tokio::spawn(felix_fila_http::serve(http, site, stopped.clone().cancelled_owned()))
    });

    log_data_dir(&config.storage.data_dir);
    let mut front =
        Front { clients: Some(clients), peers: peers.map(Arc::new), tls, readiness, current };
    let (mut shutdown, is_member) = (pin!(shutdown.fuse()), config.cluster.peers.0.len() > 1);
    let outcome = async {
        loop {
            let (housekeeper, chores) = Housekeeper::new();
            let ended = match Node::open(config.clone(), export.tracer(), housekeeper.clone()).await
            {
                Ok(node) => {
                    gauges.follow(&node);
                    let housekeeping = tokio::spawn(housekeeping::run(node.clone(), chores));
                    front.serve(&node, &mut shutdown).await?;
                    housekeeping.await?;
                    if shutdown.is_terminated() || !(is_member && node.is_damaged()) {
                        // While the queues still have their series.
                        export.stop().await;
                        return node.close().await;
                    }
                    node.close().await
                }
                Err(error) if is_member && housekeeper.blames_damage(&error) => Err(error),
                Err(error) => return Err(error),
            };
            let originals = archive::set_aside(&config.storage.data_dir)?;
            let damage = ended.err().map(|error| format!("{error:#}"));
            tracing::error!(
                damage,
                ?originals,
                "setting damaged data aside, to get it again from the other nodes"
            );
        }
    }
    .await;

    stopped.cancel();
    if let Some(http) = http {
        http.await?;
    }
    outcome
}

/// What outlasts a node that starts over with an empty directory.
struct Front {
    /// `None` once the server stops for good.
    clients: Option<TcpListener>,
    peers: Option<Arc<TcpListener>>,
    tls: Option<ServerTls>,
    readiness: Readiness,
    current: Current,
}

impl Front {
    /// Serves until `shutdown` or the node's failure, and then answers what it has taken.
    async fn serve(
        &mut self,
        node: &Arc<Node>,
        shutdown: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let clients = self.clients.as_ref().context("the server has stopped")?;
        let (door, mut sessions) = (Door::new(node.clone(), self.tls.as_ref())?, JoinSet::new());
        node.mesh().status.lock().addresses = Addresses::of(&node.config, clients.local_addr()?);
        let registry = tokio::spawn(node.clone().follow_registry());
        let cluster =
            AbortOnDropHandle::new(tokio::spawn(cluster::run(node.clone(), self.peers.clone())));
        let exposed = !clients.local_addr()?.ip().to_canonical().is_loopback()
            && node.config.clients_loopback_only().is_none();
        let accept = async {
            // A node that is alone is ready in a moment, so its first clients may as well wait.
            node.when_caught_up(|| {
                (!node.mesh().is_alone() || node.require_roster().is_ok()).then_some(())
            })
            .await;
            self.current.open(node.clone());
            accept(&door, clients, &mut sessions).await;
        };
        let step_down = async {
            tokio::select! {
                () = shutdown => tracing::info!("stopping"),
                () = report_readiness(node, &self.readiness, exposed) => {}
            }
            self.readiness.set(false);
            cluster::step_down(node).await;
        };
        tokio::select! {
            () = step_down => {}
            () = node.stopping.cancelled() => self.readiness.set(false),
            () = accept => {}
            Some(()) = OptionFuture::from(self.tls.as_ref().map(ServerTls::watch)) => {}
        }
        self.clients.take_if(|_| !node.is_damaged());
        node.stopping.cancel();
        let requests = self.current.close();
        _ = tokio::time::timeout(limits::DRAIN, async {
            requests.await;
            while sessions.join_next().await.is_some() {}
        })
        .await;
        sessions.shutdown().await;
        cluster.abort();
        _ = cluster.await;
        Ok(registry.await?)
    }
}

/// A node is ready once it has caught up, and for as long as it is in touch with a quorum. Returns
/// if the node turns out to have no way in.
async fn report_readiness(node: &Node, readiness: &Readiness, exposed: bool) {
    node.when_caught_up(|| node.has_started().then_some(())).await;
    if let Err(error) = access::review(&node.config, &node.keyring, exposed) {
        return drop(node.fail(error));
    }
    while !node.mesh().status.lock().ready {
        tokio::time::sleep(PULSE / 20).await;
    }
    for queue in node.queues() {
        // It answers once it has lined up its backlog, or at once if another node leads it.
        _ = queue.report(fila_core::Side::Main).await;
    }
    loop {
        match (readiness.get(), node.is_fresh()) {
            (false, true) => tracing::info!("ready"),
            (true, false) => tracing::warn!("not ready: the meta group is out of reach"),
            _ => {}
        }
        readiness.set(node.is_fresh());
        tokio::time::sleep(PULSE).await;
    }
}

/// A relative `data_dir` depends on where the server is started, and a start in the wrong place
/// looks like the loss of every queue.
fn log_data_dir(dir: &Path) {
    let path = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
    match fs::read_dir(dir).map(|mut entries| entries.next().is_some()) {
        Ok(true) => tracing::info!(?path, "found the data directory"),
        Ok(false) => tracing::info!(?path, "found the data directory, which is empty"),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            tracing::info!(?path, "creating a new data directory");
        }
        Err(error) => tracing::warn!(?path, %error, "cannot read the data directory"),
    }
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

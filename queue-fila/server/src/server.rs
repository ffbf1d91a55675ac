//! Starting a node, accepting its clients, and stopping it in order.

use std::{fs, net, path::Path, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use felix_fila_auth::LoopbackOnly;
use felix_fila_cli::{
    ServeArgs, abort_on_panic, bind_tcp, exit_soon, reload_signal, shutdown_signal,
};
use felix_fila_config::Env;
use felix_fila_host::{descriptors::Purpose, tcp};
use felix_fila_http::Memory;
use felix_fila_telemetry::{Readiness, Tracer, init_server_logs, listening};
use felix_fila_tls::ServerTls;
use fila_broker::{Clock, Environment, Node, archive, clock::system_time};
use fila_log::{Log, Options};
use fila_replication::{Executor, HEARTBEAT, Remedy, is_damage, transport::Addresses};
use futures_util::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinSet, spawn_blocking},
};
use tokio_util::sync::CancellationToken;

use crate::{
    access,
    binary::{self, Handshake},
    config::{Config, PREFIX},
    http::{self, Current},
    limits,
    peer_network::PeerNetwork,
    telemetry::Metrics,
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
        PeerNetwork::load(&loaded.config.cluster)?;
    }
    if args.only_reports() {
        return Ok(args.report(&loaded)?);
    }
    abort_on_panic();
    let _logs = init_server_logs(loaded.config.telemetry.log_format)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(mib = loaded.config.memory().0 >> 20, "the memory limit");
    felix_fila_host::prepare();
    felix_fila_host::allocator::watch(loaded.config.memory())?;
    let listeners = Listeners::bind(&loaded.config)?;
    // One core is left to the log's writer. Handing a message between threads costs more than
    // handling it, so with two cores a single worker is the fastest.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(async {
        tokio::spawn(serve(loaded.config, listeners, reload_signal()?, shutdown_signal()?)).await?
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    exit_soon(outcome)
}

/// Runs a node until `shutdown`, or until its storage fails. By the time it returns, the requests
/// that it took have been answered and the data directory is free. At each of the `reloads` it reads
/// its bootstrap key again.
pub async fn serve(
    config: Config,
    listeners: Listeners,
    reloads: watch::Receiver<()>,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let tls = access::tls(&config)?;
    let network = PeerNetwork::load(&config.cluster)?;
    let metrics = Metrics::install(&config);
    let export = metrics.export(&config)?;
    let clients = listen("server.listen_addr", listeners.clients)?;
    let peers = listeners.cluster.map(|peers| listen("cluster.listen_addr", peers)).transpose()?;
    let (readiness, stopped) = (Readiness::default(), CancellationToken::new());
    let http = listeners.http.map(|http| listen("http.listen_addr", http)).transpose()?;
    let rules = [config.clients_loopback_only(), config.http_loopback_only()];
    rules.iter().flatten().for_each(LoopbackOnly::announce);
    let current = Current::default();
    let memory = Memory::new(config.memory().buffers());
    let site = http::site(
        &config,
        clients.local_addr()?.port(),
        tls.clone(),
        memory.clone(),
        &current,
        &readiness,
        &metrics,
    )?;
    let http = http.map(|http| {
        tokio::spawn(felix_fila_http::serve(http, site, stopped.clone().cancelled_owned()))
    });

    log_data_dir(&config.storage.data_dir);
    let addresses = binary::addresses::of(&config, clients.local_addr()?);
    let (clients, config) = (Some(clients), &config);
    let mut front = Front {
        config,
        clients,
        peers,
        network,
        addresses,
        tls,
        readiness,
        current,
        memory,
        reloads,
    };
    let mut shutdown = pin!(shutdown.fuse());
    let outcome = async {
        loop {
            let (remedy, cause) = match front.start(export.tracer()).await {
                Ok(node) => {
                    metrics.follow(node.gauges());
                    let remedy = front.serve(&node, &mut shutdown).await?;
                    let Some(remedy) = remedy.filter(|_| !shutdown.is_terminated()) else {
                        // While the queues still have their series.
                        export.stop().await;
                        return node.close().await;
                    };
                    (remedy, node.close().await.err())
                }
                Err(error) if is_member(config) && is_damage(&error) => {
                    (Remedy::SetAside, Some(error))
                }
                Err(error) => return Err(error),
            };
            let cause = cause.map(|error| format!("{error:#}"));
            match remedy {
                Remedy::Reopen => tracing::warn!(cause, "opening the data directory again"),
                Remedy::SetAside => {
                    let originals = archive::set_aside(&config.storage.data_dir)?;
                    tracing::error!(
                        cause,
                        ?originals,
                        "setting damaged data aside, to get it again from the other nodes"
                    );
                }
            }
        }
    }
    .await;

    stopped.cancel();
    if let Some(http) = http {
        http.await?;
    }
    outcome
}

fn is_member(config: &Config) -> bool {
    config.cluster.peers.0.len() > 1
}

/// What outlasts a node that starts over.
struct Front<'a> {
    config: &'a Config,
    /// `None` once the server stops for good.
    clients: Option<TcpListener>,
    peers: Option<TcpListener>,
    network: Arc<PeerNetwork>,
    addresses: Addresses,
    tls: Option<ServerTls>,
    readiness: Readiness,
    current: Current,
    memory: Memory,
    reloads: watch::Receiver<()>,
}

impl Front<'_> {
    /// Opens the data directory, and starts a node on it.
    async fn start(&self, tracer: Tracer) -> anyhow::Result<Node> {
        let (config, dir) = (self.config, self.config.storage.data_dir.clone());
        let (keyring, sqs_master_key) = (access::keyring(config)?, access::sqs_master_key(config)?);
        let options = Options {
            segment_bytes: config.storage.segment_size.0 as u32,
            cache_bytes: config.storage.cache_size.as_usize(),
            on_sync: Some(fila_broker::metrics::on_sync()),
            has_peers: is_member(config),
            find_blobs: fila_broker::find_blobs,
            ..Options::default()
        };
        let open = move || {
            archive::check_settled(&dir)?;
            let log = Log::open(&dir, options)?;
            // Format 1 kept a copy of the registry here.
            _ = fs::remove_dir_all(dir.join("meta"));
            anyhow::Ok((log, archive::has_originals(&dir)))
        };
        let (log, was_set_aside) = spawn_blocking(open).await??;
        let environment = Environment {
            log,
            was_set_aside,
            executor: Executor::Threads,
            network: self.network.clone(),
            clock: Clock::new(system_time),
            answers: self.memory.answers.clone(),
            tracer,
            keyring,
            sqs_master_key,
        };
        Node::start(config.broker(self.addresses.clone()), environment).await
    }

    /// Serves until `shutdown` or the node's failure, and then answers what it has taken. Says how
    /// it is to start over, if it can.
    async fn serve(
        &mut self,
        node: &Node,
        shutdown: impl Future<Output = ()>,
    ) -> anyhow::Result<Option<Remedy>> {
        let Self { config, clients, peers, network, addresses, tls, readiness, current, .. } = self;
        let (requests, reloads) = (self.memory.requests.clone(), self.reloads.clone());
        let (operations, stopping) = (node.operations(), node.operations().shutdown());
        let handshake =
            Handshake::new(operations.clone(), config, tls.as_ref(), addresses.clone(), requests)?;
        let listener = clients.take().context("the server has stopped")?;
        let exposed = !listener.local_addr()?.ip().to_canonical().is_loopback()
            && config.clients_loopback_only().is_none();
        let (mut sessions, mut links) = (JoinSet::new(), JoinSet::new());
        let serve_clients = async {
            let accept = async {
                node.wait_open().await;
                current.open(operations.clone());
                let serve = |socket, peer| binary::serve(handshake.clone(), socket, peer);
                accept(&listener, Purpose::Stranger, &mut sessions, serve).await;
            };
            let step_down = async {
                tokio::select! {
                    () = shutdown => tracing::info!("stopping"),
                    () = report_readiness(node, config, readiness, exposed) => {}
                }
                readiness.set(false);
                node.step_down().await;
            };
            tokio::select! {
                () = step_down => {}
                () = stopping.cancelled() => readiness.set(false),
                () = accept => {}
                () = access::reload(config, operations.keyring(), reloads) => {}
                Some(()) = OptionFuture::from(tls.as_ref().map(ServerTls::watch)) => {}
            }
            *clients = Some(listener).filter(|_| stopping.remedy().is_some() && is_member(config));
            stopping.cancel();
            let requests = current.close();
            let answered = async {
                requests.await;
                while sessions.join_next().await.is_some() {}
            };
            _ = tokio::time::timeout(limits::DRAIN, answered).await;
            sessions.shutdown().await;
        };
        // Other nodes are served for as long as clients are, since their answers may need a quorum.
        let serve = |socket, from| network.serve(node.listener(), socket, from);
        let serve_peers =
            peers.as_ref().map(|peers| accept(peers, Purpose::Peer, &mut links, serve));
        tokio::select! {
            () = serve_clients => {}
            Some(()) = OptionFuture::from(serve_peers) => {}
            () = network.watch() => {}
        }
        links.shutdown().await;
        Ok(clients.as_ref().and(stopping.remedy()))
    }
}

/// A node is ready once it has caught up, and for as long as nothing keeps it from serving. Returns
/// if the node turns out to have no way in.
async fn report_readiness(node: &Node, config: &Config, readiness: &Readiness, exposed: bool) {
    node.wait_started().await;
    if let Err(error) = access::review(config, node.operations().keyring(), exposed) {
        return drop(node.operations().shutdown().fail(error));
    }
    node.wait_ready().await;
    loop {
        let trouble = node.trouble();
        match (readiness.get(), trouble) {
            (false, None) => tracing::info!("ready"),
            (true, Some(trouble)) => tracing::warn!("not ready: {trouble}"),
            _ => {}
        }
        readiness.set(trouble.is_none());
        tokio::time::sleep(HEARTBEAT).await;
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

/// Spawns what `serve` makes of each connection. Never returns.
async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: &TcpListener,
    purpose: Purpose,
    connections: &mut JoinSet<()>,
    serve: impl Fn(TcpStream, net::SocketAddr) -> F,
) {
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (socket, peer) = tcp::accept(listener, purpose) => drop(connections.spawn(serve(socket, peer))),
        }
    }
}

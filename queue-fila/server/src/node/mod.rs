//! A running node: its log, its meta group, and the queues that the registry gives it.

mod agreement;
mod identity;
mod queues;

use std::{
    io,
    sync::{Arc, atomic::AtomicU64},
};

use anyhow::{Context, ensure};
use felix_fila_admission::Budget;
use felix_fila_auth::{Keyring, MasterKey};
use felix_fila_runtime_store::RuntimeStore;
use felix_fila_telemetry::Tracer;
use felix_fila_wire::fila::{Code, Fault};
use fila_log::{Log, Options, RecoveredGroup};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use self::{agreement::Agreement, queues::Catalogue};
pub(crate) use self::{
    identity::IDENTITY,
    queues::{no_such_queue, split_name},
};
use crate::{
    Config,
    control_plane::ControlPlane,
    gateway::Lines,
    housekeeping::Housekeeper,
    mesh::{Mesh, Security},
    meta::{self, Registry},
    meters::{self, ThrottleMeters},
    raft::{Group, Host, Machine, Replica, Shared},
    tokens::Tokens,
};

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) log: Log,
    pub(crate) meta: Group<Registry>,
    pub(crate) runtime_store: RuntimeStore,
    pub(crate) keyring: Keyring,
    pub(crate) sqs_master_key: Option<MasterKey>,
    pub(crate) lines: Lines,
    pub(crate) tokens: Tokens,
    pub(crate) control_plane: ControlPlane,
    pub(crate) throttle_meters: ThrottleMeters,
    pub(crate) tracer: Tracer,
    /// Enqueues that have been read and are not on disk.
    pub(crate) budget: Budget,
    /// The part of it that may wait for hooks, so that a slow script cannot take it all.
    pub(crate) hook_room: Budget,
    /// The part of it that large frames may take while they arrive, for the same reason.
    pub(crate) frame_room: Budget,
    /// The length of all queues' bodies.
    pub(crate) live_bytes: Arc<AtomicU64>,
    /// The node takes no new work.
    pub(crate) stopping: CancellationToken,
    host: Host,
    catalogue: Catalogue,
    agreement: Agreement,
    failure: Mutex<Option<anyhow::Error>>,
}

/// What the log held at start, of the groups that are not running yet.
type Recovered = HashMap<u64, RecoveredGroup>;

impl Node {
    /// Opens the data directory and starts the meta group. The queues start in
    /// [`follow_registry`](Self::follow_registry).
    pub(crate) async fn open(
        config: Config,
        tracer: Tracer,
        housekeeper: Housekeeper,
    ) -> anyhow::Result<Arc<Self>> {
        let (keyring, security) =
            (crate::access::keyring(&config)?, Security::load(&config.cluster)?);
        let sqs_master_key = crate::access::sqs_master_key(&config)?;
        let dir = config.storage.data_dir.clone();
        let (segment_bytes, cache_bytes) =
            (config.storage.segment_size.0 as u32, config.storage.cache_size.as_usize());
        let (log, registry, recovered) = spawn_blocking(move || {
            crate::archive::check_settled(&dir)?;
            let options = Options { segment_bytes, cache_bytes, on_sync: Some(meters::on_sync()) };
            let (log, recovery) = Log::open(&dir, options)?;
            let mut groups: Recovered =
                recovery.groups.into_iter().map(|group| (group.id, group)).collect();
            groups.remove(&IDENTITY);
            let registry =
                Registry::create(&dir.join("meta")).context("cannot make the meta database")?;
            anyhow::Ok((log, recover(registry, groups.remove(&meta::GROUP))?, groups))
        })
        .await??;

        let mesh = Mesh::new(log.incarnation(), config.cluster.node_id, security);
        identity::recall(&log, &mesh, &config);
        let host = Host { log: log.clone(), mesh, housekeeper };
        let meta = Group::start(meta::GROUP, &host, registry).await?;
        let max_inflight = config.server.max_inflight.as_usize();
        let budget = |part: usize| Budget::new("server.max_inflight", max_inflight / part);
        let node = Arc::new(Self {
            runtime_store: meta.read(|registry| registry.config().clone()),
            throttle_meters: ThrottleMeters::default(),
            tokens: Tokens::default(),
            control_plane: ControlPlane::default(),
            budget: budget(1),
            hook_room: budget(2),
            frame_room: budget(4),
            live_bytes: Arc::default(),
            stopping: CancellationToken::new(),
            catalogue: Catalogue::new(recovered),
            agreement: Agreement::default(),
            failure: Mutex::default(),
            keyring,
            sqs_master_key,
            lines: Lines::new(budget(2)),
            tracer,
            config,
            log,
            host,
            meta,
        });
        node.follow_roster();
        if let Err(error) = node.check_listener() {
            node.fail(error);
            node.close().await?;
        }
        Ok(node)
    }

    pub(crate) fn mesh(&self) -> &Arc<Mesh> {
        &self.host.mesh
    }

    /// Stops the node because it cannot go on safely, and gives the fault to answer with.
    pub(crate) fn fail(&self, error: impl Into<anyhow::Error>) -> Fault {
        let error = self.log.failure().map_or_else(|| error.into(), anyhow::Error::from);
        let fault = Fault::unknown(Code::STORAGE, format!("the server is stopping: {error:#}"));
        self.failure.lock().get_or_insert(error);
        self.stopping.cancel();
        fault
    }

    /// Whether it is stopping because its log is damaged.
    pub(crate) fn is_damaged(&self) -> bool {
        self.failure.lock().as_ref().is_some_and(|error| self.host.housekeeper.blames_damage(error))
    }

    /// Stops every group and closes the log. Gives the error that stopped the node, if one did.
    pub(crate) async fn close(&self) -> anyhow::Result<()> {
        self.stopping.cancel();
        self.lines.close().await;
        self.stop_queues().await;
        self.meta.stop().await;
        self.mesh().close().await;
        let log = self.log.clone();
        let closed = spawn_blocking(move || log.close()).await?;
        self.failure.lock().take().map_or_else(|| Ok(closed?), Err)
    }

    fn check_listener(&self) -> anyhow::Result<()> {
        ensure!(
            self.config.cluster.listen_addr.is_some() || self.meta.outlook().members().count() <= 1,
            "{} belongs to a member of a cluster; set cluster.listen_addr and cluster.peers, or \
             if the others are gone for good run `fila cluster recover`",
            self.config.storage.data_dir.display()
        );
        Ok(())
    }
}

/// Brings a new machine to its checkpoint, if it has one.
fn recover<M: Machine>(machine: M, recovered: Option<RecoveredGroup>) -> io::Result<Shared<M>> {
    let mut replica = Replica::new(machine);
    if let Some(RecoveredGroup { applied, state: Some(mut state), .. }) = recovered {
        replica.load(applied, &mut state)?;
    }
    Ok(Arc::new(Mutex::new(replica)))
}

pub(crate) fn stopping() -> Fault {
    Fault::refused(Code::UNAVAILABLE, "the server is stopping")
}

//! Putting a node together, and stopping it in order. Nothing else holds all of its parts.

use std::sync::Arc;

use anyhow::anyhow;
use felix_fila_admission::Buffers;
use felix_fila_auth::{Keyring, MasterKey};
use felix_fila_telemetry::Tracer;
use fila_log::{Log, Recovery};
use fila_replication::{
    Captured, Executor, Groups, HEARTBEAT, Identity, Listener, META_GROUP, Mesh, Network, Remedy,
    Storage, heal, supervise,
    transport::{Damage, Status},
    write_checkpoints,
};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    admin::Admin,
    backup::Backups,
    budgets::Budgets,
    bugs::{self, Bug},
    catalog::Catalog,
    clock::{Clock, keep_time},
    control_plane::ControlPlane,
    definitions::Definitions,
    driver::Drivers,
    gauges::Gauges,
    membership::Controller,
    meta::Meta,
    operations::Operations,
    peers::Peers,
    planner::RegistryPlanner,
    reconciler::Reconciler,
    registry::Registry,
    routing::{Pool, Routing},
    settings::Settings,
};

/// All that a node is given of the world. It also reads tokio's clock and `fastrand`.
pub struct Environment {
    /// The open log, and what it held.
    pub log: (Log, Recovery),
    /// Whether its directory is empty because damaged data was set aside.
    pub was_set_aside: bool,
    pub executor: Executor,
    pub network: Arc<dyn Network>,
    pub clock: Clock,
    /// The memory for answers that clients have not yet taken, which its front ends share.
    pub answers: Buffers,
    pub tracer: Tracer,
    /// The node puts the registry's keys in force in it.
    pub keyring: Keyring,
    pub sqs_master_key: Option<MasterKey>,
}

/// A running node. It must be [closed](Self::close).
pub struct Node {
    operations: Operations,
    listener: Arc<Listener<Peers>>,
    gauges: Arc<Gauges>,
    reconciler: Arc<Reconciler>,
    /// The tasks that end by themselves when the node stops.
    tasks: JoinSet<()>,
    /// The task that keeps it in its cluster, which must go on while its last clients are answered.
    cluster: AbortOnDropHandle<()>,
}

impl Node {
    /// Starts the meta group, and the tasks that start the queues once it has caught up.
    pub async fn start(settings: Settings, environment: Environment) -> anyhow::Result<Self> {
        let Environment { log: (log, recovery), clock, tracer, keyring, .. } = environment;
        let end = if bugs::is_planted(Bug::WipedNodeVotes) { u64::MAX } else { recovery.end };
        let status =
            Status::new(log.incarnation(), end, settings.level, settings.addresses.clone());
        let mesh = Mesh::new(settings.node_id, status, environment.network);
        let storage = Storage::new(log, environment.executor);
        let identity = Identity::recover(storage.clone(), mesh.clone(), environment.was_set_aside);
        let groups =
            Groups::new(storage.clone(), mesh.clone(), recovery, settings.peers.is_empty());
        let group = groups.start(META_GROUP, Registry::default()).await;
        let group = group.map_err(|error| storage.shutdown.take_failure().unwrap_or(error))?;
        if settings.peers.is_empty() && group.status().members().count() > 1 {
            storage.shutdown.fail(anyhow!(
                "the data directory belongs to a member of a cluster; set cluster.listen_addr and \
                 cluster.peers, or if the others are gone for good run `fila cluster recover`"
            ));
        }

        let meta = Meta::new(group, mesh.clone(), storage.shutdown.clone(), clock, &keyring);
        let catalog = Catalog::new(meta.clone());
        let definitions = Definitions { meta: meta.clone(), settings: Arc::new(settings) };
        let budgets = Budgets::new(&definitions.settings, environment.answers);
        let pool = Pool::new(Routing {
            catalog: catalog.clone(),
            definitions: definitions.clone(),
            budgets: budgets.clone(),
            storage: storage.clone(),
            tracer,
        });
        let admin = Arc::new(Admin {
            definitions: definitions.clone(),
            catalog: catalog.clone(),
            storage: storage.clone(),
            budgets: budgets.clone(),
            control_plane: ControlPlane::new(meta.clone()),
            sqs_master_key: environment.sqs_master_key,
            pool: pool.clone(),
        });
        let backups =
            Backups { meta: meta.clone(), catalog: catalog.clone(), storage: storage.clone() };
        let gauges =
            Arc::new(Gauges::new(meta.clone(), catalog.clone(), storage.log.clone(), budgets));
        let drivers = Drivers::new(pool.clone(), gauges.throttles.clone());
        let reconciler =
            Arc::new(Reconciler { drivers, groups: groups.clone(), keyring: keyring.clone() });
        let operations = Operations { meta, pool, admin, backups: Arc::new(backups), keyring };

        reconciler.follow_members();
        let mut tasks = JoinSet::new();
        tasks.spawn(write_checkpoints(storage, groups.clone()));
        tasks.spawn(reconciler.clone().run());
        let controller = Controller { definitions, catalog, identity: identity.clone() };
        let cluster =
            tokio::spawn(stay_in_cluster(controller, operations.admin.clone(), groups.clone()));
        let listener = Arc::new(Listener::new(mesh, groups, identity, Peers(operations.clone())));
        let cluster = AbortOnDropHandle::new(cluster);
        Ok(Self { operations, listener, gauges, reconciler, tasks, cluster })
    }

    pub fn operations(&self) -> &Operations {
        &self.operations
    }

    /// Takes the connections of other nodes.
    pub fn listener(&self) -> &Arc<Listener<Peers>> {
        &self.listener
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// Waits until clients may be let in. A node that is alone is ready in a moment, so its first
    /// clients may as well wait for that.
    pub async fn wait_open(&self) {
        let meta = &self.operations.meta;
        let is_open = || !meta.mesh.is_alone() || meta.require_members().is_ok();
        meta.wait_until(is_open).await;
    }

    /// Waits until it has acted on the registry once, and so knows the keys.
    pub async fn wait_started(&self) {
        self.operations.meta.wait_until(|| self.operations.meta.has_started()).await;
    }

    /// Waits until it has caught up with all its groups, and can deliver from those that it leads.
    pub async fn wait_ready(&self) {
        while !self.operations.meta.mesh.status.lock().ready {
            sleep(HEARTBEAT / 20).await;
        }
        for part in self.operations.admin.catalog.parts() {
            // A queue answers once it has lined up its backlog.
            _ = part.wait_led().await;
        }
    }

    /// Why clients should for now go to another node, although this one has caught up.
    pub fn trouble(&self) -> Option<&'static str> {
        let Admin { definitions, catalog, storage, .. } = &*self.operations.admin;
        let has_cut_link = definitions.meta.mesh.status.lock().has_cut_link;
        if storage.log.is_hung() {
            Some("its disk hangs")
        } else if !definitions.meta.is_fresh() {
            Some("the meta group is out of reach")
        } else {
            (has_cut_link && catalog.leaderless() > 0).then_some("a queue's leader is out of reach")
        }
    }

    /// What it has found damaged since it started.
    pub fn damage(&self) -> Damage {
        self.operations.meta.mesh.status.lock().damage.clone()
    }

    /// The level of features that its cluster has committed.
    pub fn level(&self) -> u32 {
        self.operations.meta.read(Registry::level)
    }

    /// The bytes of enqueues that are not yet on disk.
    pub fn inflight_bytes(&self) -> usize {
        self.operations.pool.routing.budgets.enqueues.in_use()
    }

    /// The state of each group that it keeps, for comparing with other nodes'.
    pub fn capture(&self) -> Vec<(u64, Captured)> {
        let queues = self.operations.admin.catalog.parts();
        let queues = queues.iter().map(|part| (part.group().id, part.group().capture()));
        queues.chain([(META_GROUP, self.operations.meta.group.capture())]).collect()
    }

    /// Has other nodes take over the groups that this one leads, as far as they can.
    pub async fn step_down(&self) {
        fila_replication::step_down(&self.operations.meta.mesh, &self.reconciler.groups).await;
    }

    /// Stops every task and group, and closes the log. Gives the error that stopped the node, if
    /// one did.
    pub async fn close(self) -> anyhow::Result<()> {
        let Self { operations: Operations { meta, pool, .. }, reconciler, tasks, cluster, .. } =
            self;
        let Storage { log, executor, shutdown, .. } = pool.routing.storage.clone();
        shutdown.cancel();
        cluster.abort();
        _ = cluster.await;
        tasks.join_all().await;
        pool.close().await;
        reconciler.stop().await;
        meta.mesh.close().await;
        let closed = executor.spawn(move || log.close()).await?;
        shutdown.take_failure().map_or_else(|| Ok(closed?), Err)
    }
}

/// Never returns. A node without peers runs all of it too, and has little to do.
async fn stay_in_cluster(controller: Controller, admin: Arc<Admin>, groups: Arc<Groups>) {
    let Controller { definitions: Definitions { meta, settings }, catalog, .. } = &controller;
    let planner = RegistryPlanner {
        meta: meta.clone(),
        catalog: catalog.clone(),
        replicas: settings.replicas,
    };
    let removal = async {
        meta.mesh.removed.cancelled().await;
        meta.shutdown.fail(anyhow!(
            "this node was removed from its cluster; to bring it back, empty its data directory \
             and run `fila cluster add`"
        ));
    };
    let outdated = async {
        meta.mesh.outdated.cancelled().await;
        meta.shutdown.fail(Remedy::SetAside);
    };
    tokio::join!(
        removal,
        outdated,
        keep_time(&meta.clock, &meta.mesh),
        supervise(&meta.mesh, &admin.storage, Arc::new(planner)),
        heal(&groups),
        admin.budgets.index.share(&meta.mesh),
        meta.grantor.follow_clock(),
        controller.run(),
        admin.control_plane.expire(),
        meta.stay_fresh(),
        meta.grantor.sweep(),
    );
}

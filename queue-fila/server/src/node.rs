//! A running node: its log, its meta group, and the queues that the registry names.

use std::{
    io,
    sync::{Arc, atomic::AtomicU64},
};

use anyhow::Context;
use felix_fila_admission::Budget;
use felix_fila_auth::Keyring;
use felix_fila_runtime_store::RuntimeStore;
use felix_fila_telemetry::Tracer;
use felix_fila_wire::fila::{Code, Fault, limits};
use fila_core::Side;
use fila_log::{Log, Options, RecoveredGroup};
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    meta::{self, Change, Registry},
    meters::{self, ThrottleMeters},
    queue::{Profile, Queue, QueueMachine},
    raft::{Captured, Group, Machine, Replica, Shared},
    tokens::Tokens,
};

/// How many queues start or stop at a time, so that they share their syncs.
const AT_ONCE: usize = 256;

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) log: Log,
    pub(crate) meta: Group<Registry>,
    pub(crate) runtime_store: RuntimeStore,
    pub(crate) keyring: Keyring,
    pub(crate) tokens: Tokens,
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
    queues: RwLock<HashMap<String, Arc<Queue>>>,
    /// Held from deciding a change to the registry until the node has caught up with it.
    changing: tokio::sync::Mutex<()>,
    failure: Mutex<Option<anyhow::Error>>,
}

impl Node {
    /// Opens the data directory and starts every group in it.
    pub(crate) async fn open(config: Config, tracer: Tracer) -> anyhow::Result<Arc<Self>> {
        let keyring = crate::access::keyring(&config)?;
        let dir = config.storage.data_dir.clone();
        let (segment_bytes, cache_bytes) =
            (config.storage.segment_size.0 as u32, config.storage.cache_size.as_usize());
        let (log, registry, mut recovered) = spawn_blocking(move || {
            crate::archive::check_settled(&dir)?;
            let (log, recovery) = Log::open(
                &dir,
                Options { segment_bytes, cache_bytes, on_sync: Some(meters::on_sync()) },
            )?;
            let mut groups: HashMap<u64, RecoveredGroup> =
                recovery.groups.into_iter().map(|group| (group.id, group)).collect();
            let registry =
                Registry::create(&dir.join("meta")).context("cannot make the meta database")?;
            anyhow::Ok((log, recover(registry, groups.remove(&meta::GROUP))?, groups))
        })
        .await??;

        let meta = Group::start(log.group(meta::GROUP), registry).await?;
        let term = meta.lead().await.context("cannot replay the meta group")?;
        let max_inflight = config.server.max_inflight.as_usize();
        let budget = |part: usize| Budget::new("server.max_inflight", max_inflight / part);
        let node = Arc::new(Self {
            runtime_store: meta.read(|registry| registry.config().clone()),
            throttle_meters: ThrottleMeters::default(),
            keyring,
            tracer,
            tokens: meta.read(|registry| Tokens::inherit(term, registry)),
            budget: budget(1),
            hook_room: budget(2),
            frame_room: budget(4),
            live_bytes: Arc::default(),
            stopping: CancellationToken::new(),
            queues: RwLock::default(),
            changing: tokio::sync::Mutex::default(),
            failure: Mutex::default(),
            config,
            log,
            meta,
        });
        if let Err(error) = node.catch_up(&mut recovered).await {
            node.fail(error);
            node.close().await?;
        }
        // What is left belongs to queues that were deleted just before the node stopped.
        recovered.into_keys().for_each(|group| node.log.remove_group(group));
        Ok(node)
    }

    /// The queue that `name` names, and which side of it.
    pub(crate) fn queue(&self, name: &str) -> Result<(Arc<Queue>, Side), Fault> {
        let (base, side) = split_name(name)?;
        self.queues
            .read()
            .get(base)
            .map(|queue| (queue.clone(), side))
            .ok_or_else(|| no_such_queue(base))
    }

    /// Whether the queue with this number still exists.
    pub(crate) fn has_queue(&self, number: u64) -> bool {
        self.queues.read().values().any(|queue| queue.number == number)
    }

    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        self.queues.read().values().cloned().collect()
    }

    /// Waits until every queue has lined up its backlog.
    pub(crate) async fn wait_for_queues(&self) {
        for queue in self.queues() {
            // A queue that was deleted meanwhile has nothing to wait for.
            _ = queue.report(Side::Main).await;
        }
    }

    /// Commits the change, if any, that `decide` makes of the registry, and catches up with it.
    /// Changes are decided one at a time, each seeing all before it. Cancel-safe: once begun, it
    /// runs to its end.
    pub(crate) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&Registry) -> Result<(Option<Change>, T), Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let node = self.clone();
        let change = tokio::spawn(async move {
            let _one_at_a_time = node.changing.lock().await;
            if node.stopping.is_cancelled() {
                return Err(stopping());
            }
            let (change, result) = node.meta.read(decide)?;
            if let Some(change) = change {
                let done = async {
                    node.meta.commit(&change).await?;
                    node.catch_up(&mut HashMap::default()).await
                };
                done.await.map_err(|error| node.fail(error))?;
            }
            Ok(result)
        });
        change
            .await
            .unwrap_or_else(|error| Err(Fault::unknown(Code::UNAVAILABLE, error.to_string())))
    }

    /// The meta group and then every queue that it names, each as of one moment.
    pub(crate) async fn capture(&self) -> Vec<(u64, Captured)> {
        let _no_change = self.changing.lock().await;
        let capture = |queue: Arc<Queue>| (queue.number, queue.group.replica().lock().capture());
        let meta = (meta::GROUP, self.meta.replica().lock().capture());
        [meta].into_iter().chain(self.queues().into_iter().map(capture)).collect()
    }

    /// Stops the node because its storage cannot be trusted, and gives the fault to answer with.
    pub(crate) fn fail(&self, error: impl Into<anyhow::Error>) -> Fault {
        let error = self.log.failure().map_or_else(|| error.into(), anyhow::Error::from);
        let fault = Fault::unknown(Code::STORAGE, format!("the server is stopping: {error:#}"));
        self.failure.lock().get_or_insert(error);
        self.stopping.cancel();
        fault
    }

    /// Stops every group and closes the log. Gives the error that stopped the node, if one did.
    pub(crate) async fn close(&self) -> anyhow::Result<()> {
        self.stopping.cancel();
        let _no_more_changes = self.changing.lock().await;
        let queues = std::mem::take(&mut *self.queues.write());
        stream::iter(queues.into_values())
            .for_each_concurrent(AT_ONCE, |queue| async move { queue.stop().await })
            .await;
        self.meta.stop().await;
        let log = self.log.clone();
        let closed = spawn_blocking(move || log.close()).await?;
        self.failure.lock().take().map_or(Ok(closed?), Err)
    }

    /// Starts, redefines and stops queues as the registry has changed.
    async fn catch_up(
        self: &Arc<Self>,
        recovered: &mut HashMap<u64, RecoveredGroup>,
    ) -> anyhow::Result<()> {
        let mut news = self.meta.replica().lock().machine.take_news();
        let profiles = self.meta.read(|registry| {
            if news.keys {
                self.keyring.replace(registry.keys().values().cloned());
            }
            self.tokens.follow(registry, &news.throttles);
            let throttles = news.throttles.iter().filter_map(|name| registry.throttles().get(name));
            news.queues.extend(throttles.flat_map(|named| named.queues().cloned()));
            let profile = |name: String| {
                let definition = registry.queue(&name)?;
                Ok((name, definition.map(|one| Profile::new(one, registry, &self.config))))
            };
            news.queues.into_iter().map(profile).collect::<io::Result<Vec<_>>>()
        })?;

        let mut new = Vec::new();
        for (name, profile) in profiles {
            let running = self.queues.read().get(&name).cloned();
            match (running, profile) {
                (Some(queue), Some(profile)) if queue.number == profile.definition.number => {
                    queue.redefine(profile)
                }
                (running, profile) => {
                    if let Some(queue) = running {
                        self.queues.write().remove(&name);
                        queue.stop().await;
                        self.log.remove_group(queue.number);
                    }
                    new.extend(profile.map(|one| (recovered.remove(&one.definition.number), one)));
                }
            }
        }
        let start = |(recovered, profile)| self.clone().start_queue(recovered, profile);
        stream::iter(new).map(Ok).try_for_each_concurrent(AT_ONCE, start).await
    }

    async fn start_queue(
        self: Arc<Self>,
        recovered: Option<RecoveredGroup>,
        profile: Profile,
    ) -> anyhow::Result<()> {
        let (name, machine) =
            (profile.definition.name.clone(), QueueMachine::new(self.live_bytes.clone()));
        let start = async {
            let replica = spawn_blocking(move || recover(machine, recovered)).await??;
            Group::start(self.log.group(profile.definition.number), replica).await
        };
        let group = start.await.with_context(|| format!("cannot start queue {name}"))?;
        let queue = Queue::start(self.clone(), group, profile);
        self.queues.write().insert(name, queue);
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

/// The queue and the side that `name` names.
pub(crate) fn split_name(name: &str) -> Result<(&str, Side), Fault> {
    limits::check_queue(name).map_err(Fault::invalid)?;
    Ok(name.strip_suffix(limits::DLQ_SUFFIX).map_or((name, Side::Main), |base| (base, Side::Dead)))
}

pub(crate) fn no_such_queue(name: &str) -> Fault {
    let message =
        format!("queue \"{name}\" does not exist; create it with `fila queue create {name}`");
    Fault::refused(Code::NOT_FOUND, message)
}

pub(crate) fn stopping() -> Fault {
    Fault::refused(Code::UNAVAILABLE, "the server is stopping")
}

//! A running group: starting it, proposing to it and confirming its lead.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use felix_fila_wire::fila::{Code, WireError};
use futures_util::future::{Either, OptionFuture};
use openraft::{
    Config, Instant, ServerState, SnapshotPolicy,
    async_runtime::WatchReceiver,
    impls::{ProgressResponder, leader_id_adv::LeaderId},
    raft::linearizable_read::LinearizerOption,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    log_store::LogStore,
    network::Network,
    replica::{self, Captured, LeaderGuard, Replica, Shared},
    solo::Solo,
    state_machine::StateMachine,
    types::{Proposal, Types},
};
use crate::{machine::Machine, storage::Storage, transport::Mesh};

/// How long openraft waits for a vote, and after it last heard from a quorum lets a leader take
/// writes. It is only a last resort: the supervisor's timeouts follow what it measures.
const LEASE: Duration = Duration::from_secs(30);
/// How long it waits for the answer to a heartbeat, which may come behind a sync.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);

/// A running group, and the state that it has applied.
pub struct Group<M> {
    consensus: Arc<Consensus>,
    replica: Shared<M>,
}

/// A running group, whatever it replicates.
pub struct Consensus {
    pub id: u64,
    pub(crate) replica: Shared<dyn Machine>,
    pub(super) engine: Engine,
    pub(crate) log: fila_log::Group,
    pub(super) storage: Storage,
    pub(crate) mesh: Arc<Mesh>,
    /// The index of the first entry that was damaged when it started.
    pub(crate) damaged_from: Option<u64>,
    /// Makes an empty replica of its kind.
    pub(super) spare: fn() -> Box<Replica<dyn Machine>>,
    pub(super) standing: watch::Sender<Standing>,
    /// Held while a blank log is given its first entries or state.
    pub(super) founding: tokio::sync::Mutex<()>,
    /// The applied index at the last checkpoint.
    pub(super) last_cut: AtomicU64,
    /// On its leader, the log's `appended_bytes` at which a majority will lack room.
    pub(super) room_until: AtomicU64,
}

pub(super) type Raft = openraft::Raft<Types, StateMachine>;

/// What orders and commits a group's entries. It stays the same until the node stops.
pub(super) enum Engine {
    /// With the token that tells its state machine that it has stopped.
    Raft(Raft, CancellationToken),
    Solo(Arc<Solo>),
}

/// Why a node that Raft calls the leader may still not act as one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Standing {
    pub(super) no_quorum: bool,
    /// The term in which it began to hand over.
    pub(super) yielded: Option<u64>,
    /// The calls that put a handover off, and whether more are refused. Neither wakes a watcher.
    pub(super) holds: usize,
    pub(super) retiring: bool,
}

/// The node does not lead, or no longer. A proposal may or may not be committed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Deposed(String);

pub fn deposed(why: impl ToString) -> Deposed {
    Deposed(why.to_string())
}

impl Deposed {
    /// The fault for a call that had proposed nothing.
    pub fn refusal(self) -> WireError {
        WireError::refused(
            Code::UNAVAILABLE,
            format!("the leader is changing, or has no quorum: {self}"),
        )
    }
}

impl<M> Clone for Group<M> {
    fn clone(&self) -> Self {
        Self { consensus: self.consensus.clone(), replica: self.replica.clone() }
    }
}

impl<M> Deref for Group<M> {
    type Target = Arc<Consensus>;

    fn deref(&self) -> &Arc<Consensus> {
        &self.consensus
    }
}

impl Engine {
    async fn start_raft(
        store: LogStore,
        mesh: &Arc<Mesh>,
        replica: Shared<dyn Machine>,
    ) -> anyhow::Result<Self> {
        let lease = LEASE.as_millis() as u64;
        let config = Config {
            enable_tick: false,
            enable_elect: false,
            // Without timers, these only bound the wait for a heartbeat's or a vote's answer.
            heartbeat_interval: HEARTBEAT_TIMEOUT.as_millis() as u64,
            election_timeout_min: lease - 1,
            election_timeout_max: lease,
            // The commit index is not stored, so only an election can tell what it was.
            enable_leader_restore: Some(false),
            // A follower that trimmed a damaged last write is sent it again.
            allow_log_reversion: Some(true),
            // The node's checkpoints decide when logs are cut.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            // Its timing records are never read, and would take much of an idle queue's memory.
            log_stage_capacity: Some(1),
            ..Config::default()
        };
        let machine = StateMachine::new(replica, store.storage.clone());
        let network = Network::new(store.group.id(), store.storage.clone(), mesh.clone());
        let (config, stopped) = (Arc::new(config.validate()?), machine.stopped.clone());
        let raft = Raft::new(mesh.me, config, network, store, machine).await?;
        // Its metrics show the members only once it has run.
        raft.is_initialized().await?;
        Ok(Self::Raft(raft, stopped))
    }
}

impl<M: Machine> Group<M> {
    /// Starts the group as a follower. If the node `is_standalone`, no member will ever join.
    pub(crate) async fn start(
        id: u64,
        storage: &Storage,
        mesh: &Arc<Mesh>,
        replica: Replica<M>,
        is_standalone: bool,
    ) -> anyhow::Result<Self>
    where
        M: Default,
    {
        let replica = Arc::new(Mutex::new(replica));
        let log = storage.log.group(id);
        let store = LogStore::new(log.clone(), storage.clone());
        let damaged_from = store.damaged_from;
        // Also where openraft will run it: a node that is alone reads without confirming its lead.
        let solo = match damaged_from {
            None => Solo::recover(mesh.me, store.clone(), replica.clone()).await?,
            Some(_) => None,
        };
        let engine = match solo.filter(|_| is_standalone) {
            Some(solo) => Engine::Solo(Arc::new(solo)),
            None => Box::pin(Engine::start_raft(store, mesh, replica.clone())).await?,
        };
        let consensus = Consensus {
            id,
            replica: replica.clone(),
            engine,
            log,
            storage: storage.clone(),
            mesh: mesh.clone(),
            damaged_from,
            room_until: AtomicU64::new(u64::MAX),
            spare: || Box::new(Replica::new(M::default())),
            standing: watch::Sender::default(),
            founding: Default::default(),
            last_cut: AtomicU64::new(0),
        };
        Ok(Self { consensus: Arc::new(consensus), replica })
    }

    /// Its applied state. Nothing is applied while this is held.
    pub fn replica(&self) -> MutexGuard<'_, Replica<M>> {
        self.replica.lock()
    }

    /// Looks at its machine.
    pub fn read<T>(&self, look: impl FnOnce(&M) -> T) -> T {
        look(&self.replica.lock().machine)
    }

    /// Settles the log, and from then on keeps the state to what this node proposes in `term`. Its
    /// successor's entries wait for the guard, so drop it soon after losing the lead.
    pub async fn take_lead(&self, term: u64) -> Result<LeaderGuard, Deposed> {
        self.settle(term).await?;
        let leader = LeaderId { term, node_id: self.mesh.me };
        replica::guard(&self.replica, leader).await.ok_or_else(|| deposed("another node leads"))
    }
}

impl Consensus {
    /// Its openraft, for what involves other members.
    pub(super) fn raft(&self) -> Result<&Raft, Deposed> {
        match &self.engine {
            Engine::Raft(raft, _) => Ok(raft),
            Engine::Solo(_) => Err(deposed("the node was started without cluster.peers")),
        }
    }

    /// The term of this node's vote, and whether Raft calls it the leader.
    pub(super) fn term(&self) -> (u64, bool) {
        match &self.engine {
            Engine::Raft(raft, _) => {
                let metrics = raft.server_metrics();
                let metrics = metrics.borrow_watched();
                (metrics.vote.leader_id.term, metrics.state == ServerState::Leader)
            }
            Engine::Solo(solo) => solo.led_term().map_or((0, false), |term| (term, true)),
        }
    }

    /// Its applied state as it is now. Pin the log first, if its blobs are to be read.
    pub fn capture(&self) -> Captured {
        self.replica.lock().capture()
    }

    /// Where the blob is that its machine knows by `key`. Pin the log first.
    pub(crate) fn blob(&self, key: u64) -> Option<fila_log::Location> {
        let (found, location) = self.replica.lock().machine.blobs_from(key, 1).pop()?;
        (found == key).then_some(location)
    }

    /// Whether it started with damaged entries. It then counts as down: it votes for nobody and
    /// confirms nothing, until they are mended and the node starts again.
    pub fn is_damaged(&self) -> bool {
        self.damaged_from.is_some()
    }

    /// On its leader, the bytes of new messages that this node and a majority have room for.
    pub fn room(&self) -> u64 {
        let log = &self.storage.log;
        log.room().min(self.room_until.load(Relaxed).saturating_sub(log.appended_bytes()))
    }

    /// The term in which this node leads, if it does, as far as it knows.
    pub fn led_term(&self) -> Option<u64> {
        let ((term, is_leader), standing) = (self.term(), *self.standing.borrow());
        let is_willing = !standing.no_quorum && standing.yielded != Some(term);
        (is_leader && is_willing).then_some(term)
    }

    /// Waits until [`led_term`](Self::led_term) is no longer `known`. Cancel-safe.
    pub async fn lead_changes(&self, known: Option<u64>) {
        let mut metrics = self.raft().ok().map(Raft::server_metrics);
        let mut standing = self.standing.subscribe();
        while self.led_term() == known {
            tokio::select! {
                Some(Ok(())) = OptionFuture::from(metrics.as_mut().map(|it| it.changed())) => {}
                _ = standing.changed() => {}
            }
        }
    }

    /// Waits until everything that was ever proposed has been applied or dropped.
    pub async fn settle(&self, term: u64) -> Result<(), Deposed> {
        let blank = Bytes::from_static(&[crate::format::entry::BLANK]);
        self.propose(term, blank).await.await.map(drop)
    }

    /// Puts an entry in the log, behind those proposed before, if `term` is still this node's. The
    /// future that it gives ends once the entry is committed and applied, with its index if it took
    /// effect. Without a quorum it may never end.
    pub async fn propose(
        &self,
        term: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<Option<u64>, Deposed>> + use<> {
        match &self.engine {
            // Boxed, since an idle queue's task would keep the room for it.
            Engine::Raft(raft, _) => Either::Left(Box::pin(write(raft, term, data)).await),
            Engine::Solo(solo) => {
                let (appended, solo) = (solo.append(term, data), solo.clone());
                Either::Right(async move {
                    let appended = appended.ok_or_else(|| deposed("this node does not lead"))?;
                    solo.commit(appended).await.map_err(deposed)
                })
            }
        }
    }

    /// Confirms with a quorum that this node still leads, and waits until it has applied all that
    /// is committed. Gives the term, and the index of that.
    pub async fn confirm(&self) -> Result<(u64, u64), Deposed> {
        let term = self.led_term().ok_or_else(|| deposed("this node does not lead"))?;
        // Nobody has heard of an entry that a solo group has not applied.
        let Engine::Raft(raft, _) = &self.engine else { return Ok((term, self.applied())) };
        let confirm = async {
            let read = raft.get_read_linearizer(openraft::ReadPolicy::ReadIndex).await;
            let read =
                read.map_err(deposed)?.await_ready(raft).await.map_err(deposed)?.read_log_id();
            Ok((read.committed_leader_id().term, read.index()))
        };
        Box::pin(self.while_leading(term, confirm)).await
    }

    /// Runs `work` for as long as this node leads in `term`.
    pub async fn while_leading<T>(
        &self,
        term: u64,
        work: impl Future<Output = Result<T, Deposed>>,
    ) -> Result<T, Deposed> {
        tokio::select! {
            biased;
            done = work => done,
            () = self.lead_changes(Some(term)) => Err(deposed("this node stopped leading")),
        }
    }

    /// The index of the last entry applied, or 0.
    pub fn applied(&self) -> u64 {
        match &self.engine {
            Engine::Raft(raft, _) => {
                raft.metrics().borrow_watched().last_applied.map_or(0, |id| id.index)
            }
            Engine::Solo(solo) => solo.applied(),
        }
    }

    /// Waits until the entry at `index` has been applied. Cancel-safe.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Deposed> {
        match &self.engine {
            Engine::Raft(raft, _) => {
                let mut metrics = raft.metrics();
                while self.applied() < index {
                    metrics.changed().await.map_err(|_| deposed("the Raft group has stopped"))?;
                }
            }
            Engine::Solo(solo) => solo.wait_applied(index).await,
        }
        Ok(())
    }

    /// Why the group has stopped by itself, if it has. A solo one stops the node at once.
    pub(crate) fn failure(&self) -> Option<String> {
        let state = self.raft().ok()?.metrics().borrow_watched().running_state.clone();
        state
            .err()
            .filter(|fatal| !matches!(fatal, openraft::errors::Fatal::Stopped))
            .map(|fatal| fatal.to_string())
    }

    /// Stops the group and waits for it.
    pub(crate) async fn stop(&self) {
        match &self.engine {
            Engine::Raft(raft, stopped) => {
                if let Err(error) = raft.try_shutdown().await {
                    tracing::warn!(%error, "a Raft group did not stop cleanly");
                }
                stopped.cancel();
            }
            Engine::Solo(solo) => {
                solo.stop();
                self.standing.send_modify(|_| ());
            }
        }
    }
}

/// [`Consensus::propose`] through openraft.
async fn write(
    raft: &Raft,
    term: u64,
    data: Bytes,
) -> impl Future<Output = Result<Option<u64>, Deposed>> + use<> {
    let (responder, applied) = ProgressResponder::complete_only();
    let sent = async {
        // An idle group sends no heartbeats, so its lease has usually run out.
        let heard =
            raft.metrics().borrow_watched().last_quorum_acked.map(|at| at.into_inner().elapsed());
        if heard.is_none_or(|age| age > LEASE / 2) {
            let renew = LinearizerOption::new(Some(LEASE / 2), true);
            _ = raft.get_read_linearizer(renew).await.map_err(deposed)?;
        }
        let leader = LeaderId { term, node_id: *raft.node_id() };
        let write = raft.write(Proposal::new(data)).responder(responder).with_leader(leader);
        write.await.map_err(deposed)
    }
    .await;
    async move {
        sent?;
        let written =
            applied.await.map_err(|_| deposed("the Raft group has stopped"))?.map_err(deposed)?;
        Ok(written.data.then_some(written.log_id.index))
    }
}

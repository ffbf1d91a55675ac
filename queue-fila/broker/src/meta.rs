//! Reading and changing the registry from any node.
//!
//! A node reads its own copy, once that is as new as the meta group's leader says it must be. It
//! decides a change on that copy too, and the change takes effect only if no other came between.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use felix_fila_auth::Keyring;
use felix_fila_runtime_store::RuntimeStore;
use felix_fila_wire::fila::{Code, WireError};
use fila_core::{Draw, Grant, Micros};
use fila_replication::{
    Deposed, Group, HEARTBEAT, META_GROUP, MemberId, Mesh, Peer, Shutdown, format::entry, stopping,
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    clock::Clock,
    format,
    grantor::TermGrantor,
    peer_calls::{DrawCall, GrantAnswer, PeerCall},
    registry::{Change, Members, Registry},
};

/// How long a queue waits before it draws again, when the meta group cannot answer.
const DRAW_RETRY: Micros = 100_000;
/// With auth on, a node that has not confirmed its registry for this long refuses requests.
const FRESH: Duration = Duration::from_secs(5);
/// How long a call waits for the meta group, or for one node to catch up with it.
const PATIENCE: Duration = Duration::from_secs(3);

/// A node's client of the meta group.
pub(crate) struct Meta {
    pub(crate) group: Group<Registry>,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) shutdown: Shutdown,
    pub(crate) clock: Clock,
    pub(crate) grantor: TermGrantor,
    /// The registry's runtime store, which can be read without it.
    pub(crate) store: RuntimeStore,
    has_auth: bool,
    /// The index of the meta group up to which the node has acted on the registry; 0 before it has.
    caught_up: watch::Sender<u64>,
    /// Held from deciding a change until it is committed, so that this node's own do not collide.
    deciding: tokio::sync::Mutex<()>,
    /// When the registry was last known to be current.
    confirmed_at: Mutex<Option<Instant>>,
    readers: Mutex<Option<Readers>>,
}

/// When the other members last confirmed their registries, as the leader of one term knows it.
struct Readers {
    term: u64,
    /// Any of them may have, with an earlier leader, until this time.
    since: Instant,
    last: BTreeMap<MemberId, Instant>,
}

/// A change that is committed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Committed {
    index: u64,
    /// For how many more milliseconds each member may go on trusting a registry without it.
    trusting: BTreeMap<MemberId, u64>,
}

impl Meta {
    pub(crate) fn new(
        group: Group<Registry>,
        mesh: Arc<Mesh>,
        shutdown: Shutdown,
        clock: Clock,
        keyring: &Keyring,
    ) -> Arc<Self> {
        Arc::new(Self {
            grantor: TermGrantor::new(group.clone(), clock.clone()),
            store: group.read(|registry| registry.config().clone()),
            has_auth: keyring.is_enabled(),
            caught_up: watch::Sender::default(),
            deciding: Default::default(),
            confirmed_at: Mutex::default(),
            readers: Mutex::default(),
            group,
            mesh,
            shutdown,
            clock,
        })
    }

    /// Looks at the registry as this node has applied it.
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Registry) -> T) -> T {
        self.group.read(look)
    }

    /// The cluster's members. There are none until it is founded.
    pub(crate) fn members(&self) -> Arc<Members> {
        self.read(|registry| registry.members().clone())
    }

    pub(crate) fn require_members(&self) -> Result<(), WireError> {
        let founding =
            || WireError::refused(Code::UNAVAILABLE, "the cluster is still being founded");
        self.members().staying().next().map(drop).ok_or_else(founding)
    }

    /// The level of features that may be used, which every node has.
    pub(crate) fn level(&self) -> u32 {
        match self.mesh.is_alone() {
            true => self.mesh.status.lock().level(),
            false => self.mesh.level.load(Relaxed),
        }
    }

    /// Gets the throttle tokens for one side of a queue, which `asker` tells from all others.
    pub(crate) async fn draw(&self, asker: u64, draw: &Draw) -> Grant {
        let grant = async {
            let Some(leader) = self.leader()? else { return self.grantor.grant(asker, draw).await };
            let call = PeerCall::Draw(DrawCall::new(asker, draw));
            leader.call::<GrantAnswer>(&call, Vec::new()).await.map(Grant::from)
        };
        grant.await.unwrap_or_else(|_| draw.deny(DRAW_RETRY))
    }

    /// Waits until this node has acted on every change that was committed before the call.
    pub(crate) async fn sync(&self) -> Result<(), WireError> {
        let asked = Instant::now();
        self.wait_caught_up(self.read_index().await?).await?;
        let mut confirmed_at = self.confirmed_at.lock();
        *confirmed_at = Some(asked).max(*confirmed_at);
        Ok(())
    }

    /// Confirms the registry every second, which also tells the followers how far it is committed.
    pub(crate) async fn stay_fresh(&self) {
        loop {
            sleep(if self.sync().await.is_ok() { FRESH / 5 } else { HEARTBEAT }).await;
        }
    }

    /// Whether the registry is known to have been current within the last few seconds.
    pub(crate) fn is_fresh(&self) -> bool {
        self.confirmed_at.lock().is_some_and(|at| at.elapsed() < FRESH)
            || (self.has_started() && self.mesh.is_alone())
    }

    /// Refuses a request if a key could have been revoked without this node knowing.
    pub(crate) fn check_fresh(&self) -> Result<(), WireError> {
        if self.has_auth && self.shutdown.is_cancelled() {
            return Err(stopping());
        }
        if !self.has_auth || self.is_fresh() {
            return Ok(());
        }
        let why = self.mesh.leaderless(META_GROUP, "the meta group");
        Err(WireError::refused(
            Code::UNAVAILABLE,
            format!("this node cannot tell which keys are in force, since {why}"),
        ))
    }

    /// Commits the change, if any, that `decide` makes of the registry, and waits for the nodes to
    /// catch up with it.
    pub(crate) async fn change<T>(
        &self,
        decide: impl FnOnce(&Registry) -> Result<(Option<Change>, T), WireError>,
    ) -> Result<T, WireError> {
        let one_at_a_time = self.deciding.lock().await;
        if self.shutdown.is_cancelled() {
            return Err(stopping());
        }
        self.sync().await?;
        let (after, decided) = self.group.read(|registry| (registry.version(), decide(registry)));
        let (change, result) = decided?;
        let Some(change) = change else { return Ok(result) };
        let binding = self.has_auth && change.binds_every_node();
        let entry =
            entry::encode(format::CHANGE, &Change::Decided { after, change: Box::new(change) });
        let committed = match self.leader()? {
            Some(leader) => leader.call(&PeerCall::Propose, vec![entry]).await?,
            None => self.commit(entry).await?,
        };
        drop(one_at_a_time);
        self.spread(committed, binding).await;
        Ok(result)
    }

    /// As [`change`](Self::change), unless the client's `request` has taken effect before. One that
    /// changes nothing is noted too, since a copy of it may still be on its way.
    pub(crate) async fn change_once<T: Default>(
        &self,
        request: Option<u64>,
        decide: impl FnOnce(&Registry) -> Result<(Option<Change>, T), WireError>,
    ) -> Result<T, WireError> {
        let Some(request) = request else { return self.change(decide).await };
        self.change(|registry| {
            // A repeat is committed as well, so that it waits for the nodes as the first did.
            let (change, result) =
                if registry.has_done(request) { Default::default() } else { decide(registry)? };
            Ok((Some(Change::Requested { request, change: change.map(Box::new) }), result))
        })
        .await
    }

    /// The peer that leads the meta group, or `None` if this node does.
    pub(crate) fn leader(&self) -> Result<Option<Arc<Peer>>, WireError> {
        if self.group.led_term().is_some() {
            return Ok(None);
        }
        let leader = self
            .mesh
            .leader_of(META_GROUP)
            .ok_or_else(|| self.mesh.leaderless(META_GROUP, "the meta group"))?;
        Ok(Some(leader.0))
    }

    /// An index of the meta group that covers everything committed so far.
    pub(crate) async fn read_index(&self) -> Result<u64, WireError> {
        match self.leader()? {
            Some(leader) => leader
                .call(&PeerCall::ReadIndex, Vec::new())
                .await
                .map_err(|fault| WireError::refused(fault.code, fault.message)),
            None => self.read_index_for(self.mesh.me).await,
        }
    }

    /// On the meta group's leader, [`read_index`](Self::read_index) for `member`.
    pub(crate) async fn read_index_for(&self, member: MemberId) -> Result<u64, WireError> {
        let now = Instant::now();
        // Noted first, so that a change that it does not cover waits for this member.
        self.group
            .led_term()
            .inspect(|term| _ = self.readers(*term, |readers| readers.last.insert(member, now)));
        Ok(self.group.confirm().await.map_err(Deposed::refusal)?.1)
    }

    /// On the meta group's leader, commits an entry that some node has decided.
    pub(crate) async fn commit(&self, entry: Bytes) -> Result<Committed, WireError> {
        entry::decode::<Change>(format::CHANGE, &entry)
            .map_err(|why| WireError::invalid(why.to_string()))?;
        // Before the change, or a throttle that it makes would be taken for an inherited one.
        let term = self.grantor.take_over().await?;
        let _hold = self.group.hold_lead().map_err(Deposed::refusal)?;
        let committed = self
            .group
            .while_leading(term, async { self.group.propose(term, entry).await.await })
            .await;
        let unknown = |why| {
            WireError::unknown(
                Code::UNAVAILABLE,
                format!("the meta group lost its leader or its quorum: {why}"),
            )
        };
        let overtaken = || WireError::refused(Code::UNAVAILABLE, "another change came first");
        let index = committed.map_err(unknown)?.ok_or_else(overtaken)?;
        // The grantor is here, and must not go by a limit that has been confirmed as changed.
        self.enforce(index).await.map_err(|fault| WireError::unknown(fault.code, fault.message))?;
        let trusting = self.readers(term, |readers| {
            let left = |member| {
                FRESH.saturating_sub(readers.last.get(&member).unwrap_or(&readers.since).elapsed())
            };
            self.group
                .status()
                .members()
                .map(|member| (member, left(member).as_millis() as u64))
                .collect()
        });
        Ok(Committed { index, trusting })
    }

    pub(crate) async fn wait_caught_up(&self, index: u64) -> Result<(), WireError> {
        let behind = |_| {
            WireError::refused(
                Code::UNAVAILABLE,
                "this node is still catching up with the meta group",
            )
        };
        let caught_up = self.wait_until(|| self.caught_up() >= index);
        // A stopping node no longer follows the registry, so waiting would only hold up its end.
        tokio::select! {
            biased;
            outcome = timeout(PATIENCE, caught_up) => outcome.map_err(behind),
            () = self.shutdown.cancelled() => Err(stopping()),
        }
    }

    /// Waits until this node serves no request under a registry from before `index`.
    pub(crate) async fn enforce(&self, index: u64) -> Result<(), WireError> {
        let caught_up = self.wait_caught_up(index).await;
        if self.shutdown.is_cancelled() { Ok(()) } else { caught_up }
    }

    /// Waits for a condition that changes when the node catches up with the registry. Cancel safe.
    pub(crate) async fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut caught_up = self.caught_up.subscribe();
        while !condition() {
            _ = caught_up.changed().await;
        }
    }

    pub(crate) fn set_caught_up(&self, index: u64) {
        self.caught_up.send_replace(index);
    }

    /// Waits until the node has next caught up with the registry.
    pub(crate) async fn next_catch_up(&self) {
        _ = self.caught_up.subscribe().changed().await;
    }

    /// Whether it has caught up with the registry once, and so has started its queues.
    pub(crate) fn has_started(&self) -> bool {
        self.caught_up() > 0
    }

    /// The index of the meta group up to which it has acted on the registry.
    pub(crate) fn caught_up(&self) -> u64 {
        *self.caught_up.borrow()
    }

    /// Waits for the nodes that are up to act on a change. If it is `binding`, also waits until the
    /// others have come back and done so, or have stopped trusting what they knew before it.
    async fn spread(&self, Committed { index, mut trusting }: Committed, binding: bool) {
        let (mesh, start) = (&self.mesh, Instant::now());
        let tell = async |member: MemberId| match mesh.member(member) {
            Some(peer) => peer.call::<()>(&PeerCall::CatchUp(index), Vec::new()).await.is_ok(),
            None => member == mesh.me && self.enforce(index).await.is_ok(),
        };
        let wait_for = async |(member, millis): (MemberId, u64)| {
            let trusts_until = start + Duration::from_millis(if binding { millis } else { 0 });
            let mut told = tell(member).await;
            while !told && Instant::now() < trusts_until {
                let again = async {
                    sleep(HEARTBEAT).await;
                    tell(member).await
                };
                told = timeout_at(trusts_until, again).await == Ok(true);
            }
        };
        trusting.entry(mesh.me).or_default();
        join_all(trusting.into_iter().map(wait_for)).await;
    }

    fn readers<T>(&self, term: u64, look: impl FnOnce(&mut Readers) -> T) -> T {
        let mut readers = self.readers.lock();
        readers.take_if(|known| known.term != term);
        look(readers.get_or_insert_with(|| Readers {
            term,
            since: Instant::now(),
            last: BTreeMap::new(),
        }))
    }
}

//! A group's applied state, as openraft drives it and as checkpoints see it.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use bytes::Bytes;
use fila_log::{EntryId, Location, Log};
use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    impls::leader_id_adv::LeaderId,
    storage::{EntryResponder, RaftStateMachine},
};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::snapshot::Parcel;
use super::types::{self, Entry, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::{format::entry::Preface, housekeeping::Housekeeper};

/// The state that a group replicates.
pub(crate) trait Machine: Send + 'static {
    /// Applies an entry of Raft term `term` that this node's log keeps at `at`, and says whether it
    /// took effect. The same entries must give the same state on every node. An error stops the
    /// node.
    fn apply(&mut self, term: u64, data: &Bytes, at: u64) -> io::Result<bool>;

    /// The state as it is now. Traffic waits while this runs, so it must share rather than copy.
    fn capture(&mut self) -> Box<dyn View>;

    /// Becomes the state that a [`View`] wrote.
    fn load(&mut self, input: &mut dyn Read) -> io::Result<()>;

    /// Notes that the blob it knows by `key` has moved, unless it has let go of it since.
    fn relocate(&mut self, key: u64, from: Location, to: Location);
}

/// A machine's state at one moment.
pub(crate) trait View: Send + Sync {
    /// Names each blob that it needs, under a key of its own.
    fn blobs(&self, visit: &mut dyn FnMut(u64, Location));

    /// Writes it out, with each blob at the place that `locate` gives.
    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()>;
}

/// A machine, and how far through the log it is.
pub(crate) struct Replica<M: ?Sized> {
    meta: SnapshotMeta,
    tenure: Arc<tokio::sync::Mutex<()>>,
    pub(crate) machine: M,
}

pub(crate) type Shared<M> = Arc<Mutex<Replica<M>>>;

/// While this lives, a replica takes no snapshot from a peer, and no entry of another leader.
pub(crate) type Tenure = OwnedMutexGuard<()>;

/// Keeps a replica to `leader`'s entries, if the last that it applied is one of them.
pub(super) async fn tenure<M: Machine + ?Sized>(
    replica: &Shared<M>,
    leader: LeaderId<u64, u64>,
) -> Option<Tenure> {
    let tenure = next_tenure(replica).await;
    replica.lock().follows(leader).then_some(tenure)
}

async fn next_tenure<M: ?Sized>(replica: &Shared<M>) -> Tenure {
    let tenure = replica.lock().tenure.clone();
    tenure.lock_owned().await
}

impl<M: Machine> Replica<M> {
    /// A machine that has applied nothing.
    pub(crate) fn new(machine: M) -> Self {
        Self { meta: SnapshotMeta::default(), tenure: Arc::default(), machine }
    }
}

impl<M: Machine + ?Sized> Replica<M> {
    /// Becomes what a [`Captured`] wrote after the entry `applied`.
    pub(crate) fn load(
        &mut self,
        applied: Option<EntryId>,
        input: &mut dyn Read,
    ) -> io::Result<()> {
        let last_membership = types::load_membership(Preface::read(input)?);
        self.meta = SnapshotMeta { last_log_id: applied.map(types::log_id), last_membership };
        self.machine.load(input)
    }

    pub(crate) fn capture(&mut self) -> Captured {
        Captured { meta: self.meta.clone(), view: self.machine.capture() }
    }

    /// Its state, as the first entry of a new group that has only `member`. Since that entry is in
    /// no log, any later member begins with a snapshot.
    pub(crate) fn capture_as_new(&mut self, member: u64) -> Captured {
        let first = Some(types::log_id(EntryId { term: 0, node: 0, index: 0 }));
        let members = types::Membership::new_with_defaults(vec![[member].into()], []);
        let meta = SnapshotMeta {
            last_log_id: first,
            last_membership: StoredMembership::new(first, members),
        };
        Captured { meta, view: self.machine.capture() }
    }

    fn follows(&self, leader: LeaderId<u64, u64>) -> bool {
        self.meta.last_log_id.is_some_and(|last| last.leader_id == leader)
    }

    fn apply(&mut self, entry: Entry) -> io::Result<bool> {
        self.meta.last_log_id = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(proposal) => {
                let at =
                    proposal.at.ok_or_else(|| io::Error::other("an entry bypassed the log"))?;
                return self.machine.apply(entry.log_id.leader_id.term, &proposal.data, at);
            }
        }
        Ok(true)
    }
}

/// A replica at one moment: its part of a checkpoint, and its Raft snapshot. The blobs that it
/// names stay in this node's log.
pub(crate) struct Captured {
    meta: SnapshotMeta,
    view: Box<dyn View>,
}

impl Captured {
    pub(super) fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }
}

impl fila_log::Image for Captured {
    fn applied(&self) -> Option<EntryId> {
        self.meta.last_log_id.map(types::entry_id)
    }

    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        self.view.blobs(visit);
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        types::store_membership(&self.meta.last_membership).write(out)?;
        self.view.write(out, locate)
    }
}

/// Keeps no snapshot: capturing is cheap, so the current one is always taken afresh.
#[derive(Clone)]
pub(super) struct StateMachine {
    replica: Shared<dyn Machine>,
    log: Log,
    housekeeper: Housekeeper,
    has_snapshot: bool,
}

impl StateMachine {
    pub(super) fn new(replica: Shared<dyn Machine>, log: Log, housekeeper: Housekeeper) -> Self {
        Self { replica, log, housekeeper, has_snapshot: false }
    }

    fn snapshot(&self) -> Snapshot<Parcel> {
        let (pin, captured) = (self.log.pin(), self.replica.lock().capture());
        Snapshot {
            meta: captured.meta.clone(),
            snapshot: Parcel { captured, _kept: Box::new(pin) },
        }
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = Parcel;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot<Parcel>> {
        Ok(self.snapshot())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Parcel;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.replica.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let follows = self.replica.lock().follows(entry.log_id.leader_id);
            let _tenure = if follows { None } else { Some(next_tenure(&self.replica).await) };
            let took_effect = self.replica.lock().apply(entry)?;
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.has_snapshot = true;
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, parcel: Parcel) -> io::Result<()> {
        let _tenure = next_tenure(&self.replica).await;
        let (replica, meta) = (self.replica.clone(), meta.clone());
        let install = move || {
            let Parcel { captured, _kept } = parcel;
            let mut bytes = Vec::new();
            captured.view.write(&mut bytes, &|location| location)?;
            drop(captured);
            let mut replica = replica.lock();
            replica.meta = meta;
            replica.machine.load(&mut bytes.as_slice()).map(|()| _kept)
        };
        let _kept = tokio::task::spawn_blocking(install).await??;
        self.has_snapshot = true;
        // Only a checkpoint makes it last. openraft cuts the log and goes on once this returns.
        self.housekeeper.checkpoint().await;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot<Parcel>>> {
        Ok(self.has_snapshot.then(|| self.snapshot()))
    }
}

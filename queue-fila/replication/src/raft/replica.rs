//! A group's applied state, and views of it for checkpoints and snapshots.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use fila_log::{EntryId, Location};
use openraft::{EntryPayload, impls::leader_id_adv::LeaderId};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::types::{self, Entry, SnapshotMeta, StoredMembership};
use crate::{
    format::entry::Preface,
    machine::{Machine, View},
};

/// A machine, and how far through the log it is.
pub struct Replica<M: ?Sized> {
    pub(super) meta: SnapshotMeta,
    guard: Arc<tokio::sync::Mutex<()>>,
    pub machine: M,
}

pub(crate) type Shared<M> = Arc<Mutex<Replica<M>>>;

/// While this lives, a replica takes no snapshot from a peer, and no entry of another leader.
pub type LeaderGuard = OwnedMutexGuard<()>;

/// Keeps a replica to `leader`'s entries, if the last that it applied is one of them.
pub(super) async fn guard<M: Machine + ?Sized>(
    replica: &Shared<M>,
    leader: LeaderId<u64, u64>,
) -> Option<LeaderGuard> {
    let guard = next_guard(replica).await;
    replica.lock().follows(leader).then_some(guard)
}

pub(super) async fn next_guard<M: ?Sized>(replica: &Shared<M>) -> LeaderGuard {
    let guard = replica.lock().guard.clone();
    guard.lock_owned().await
}

impl<M: Machine> Replica<M> {
    /// A machine that has applied nothing.
    pub fn new(machine: M) -> Self {
        Self { meta: SnapshotMeta::default(), guard: Arc::default(), machine }
    }
}

impl<M: Machine + ?Sized> Replica<M> {
    /// Becomes what a [`Captured`] wrote after the entry `applied`.
    pub fn load(&mut self, applied: Option<EntryId>, input: &mut dyn Read) -> io::Result<()> {
        let last_membership = types::load_membership(Preface::read(input)?);
        self.meta = SnapshotMeta { last_log_id: applied.map(types::log_id), last_membership };
        self.machine.load(input)
    }

    /// The last entry that it has applied.
    pub(crate) fn applied(&self) -> Option<EntryId> {
        self.meta.last_log_id.map(types::entry_id)
    }

    pub fn capture(&mut self) -> Captured {
        Captured { meta: self.meta.clone(), view: self.machine.capture() }
    }

    /// Its state, as the first entry of a new group that has only `member`. Since that entry is in
    /// no log, any later member begins with a snapshot.
    pub fn capture_as_new(&mut self, member: u64) -> Captured {
        let first = Some(types::log_id(EntryId { term: 0, node: 0, index: 0 }));
        let members = types::Membership::new_with_defaults(vec![[member].into()], []);
        let meta = SnapshotMeta {
            last_log_id: first,
            last_membership: StoredMembership::new(first, members),
        };
        Captured { meta, view: self.machine.capture() }
    }

    pub(super) fn follows(&self, leader: LeaderId<u64, u64>) -> bool {
        self.meta.last_log_id.is_some_and(|last| last.leader_id == leader)
    }

    pub(super) fn apply(&mut self, entry: Entry) -> io::Result<bool> {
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
pub struct Captured {
    pub(super) meta: SnapshotMeta,
    pub(super) view: Box<dyn View>,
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

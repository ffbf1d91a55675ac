//! A replica, as openraft drives it.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::{
    RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
};
use tokio_util::sync::CancellationToken;

use super::{
    replica::{Captured, Shared, next_guard},
    types::{LogId, Snapshot, SnapshotMeta, StoredMembership, Types},
};
use crate::{machine::Machine, storage::Storage};

/// A snapshot, and what keeps its blobs in this node's log.
pub(super) struct SnapshotData {
    pub(super) captured: Captured,
    pub(super) _kept: Box<dyn Send + Sync>,
}

impl SnapshotData {
    /// Makes it the state of `replica`, and waits for the checkpoint that makes that last.
    pub(super) async fn install(
        self,
        replica: &Shared<dyn Machine>,
        storage: &Storage,
    ) -> io::Result<()> {
        let (_guard, replica) = (next_guard(replica).await, replica.clone());
        let install = move || {
            let Self { captured: Captured { meta, view }, _kept } = self;
            let mut bytes = Vec::new();
            view.write(&mut bytes, &|location| location)?;
            drop(view);
            let mut replica = replica.lock();
            replica.meta = meta;
            replica.machine.load(&mut bytes.as_slice()).map(|()| _kept)
        };
        let _kept = storage.executor.spawn(install).await??;
        storage.checkpoint().await;
        Ok(())
    }
}

/// Keeps no snapshot: capturing is cheap, so the current one is always taken afresh.
#[derive(Clone)]
pub(super) struct StateMachine {
    replica: Shared<dyn Machine>,
    storage: Storage,
    has_snapshot: bool,
    /// Cancelled once its group has stopped. openraft's task that applies entries outlasts that.
    pub(super) stopped: CancellationToken,
}

impl StateMachine {
    pub(super) fn new(replica: Shared<dyn Machine>, storage: Storage) -> Self {
        Self { replica, storage, has_snapshot: false, stopped: CancellationToken::new() }
    }

    fn snapshot(&self) -> Snapshot<SnapshotData> {
        let (pin, captured) = (self.storage.log.pin(), self.replica.lock().capture());
        Snapshot {
            meta: captured.meta.clone(),
            snapshot: SnapshotData { captured, _kept: Box::new(pin) },
        }
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot<SnapshotData>> {
        Ok(self.snapshot())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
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
            let _guard = if follows { None } else { Some(next_guard(&self.replica).await) };
            let took_effect = self.replica.lock().apply(entry)?;
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        // Its log may have been deleted by now, and then `entries` ended before the last.
        if self.stopped.is_cancelled() {
            return Err(io::Error::other("the group has stopped"));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.has_snapshot = true;
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.has_snapshot = true;
        // openraft cuts the log and goes on once this returns.
        data.install(&self.replica, &self.storage).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot<SnapshotData>>> {
        Ok(self.has_snapshot.then(|| self.snapshot()))
    }
}

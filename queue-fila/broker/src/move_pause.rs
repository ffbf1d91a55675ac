//! Keeping moves from slipping through a backup.
//!
//! A backup takes its groups one after another, so a message could leave one that is yet to be
//! taken for one that has been. So the registry lists the backups under way, and while it lists
//! any, no move deletes its original.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use felix_fila_wire::fila::{Code, WireError};
use tokio::time::Instant;

use crate::{meta::Meta, registry::Change};

/// A backup is struck from the list once no node has claimed it for this long.
const ABANDONED: Duration = Duration::from_secs(10);

/// Holds up moves until it is [ended](Self::end), or for a while after it is dropped.
pub(crate) struct MovePause {
    meta: Arc<Meta>,
    id: u64,
}

impl MovePause {
    pub(crate) fn new(meta: Arc<Meta>) -> Self {
        let id = fastrand::u64(..);
        meta.mesh.status.lock().backups.insert(id);
        Self { meta, id }
    }

    pub(crate) async fn begin(&self) -> Result<(), WireError> {
        edit(&self.meta, |backups| _ = backups.insert(self.id)).await
    }

    /// Fails if moves may have gone on since it began.
    pub(crate) async fn check(&self) -> Result<(), WireError> {
        self.meta.sync().await?;
        let is_listed = self.meta.read(|registry| registry.backups().contains(&self.id));
        let why = "this node was out of touch for so long that the backup may lack moving messages";
        is_listed.then_some(()).ok_or_else(|| WireError::refused(Code::STORAGE, why))
    }

    pub(crate) async fn end(self) {
        // If this fails, the backup is found abandoned.
        _ = edit(&self.meta, |backups| _ = backups.remove(&self.id)).await;
    }
}

impl Drop for MovePause {
    fn drop(&mut self) {
        self.meta.mesh.status.lock().backups.remove(&self.id);
    }
}

/// Since when each listed backup has gone unclaimed.
#[derive(Default)]
pub(crate) struct Unclaimed(BTreeMap<u64, Instant>);

impl Unclaimed {
    /// On the meta group's leader, strikes out the backups whose nodes have given up or died.
    pub(crate) async fn strike_abandoned(&mut self, meta: &Meta) -> Result<(), WireError> {
        let mut listed = meta.read(|registry| registry.backups().clone());
        if !listed.is_empty() {
            let statuses = meta.mesh.statuses();
            listed.retain(|id| !statuses.iter().any(|status| status.backups.contains(id)));
        }
        let since = |id: u64| (id, self.0.get(&id).copied().unwrap_or_else(Instant::now));
        self.0 = listed.into_iter().map(since).collect();
        let is_abandoned = |id: &u64| self.0.get(id).is_some_and(|at| at.elapsed() > ABANDONED);
        match self.0.keys().any(is_abandoned) {
            true => edit(meta, |backups| backups.retain(|id| !is_abandoned(id))).await,
            false => Ok(()),
        }
    }
}

async fn edit(meta: &Meta, change: impl FnOnce(&mut BTreeSet<u64>)) -> Result<(), WireError> {
    meta.change(|registry| {
        let mut backups = registry.backups().clone();
        change(&mut backups);
        Ok(((backups != *registry.backups()).then_some(Change::Backups(backups)), ()))
    })
    .await
}

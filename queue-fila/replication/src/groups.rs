//! The groups that a node runs, and their recovery from its log.

use std::{collections::BTreeMap, sync::Arc};

use fila_log::{RecoveredGroup, Recovery};
use futures_util::{StreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::{
    format::entry::META_GROUP,
    machine::Machine,
    raft::{Consensus, Group, Replica},
    storage::Storage,
    transport::Mesh,
};

/// A group of the log that has no entries. The `node` of its vote is the cluster that was joined.
pub const IDENTITY: u64 = u64::MAX;
/// How many groups stop at a time.
const AT_ONCE: usize = 256;

pub struct Groups {
    pub(crate) storage: Storage,
    pub(crate) mesh: Arc<Mesh>,
    running: RwLock<BTreeMap<u64, Arc<Consensus>>>,
    /// What the log held at the start, of the groups that are not running yet.
    recovered: Mutex<BTreeMap<u64, RecoveredGroup>>,
    started: Notify,
    /// The node takes no peers for as long as it runs.
    is_standalone: bool,
}

impl Groups {
    pub fn new(
        storage: Storage,
        mesh: Arc<Mesh>,
        recovery: Recovery,
        is_standalone: bool,
    ) -> Arc<Self> {
        let recovered = recovery.groups.into_iter().filter(|group| group.id != IDENTITY);
        let recovered = Mutex::new(recovered.map(|group| (group.id, group)).collect());
        let (running, started) = Default::default();
        Arc::new(Self { storage, mesh, running, recovered, started, is_standalone })
    }

    /// Whether the log had data of a group that has not been started since.
    pub fn has_recovered(&self, id: u64) -> bool {
        self.recovered.lock().contains_key(&id)
    }

    /// Brings `machine` to the group's checkpoint, if it has one, and starts the group as a follower.
    pub async fn start<M: Machine + Default>(
        &self,
        id: u64,
        machine: M,
    ) -> anyhow::Result<Group<M>> {
        let mut replica = Replica::new(machine);
        let recovered = self.recovered.lock().remove(&id);
        if let Some(RecoveredGroup { applied, state: Some(mut state), .. }) = recovered {
            let load = move || replica.load(applied, &mut state).map(|()| replica);
            replica = self.storage.executor.spawn(load).await??;
        }
        // The meta group has proposers that give up, and others must still see their entries.
        let is_standalone = self.is_standalone && id != META_GROUP;
        let group = Group::start(id, &self.storage, &self.mesh, replica, is_standalone).await?;
        if group.is_damaged() {
            self.mesh.status.lock().damage.groups.insert(id);
        }
        self.running.write().insert(id, Arc::clone(&group));
        self.started.notify_waiters();
        Ok(group)
    }

    /// Stops a group, and deletes its data.
    pub async fn remove(&self, id: u64) {
        let group = self.running.write().remove(&id);
        if let Some(group) = group {
            group.stop().await;
            self.mesh.status.lock().damage.groups.remove(&id);
            self.storage.log.remove_group(id);
        }
    }

    /// Deletes the data of the recovered groups that have not been started.
    pub fn remove_unstarted(&self) {
        let unstarted = std::mem::take(&mut *self.recovered.lock());
        unstarted.into_keys().for_each(|id| self.storage.log.remove_group(id));
    }

    /// Stops every group, and waits for them.
    pub async fn stop(&self) {
        let running = std::mem::take(&mut *self.running.write());
        let stop = |group: Arc<Consensus>| async move { group.stop().await };
        stream::iter(running.into_values()).for_each_concurrent(AT_ONCE, stop).await;
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<Consensus>> {
        self.running.read().get(&id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Consensus>> {
        self.running.read().values().cloned().collect()
    }

    /// Waits until a group is running. Cancel safe.
    pub(crate) async fn wait_for(&self, id: u64) -> Arc<Consensus> {
        loop {
            let started = self.started.notified();
            match self.get(id) {
                Some(group) => return group,
                None => started.await,
            }
        }
    }
}

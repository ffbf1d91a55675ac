//! Which cluster a node belongs to.
//!
//! A cluster goes by the member id of its founder. A node that joins one stores that number before
//! it takes anything from it, and from then on refuses the members of any other.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use felix_fila_wire::fila::{Code, WireError};
use fila_log::Vote;
use tokio::sync::{Mutex, oneshot};

use crate::{
    format::entry::META_GROUP,
    groups::IDENTITY,
    raft::Consensus,
    storage::Storage,
    transport::{MemberId, Mesh},
};

pub struct Identity {
    storage: Storage,
    mesh: Arc<Mesh>,
    /// Held while the node founds or joins a cluster.
    joining: Mutex<()>,
}

impl Identity {
    /// Reads the node's cluster from its log. A node that has `set_aside` damaged data is not blank
    /// without one, since it may be all that shows that there was a cluster.
    pub fn recover(storage: Storage, mesh: Arc<Mesh>, set_aside: bool) -> Arc<Self> {
        let joined = storage.log.group(IDENTITY).vote().map(|vote| vote.node);
        let founded = storage.log.group(META_GROUP).last().map(|_| mesh.me);
        match joined.or(founded) {
            Some(cluster) => _ = mesh.cluster.set(cluster),
            None if set_aside => mesh.rebuilding.store(true, Relaxed),
            None => mesh.status.lock().blank = true,
        }
        Arc::new(Self { storage, mesh, joining: Mutex::new(()) })
    }

    /// Founds a cluster if this node has the lowest id, and every peer answers that it is blank. One
    /// that does not answer may hold a cluster's data.
    pub async fn found_if_first(&self, meta: &Consensus) {
        let (mesh, peers) = (&self.mesh, self.mesh.peers());
        if !mesh.status.lock().blank || peers.iter().any(|peer| peer.id < mesh.node_id) {
            return;
        }
        let blank =
            peers.iter().map(|peer| peer.status(|status| status.blank.then_some(status.member))?);
        let founders: Option<BTreeSet<MemberId>> = blank.chain([Some(mesh.me)]).collect();
        let Some(founders) = founders else { return };
        let _one_at_a_time = self.joining.lock().await;
        if mesh.cluster.set(mesh.me).is_ok() {
            mesh.status.lock().blank = false;
            meta.stand(&founders).await;
            tracing::info!(nodes = founders.len(), "founded a cluster");
        }
    }

    /// Joins `cluster` if this node is blank. Fails if it then belongs to another.
    pub(crate) async fn join(&self, cluster: Option<u64>) -> Result<(), WireError> {
        let (mesh, Storage { log, shutdown, .. }) = (&self.mesh, &self.storage);
        if let Some(cluster) = cluster.filter(|_| mesh.cluster.get().is_none()) {
            let _one_at_a_time = self.joining.lock().await;
            if mesh.cluster.get().is_none() {
                mesh.status.lock().blank = false;
                let (done, synced) = oneshot::channel();
                let vote = Vote { term: 0, node: cluster, committed: true };
                log.group(IDENTITY).save_vote(vote, move |result| drop(done.send(result)));
                let synced = synced.await.map_err(|error| shutdown.fail(error))?;
                synced.map_err(|error| shutdown.fail(error))?;
                _ = mesh.cluster.set(cluster);
                tracing::info!("joined a cluster");
            }
        }
        let foreign = || WireError::refused(Code::CONFLICT, "it belongs to another cluster");
        (cluster.is_some() && mesh.cluster.get() == cluster.as_ref())
            .then_some(())
            .ok_or_else(foreign)
    }
}

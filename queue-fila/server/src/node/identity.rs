//! Which cluster a node belongs to, and who else does.
//!
//! A cluster goes by the member id of its founder. A node that joins one stores that number before
//! it takes anything from it, and from then on refuses the members of any other.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use felix_fila_wire::fila::{Code, Fault};
use fila_log::{FORMAT, Log, Vote};
use tokio::sync::oneshot;

use super::Node;
use crate::{
    Config,
    archive::has_originals,
    mesh::{MemberId, Mesh, NodeId},
    meta::{self, Roster},
};

/// A group of the log that has no entries. The `node` of its vote is the cluster that was joined.
pub(crate) const IDENTITY: u64 = u64::MAX;

pub(super) fn recall(log: &Log, mesh: &Mesh, config: &Config) {
    let joined = log.group(IDENTITY).vote().map(|vote| vote.node);
    let founded = log.group(meta::GROUP).last().map(|_| mesh.me);
    match joined.or(founded) {
        Some(cluster) => _ = mesh.cluster.set(cluster),
        // One that has set damaged data aside may be all that shows there was a cluster.
        None if has_originals(&config.storage.data_dir) => mesh.rebuilding.store(true, Relaxed),
        None => mesh.status.lock().blank = true,
    }
}

impl Node {
    /// Founds a cluster of `founders`, unless this node has just joined one.
    pub(crate) async fn found(&self, founders: &BTreeSet<MemberId>) {
        let _one_at_a_time = self.agreement.joining.lock().await;
        if self.mesh().cluster.set(self.mesh().me).is_ok() {
            self.mesh().status.lock().blank = false;
            self.meta.stand(founders).await;
            tracing::info!(nodes = founders.len(), "founded a cluster");
        }
    }

    /// Joins `cluster` if this node is blank. Fails if it then belongs to another.
    pub(crate) async fn join(&self, cluster: Option<u64>) -> Result<(), Fault> {
        let mesh = self.mesh();
        if let Some(cluster) = cluster.filter(|_| mesh.cluster.get().is_none()) {
            let _one_at_a_time = self.agreement.joining.lock().await;
            if mesh.cluster.get().is_none() {
                mesh.status.lock().blank = false;
                let (done, synced) = oneshot::channel();
                let vote = Vote { term: 0, node: cluster, committed: true };
                self.log.group(IDENTITY).save_vote(vote, move |result| drop(done.send(result)));
                synced
                    .await
                    .map_err(|error| self.fail(error))?
                    .map_err(|error| self.fail(error))?;
                _ = mesh.cluster.set(cluster);
                tracing::info!("joined a cluster");
            }
        }
        let foreign = || Fault::refused(Code::CONFLICT, "it belongs to another cluster");
        (cluster.is_some() && mesh.cluster.get() == cluster.as_ref())
            .then_some(())
            .ok_or_else(foreign)
    }

    /// The roster as this node has applied it. It is empty until the cluster is founded.
    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.meta.read(|registry| registry.roster().clone())
    }

    /// The format to write, which every node reads.
    pub(crate) fn format(&self) -> u32 {
        if self.mesh().is_alone() { FORMAT } else { self.mesh().format.load(Relaxed) }
    }

    pub(crate) fn require_roster(&self) -> Result<(), Fault> {
        let founding = || Fault::refused(Code::UNAVAILABLE, "the cluster is still being founded");
        self.roster().staying().next().map(drop).ok_or_else(founding)
    }

    /// This node, and those that answer its pulses.
    pub(crate) fn nodes_up(&self) -> BTreeSet<NodeId> {
        let peers = self.mesh().peers().into_iter().filter(|peer| peer.member().is_some());
        peers.map(|peer| peer.id).chain([self.mesh().node_id]).collect()
    }

    /// Keeps in touch with the nodes of the roster and of `cluster.peers`, whose addresses win.
    pub(super) fn follow_roster(&self) {
        let roster = self.roster();
        let seated = roster.nodes.iter().filter_map(|(id, seat)| Some((*id, seat.addr.clone()?)));
        let configured = self.config.cluster.peers.0.clone().into_iter();
        self.mesh().set_peers(
            seated.chain(configured.filter(|(id, _)| !roster.removed.contains(id))).collect(),
        );
    }
}

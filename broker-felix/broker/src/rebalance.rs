//! Putting a view of the cluster in force.

use std::sync::Arc;

use felix_core::{Handover, Hub};
use felix_fila_wire::control_plane::View;

use crate::cache::Shards;
use crate::clock::first_epoch;
use crate::cluster::Membership;
use crate::durable::Topics;
use crate::inboxes::Inboxes;
use crate::store::LocalStore;

/// Keeps the streams, the cache and the runtime store in step with the cluster.
pub struct Rebalancer {
    pub(crate) hub: Arc<Hub>,
    pub(crate) topics: Option<Arc<Topics>>,
    pub(crate) inboxes: Arc<Inboxes>,
    pub(crate) cache: Arc<Shards>,
    pub(crate) store: Arc<LocalStore>,
}

impl Rebalancer {
    /// Copies the runtime store of `view`, and gives up the streams and cache keys that are now
    /// another broker's or a topic's. Blocks on the disk. The caller applies views one at a time, in order.
    pub fn apply<K>(&self, membership: &Membership, view: &View<K>) {
        if let Err(error) = self.store.replace(&view.store) {
            tracing::error!("the cluster's runtime store is not in force here: {error}");
        }
        if let Some(claims) = self.topics.as_ref().and_then(|topics| topics.claim(&view.topics)) {
            self.hub.claim(claims);
        }
        membership.change(view, |share, handover| {
            self.hub.reassign(share.clone(), handover, first_epoch());
            self.inboxes.give_up(handover == Handover::Afresh);
            self.cache.all().for_each(|shard| shard.lock().reassign(share.clone(), handover));
        });
    }
}

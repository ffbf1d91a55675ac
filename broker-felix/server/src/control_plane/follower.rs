//! Putting the control plane's views in force, and keeping the last for a restart.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use felix_broker::Rebalancer;
use felix_broker::cluster::Membership;
use felix_fila_auth::{Key, Keyring};
use felix_fila_wire::control_plane::ViewId;
use felix_fila_wire::felix::cluster;
use parking_lot::Mutex;
use serde::Deserialize;

use super::saved::{Saved, View};

/// Applies views in order. Doing so blocks on the disk.
pub(crate) struct Follower {
    membership: Arc<Membership>,
    keyring: Keyring,
    rebalancer: Rebalancer,
    saved: Saved,
    /// The view from before the restart and when it was confirmed, until a view is in force.
    last_run: Mutex<Option<(View, SystemTime)>>,
    /// Locked while a view is put in force.
    applying: Mutex<()>,
    applied: Mutex<Option<Applied>>,
}

/// The view in force.
#[derive(Clone)]
pub(super) struct Applied {
    pub(super) id: ViewId,
    /// Its set of brokers, which the lease is on.
    pub(super) membership: cluster::ViewId,
    /// The digest of its claims.
    pub(super) claims: u64,
}

/// When a report was sent.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub(super) wall: SystemTime,
    /// On the lease's clock.
    pub(super) monotonic: Duration,
}

impl Follower {
    /// Reads the view from before the restart.
    pub(super) fn new(
        membership: Arc<Membership>,
        keyring: Keyring,
        rebalancer: Rebalancer,
        saved: Saved,
    ) -> Self {
        let last_run = saved.load();
        let brokers = last_run.iter().flat_map(|(view, _)| &view.brokers);
        let others = brokers.map(|broker| broker.id.clone()).filter(|id| *id != membership.me().id);
        membership.lease().update(|lease, now| lease.inherit(others, now));
        let (last_run, (applying, applied)) = (last_run.into(), Default::default());
        Self { membership, keyring, rebalancer, saved, last_run, applying, applied }
    }

    /// The view in force.
    pub(super) fn applied(&self) -> Option<Applied> {
        self.applied.lock().clone()
    }

    /// Acts on the answer to a report. It has no `view` if ours is current.
    pub(super) fn follow(&self, view: Option<View>, asked: Asked, leaving: bool) {
        let _applying = self.applying.lock();
        // The last broker to leave has nobody to point to.
        let view = view.filter(|view| !view.brokers.is_empty());
        if let Some(view) = view.filter(|view| self.is_new(&view.id)) {
            // Saved first, or after a crash the broker could tell others that an earlier view is
            // its latest. But a view without this broker is not the one to start from next time.
            if !leaving {
                self.saved.store(&view);
            }
            self.apply(&view);
        }
        if let Some(applied) = self.applied().filter(|_| !leaving) {
            self.membership.renew(&applied.membership, asked.monotonic);
            self.membership.confirm(asked.wall);
            self.saved.confirm(asked.wall);
        }
    }

    /// Puts the view from before the restart in force, if there is one. It comes with no lease.
    pub(super) fn restore(&self) {
        let _applying = self.applying.lock();
        let last_run = self.last_run.lock().take();
        if let Some((view, confirmed)) = last_run {
            tracing::warn!("going by the last view until the control plane answers");
            self.apply(&view);
            self.membership.confirm(confirmed);
        }
    }

    fn is_new(&self, id: &ViewId) -> bool {
        self.applied().is_none_or(|has| has.id.cluster != id.cluster || has.id.version < id.version)
    }

    fn apply(&self, view: &View) {
        let parse = |key: &serde_json::Value| {
            let warn =
                |_: &_| tracing::warn!(id = %key["id"], "a key that cannot be read is ignored");
            Key::deserialize(key).inspect_err(warn).ok()
        };
        self.keyring.replace(view.keys.iter().filter_map(parse));
        self.rebalancer.apply(&self.membership, view);
        let membership =
            cluster::ViewId { cluster: view.id.cluster.clone(), version: view.membership };
        *self.applied.lock() =
            Some(Applied { id: view.id.clone(), membership, claims: view.topics.digest() });
        *self.last_run.lock() = None;
    }
}

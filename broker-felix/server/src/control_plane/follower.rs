//! Putting the control plane's views in force, and keeping the last for a restart.

use std::sync::Arc;
use std::time::SystemTime;

use felix_broker::Rebalancer;
use felix_broker::cluster::Membership;
use felix_fila_auth::{Key, Keyring};
use felix_fila_wire::control_plane::ViewId;
use parking_lot::Mutex;
use serde::Deserialize;

use super::saved::{Saved, View};

/// Applies views in order. Doing so blocks on the disk.
pub(crate) struct Follower {
    membership: Arc<Membership>,
    keyring: Keyring,
    rebalancer: Rebalancer,
    saved: Saved,
    /// The view in force. It is locked while another is put in force.
    applied: Mutex<Option<ViewId>>,
}

impl Follower {
    pub(super) fn new(
        membership: Arc<Membership>,
        keyring: Keyring,
        rebalancer: Rebalancer,
        saved: Saved,
    ) -> Self {
        Self { membership, keyring, rebalancer, saved, applied: Mutex::default() }
    }

    /// The view in force.
    pub(super) fn applied(&self) -> Option<ViewId> {
        self.applied.lock().clone()
    }

    /// Acts on the answer to a report that was sent at `asked`. It has no `view` if ours is
    /// current.
    pub(super) fn follow(&self, view: Option<View>, asked: SystemTime, leaving: bool) {
        // The last broker to leave has nobody to point to. And a view without this broker is not
        // the one to start from next time.
        let view = view.filter(|view| !view.brokers.is_empty());
        if let Some(view) = view.filter(|view| self.apply(view) && !leaving) {
            self.saved.store(&view);
        }
        if !leaving && self.applied.lock().is_some() {
            self.saved.confirm(asked);
            self.membership.confirm(asked);
        }
    }

    /// Puts the view from before the restart in force, if there is one.
    pub(super) fn restore(&self) {
        if let Some((view, confirmed)) = self.saved.load() {
            tracing::warn!("serving from the last view until the control plane answers");
            self.apply(&view);
            self.membership.confirm(confirmed);
        }
    }

    /// Puts `view` in force, unless a later one is.
    fn apply(&self, view: &View) -> bool {
        let (mut applied, id) = (self.applied.lock(), &view.id);
        if applied
            .as_ref()
            .is_some_and(|has| has.cluster == id.cluster && has.version >= id.version)
        {
            return false;
        }
        let parse = |key: &serde_json::Value| {
            let warn =
                |_: &_| tracing::warn!(id = %key["id"], "a key that cannot be read is ignored");
            Key::deserialize(key).inspect_err(warn).ok()
        };
        self.keyring.replace(view.keys.iter().filter_map(parse));
        self.rebalancer.apply(&self.membership, view);
        *applied = Some(id.clone());
        true
    }
}

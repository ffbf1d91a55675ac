//! A broker's place in a cluster: the view that it serves from, and how fresh that is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use felix_core::{Handover, Share};
use felix_fila_wire::control_plane::{self, Broker};
use felix_fila_wire::felix::cluster::{Via, View, ViewId};
use felix_fila_wire::felix::error::{Code, RequestError};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::members::{Members, Side};

/// What the broker knows of its cluster. The server's sync with the control plane keeps it fresh.
pub struct Membership {
    me: Broker,
    max_stale: Option<Duration>,
    /// Set before the hub and the cache take it on, so that their redirects point the right way.
    latest: RwLock<Option<Arc<Members>>>,
    /// Set after they have.
    settled: watch::Sender<Option<Arc<Members>>>,
    /// When the control plane last said that the view is current.
    confirmed: Mutex<Option<SystemTime>>,
    sync_wanted: Notify,
    syncs_begun: AtomicU64,
    syncs_ended: watch::Sender<u64>,
}

/// Is told whenever the live brokers change.
pub struct Changes(watch::Receiver<Option<Arc<Members>>>);

impl Changes {
    /// Returns at the next change that this has not seen. Cancel safe.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Whether there is a change that this has not seen.
    pub fn is_pending(&self) -> bool {
        self.0.has_changed().unwrap_or(false)
    }
}

impl Membership {
    /// The membership of broker `me`, which admits no new session on a view older than `max_stale`.
    pub fn new(me: Broker, max_stale: Option<Duration>) -> Self {
        Self {
            me,
            max_stale,
            latest: RwLock::default(),
            settled: watch::Sender::default(),
            confirmed: Mutex::default(),
            sync_wanted: Notify::new(),
            syncs_begun: 0.into(),
            syncs_ended: watch::Sender::default(),
        }
    }

    /// This broker, as it describes itself.
    pub fn me(&self) -> &Broker {
        &self.me
    }

    /// The view for a client on `side`, once there is one.
    pub fn view(&self, side: Side) -> Option<View> {
        self.settled.borrow().as_ref().map(|members| members.view(&self.me, side))
    }

    /// The changes from now on.
    pub fn changes(&self) -> Changes {
        Changes(self.settled.subscribe())
    }

    /// The side of a client that came `via` an address, and arrived at `local`.
    pub fn side(&self, via: &Via, local: SocketAddr) -> Side {
        Side::of(via, local, &self.me)
    }

    /// How many brokers are in the view.
    pub fn broker_count(&self) -> usize {
        self.settled.borrow().as_ref().map_or(0, |members| members.brokers.len())
    }

    /// How long ago the view was last confirmed, if it ever was.
    pub fn age(&self) -> Option<Duration> {
        self.confirmed.lock().map(|at| at.elapsed().unwrap_or_default())
    }

    /// Notes that the view in force was current `at` that time.
    pub fn confirm(&self, at: SystemTime) {
        *self.confirmed.lock() = Some(at);
    }

    /// Refuses a new session without a view, or with keys that may long have been revoked.
    pub fn check_admitting(&self) -> Result<(), RequestError> {
        let why = match (self.age(), self.max_stale) {
            (None, _) => "it has not yet reached its control plane".into(),
            (Some(age), Some(bound)) if age > bound => format!(
                "it has not reached its control plane for {} s, which is over \
                 controlplane_max_stale_ms",
                age.as_secs()
            ),
            _ => return Ok(()),
        };
        Err(RequestError::refused(Code::Unavailable, why))
    }

    /// Asks for a sync, and returns once one that began after this call has succeeded or failed.
    /// Cancel safe.
    pub async fn refresh(&self) {
        let begun = self.syncs_begun.load(SeqCst);
        self.sync_wanted.notify_one();
        let _ = self.syncs_ended.subscribe().wait_for(|&ended| ended > begun).await;
    }

    /// Returns once [`refresh`](Self::refresh) has asked for a sync.
    pub async fn sync_wanted(&self) {
        self.sync_wanted.notified().await;
    }

    /// Notes that a sync begins, and gives its number, from 1.
    pub fn begin_sync(&self) -> u64 {
        self.syncs_begun.fetch_add(1, SeqCst) + 1
    }

    /// Notes that the sync with `number` has succeeded or failed.
    pub fn end_sync(&self, number: u64) {
        self.syncs_ended.send_replace(number);
    }

    /// Where a client on `side` reaches the owner of a stream or a cache key.
    pub(super) fn owner(&self, name: &[u8], side: Side) -> Option<String> {
        self.latest.read().as_ref().and_then(|members| members.owner(name, side))
    }

    /// By how many versions `theirs` is ahead of the view in force, if the two can be compared.
    pub(super) fn lag(&self, theirs: &ViewId) -> Option<u64> {
        let settled = self.settled.borrow();
        let ours = &settled.as_ref()?.id;
        (theirs.cluster == ours.cluster).then(|| theirs.version.saturating_sub(ours.version))
    }

    /// Takes on the brokers of `view`, if they are new. `reassign` is given this broker's share.
    pub(crate) fn change<K>(
        &self,
        view: &control_plane::View<K>,
        reassign: impl FnOnce(Share, Handover),
    ) {
        let (before, members) = (self.settled.borrow().clone(), Members::new(view));
        if before.as_ref().is_some_and(|before| before.id == members.id) {
            return;
        }
        let (share, handover) = (members.share(&self.me), members.handover(before.as_deref()));
        let brokers = Vec::from_iter(members.brokers.iter().map(|broker| &broker.id));
        tracing::info!(version = members.id.version, ?brokers, "the cluster has changed");
        if before.is_some() && handover == Handover::Afresh {
            tracing::warn!(
                "this broker was expired or missed a view: its cache and epochs start anew"
            );
        }
        let members = Some(Arc::new(members));
        *self.latest.write() = members.clone();
        reassign(share, handover);
        self.settled.send_replace(members);
    }
}

//! A broker's place in a cluster: the view that it serves from, its lease, and how fresh they are.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use felix_core::{Handover, Lease, Share};
use felix_fila_wire::control_plane::{self, Broker};
use felix_fila_wire::felix::cluster::{Via, View, ViewId};
use felix_fila_wire::felix::error::{Code, RequestError};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::lease::SharedLease;
use super::members::{Members, Side, handovers};

/// What the broker knows of its cluster. The server's sync with the control plane keeps it fresh.
pub struct Membership {
    me: Broker,
    timing: Timing,
    lease: SharedLease,
    /// Set before the hub and the cache take it on, so that their redirects point the right way.
    latest: RwLock<Option<Arc<Members>>>,
    /// Set after they have.
    applied: watch::Sender<Option<Arc<Members>>>,
    /// When the control plane last said that the view is current.
    confirmed: Mutex<Option<SystemTime>>,
    /// When it last renewed the lease, on the lease's clock.
    renewed: Mutex<Duration>,
    sync_wanted: Notify,
    syncs_begun: AtomicU64,
    syncs_ended: watch::Sender<u64>,
}

/// The times that a member goes by.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// How long a renewal of its lease is good for.
    pub lease: Duration,
    /// How often it syncs.
    pub sync_interval: Duration,
    /// It admits no new session on a view that is older.
    pub max_stale: Option<Duration>,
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
    /// The membership of broker `me`.
    pub fn new(me: Broker, timing: Timing) -> Self {
        Self {
            lease: SharedLease::new(Lease::new(me.id.clone(), timing.lease)),
            me,
            timing,
            latest: RwLock::default(),
            applied: watch::Sender::default(),
            confirmed: Mutex::default(),
            renewed: Mutex::default(),
            sync_wanted: Notify::new(),
            syncs_begun: 0.into(),
            syncs_ended: watch::Sender::default(),
        }
    }

    /// This broker, as it describes itself.
    pub fn me(&self) -> &Broker {
        &self.me
    }

    /// How often the broker syncs.
    pub fn sync_interval(&self) -> Duration {
        self.timing.sync_interval
    }

    /// The broker's lease.
    pub fn lease(&self) -> &SharedLease {
        &self.lease
    }

    /// The view for a client on `side`, once there is one.
    pub fn view(&self, side: Side) -> Option<View> {
        let interval_ms = self.timing.sync_interval.as_millis() as u64;
        self.applied.borrow().as_ref().map(|members| members.view(&self.me, interval_ms, side))
    }

    /// The changes from now on.
    pub fn changes(&self) -> Changes {
        Changes(self.applied.subscribe())
    }

    /// The side of a client that came `via` an address, and arrived at `local`.
    pub fn side(&self, via: &Via, local: SocketAddr) -> Side {
        Side::of(via, local, &self.me)
    }

    /// How many brokers are in the view.
    pub fn broker_count(&self) -> usize {
        self.applied.borrow().as_ref().map_or(0, |members| members.brokers.len())
    }

    /// Where NATS clients reach the brokers in the view.
    pub fn nats_addrs(&self) -> Vec<String> {
        let members = self.applied.borrow();
        members.iter().flat_map(|it| &it.brokers).filter_map(|it| it.nats_addr.clone()).collect()
    }

    /// How long ago the view was last confirmed, if it ever was.
    pub fn age(&self) -> Option<Duration> {
        self.confirmed.lock().map(|at| at.elapsed().unwrap_or_default())
    }

    /// Notes that the view in force was current `at` that time.
    pub fn confirm(&self, at: SystemTime) {
        *self.confirmed.lock() = Some(at);
    }

    /// Renews the lease, since the control plane has `view`, and was `asked` at that time on the
    /// lease's clock.
    pub fn renew(&self, view: &ViewId, asked: Duration) {
        self.lease.update(|lease, _| lease.renew(view, asked));
        let mut renewed = self.renewed.lock();
        *renewed = asked.max(*renewed);
    }

    /// How long ago the control plane last renewed the lease, or else the broker started.
    pub fn silence(&self) -> Duration {
        self.lease.now().saturating_sub(*self.renewed.lock())
    }

    /// Refuses a new session without a view, or with keys that may long have been revoked.
    pub fn check_admitting(&self) -> Result<(), RequestError> {
        let why = match (self.age(), self.timing.max_stale) {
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

    /// Asks for a sync, and does not wait for it.
    pub fn want_sync(&self) {
        self.sync_wanted.notify_one();
    }

    /// Returns once a sync has been asked for.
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
        let applied = self.applied.borrow();
        let ours = &applied.as_ref()?.id;
        (theirs.cluster == ours.cluster).then(|| theirs.version.saturating_sub(ours.version))
    }

    /// Takes on the brokers of `view`, if they are new. `reassign` is given each share that this
    /// broker must take on.
    pub(crate) fn change<K>(
        &self,
        view: &control_plane::View<K>,
        mut reassign: impl FnMut(Share, Handover),
    ) {
        let (before, members) = (self.applied.borrow().clone(), Members::new(view));
        if before.as_ref().is_some_and(|before| before.id == members.id) {
            return;
        }
        let adoption = members.adoption(before.as_deref(), &self.me.id);
        let brokers = Vec::from_iter(members.brokers.iter().map(|broker| &broker.id));
        tracing::info!(version = members.id.version, ?brokers, "the cluster has changed");
        if before.is_some() && adoption.contenders.is_none() {
            tracing::warn!(
                "this broker was expired or missed too many views: its cache and epochs start anew"
            );
        }
        let members = Some(Arc::new(members));
        *self.latest.write() = members.clone();
        let handovers = handovers(&adoption, &self.me.id);
        self.lease.update(|lease, now| lease.adopt(adoption, now));
        handovers.into_iter().for_each(|(share, handover)| reassign(share, handover));
        self.lease.update(|lease, _| lease.applied());
        self.applied.send_replace(members);
    }
}

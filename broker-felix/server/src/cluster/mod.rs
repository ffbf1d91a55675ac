//! A broker's place in a cluster: the view that it serves from, and what clients are told of it.

mod plane;
mod roster;
mod routing;
mod saved;
mod sync;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use felix_fila_wire::control_plane::{self, Report, ViewId};
use felix_fila_wire::felix::cluster::{Via, View};
use felix_fila_wire::felix::error::{Code, RequestError};
use parking_lot::{Mutex, RwLock};
use plane::Plane;
use roster::Roster;
pub(crate) use roster::Side;
pub(crate) use routing::Routing;
use saved::Saved;
pub(crate) use sync::{change, follow, leave};
use tokio::sync::{Notify, watch};

use crate::broker::first_epoch;
use crate::{Config, Error};

pub(crate) struct Cluster {
    me: control_plane::Broker,
    plane: Plane,
    saved: Saved,
    /// How old the view may be for a new session, if auth is on.
    max_stale: Option<Duration>,
    /// The view in force. It is locked while another is put in force.
    applied: Mutex<Option<ViewId>>,
    /// Set before the hub and the cache take it on, so that their redirects point the right way.
    latest: RwLock<Option<Arc<Roster>>>,
    /// Set after they have.
    settled: watch::Sender<Option<Arc<Roster>>>,
    /// When the control plane last vouched for the view.
    confirmed: Mutex<Option<SystemTime>>,
    hurry: Notify,
    syncs_begun: AtomicU64,
    syncs_ended: watch::Sender<u64>,
}

impl Cluster {
    /// The cluster that `config` names, if any, for a broker that is bound to `port`.
    pub(crate) fn new(config: &Config, port: u16) -> Result<Option<Self>, Error> {
        if !config.is_clustered() {
            return Ok(None);
        }
        let addr = config.advertised(port).to_string();
        let me = control_plane::Broker {
            id: addr.clone(),
            incarnation: first_epoch(),
            addr,
            external_addr: config.external_addr.as_ref().map(ToString::to_string),
            sync_interval_ms: config.controlplane_sync_interval_ms.into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let report = Report { broker: me, has: None, leaving: false, health: Default::default() };
        report.check().map_err(|why| Error::Cluster(format!("{why}; see advertise_addr")))?;
        let max_stale = Duration::from_millis(config.controlplane_max_stale_ms.into());
        Ok(Some(Self {
            me: report.broker,
            plane: Plane::new(config)?,
            saved: Saved::new(&config.state_path()),
            max_stale: config.auth_enabled.then_some(max_stale),
            applied: Mutex::default(),
            latest: RwLock::default(),
            settled: watch::Sender::default(),
            confirmed: Mutex::default(),
            hurry: Notify::new(),
            syncs_begun: 0.into(),
            syncs_ended: watch::Sender::default(),
        }))
    }

    /// The view for a client on `side`, once there is one.
    pub(crate) fn view(&self, side: Side) -> Option<View> {
        self.settled.borrow().as_ref().map(|roster| roster.view(&self.me, side))
    }

    /// A receiver that is told whenever the live brokers change.
    pub(crate) fn changes(&self) -> watch::Receiver<Option<Arc<Roster>>> {
        self.settled.subscribe()
    }

    /// Where a client on `side` reaches the owner of a stream or a cache key.
    pub(crate) fn owner(&self, name: &[u8], side: Side) -> Option<String> {
        self.latest.read().as_ref().and_then(|roster| roster.owner(name, side))
    }

    /// The side of a client that came `via` an address, and arrived at `local`.
    pub(crate) fn side(&self, via: &Via, local: SocketAddr) -> Side {
        Side::of(via, local, &self.me)
    }

    /// How many brokers are in the view, and how long ago it was last confirmed.
    pub(crate) fn standing(&self) -> (usize, Duration) {
        let brokers = self.settled.borrow().as_ref().map_or(0, |roster| roster.brokers.len());
        (brokers, self.age().unwrap_or_default())
    }

    /// Refuses a new session without a view, or with keys that may long have been revoked.
    pub(crate) fn check_admitting(&self) -> Result<(), RequestError> {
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

    fn age(&self) -> Option<Duration> {
        self.confirmed.lock().map(|at| at.elapsed().unwrap_or_default())
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(self.me.sync_interval_ms)
    }

    /// Returns once a sync that began after this call has succeeded or failed. Cancel safe.
    async fn refresh(&self) {
        let begun = self.syncs_begun.load(SeqCst);
        self.hurry.notify_one();
        let _ = self.syncs_ended.subscribe().wait_for(|&ended| ended > begun).await;
    }
}

//! Keeping the broker in its cluster: fetching each view, keeping its lease renewed, and leaving.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use felix_broker::meters::Meters;
use felix_broker::stats::Stats;
use felix_fila_wire::control_plane::{SYNC_PATH, Synced};
use felix_fila_wire::felix::error::RequestError;
use futures_util::future::join;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::follower::{Asked, Follower};
use super::member::ControlPlane;
use super::peer_renewal::PeerRenewer;
use super::renewal::Renewer;
use super::reporter::{Purpose, Reporter};
use crate::limits::{LEAVE_TIMEOUT, RENEWAL_INTERVAL, SYNC_SPACING};

/// Keeps the broker in its cluster.
pub(crate) struct Syncer {
    plane: ControlPlane,
    follower: Arc<Follower>,
    reporter: Reporter,
    meters: Arc<Meters>,
}

impl Syncer {
    pub(crate) fn new(
        plane: ControlPlane,
        follower: Follower,
        stats: Arc<Stats>,
        meters: Arc<Meters>,
    ) -> Self {
        let reporter = Reporter::new(plane.membership(), stats);
        Self { plane, follower: Arc::new(follower), reporter, meters }
    }

    /// Syncs and renews the lease until `stop`, and then leaves the cluster.
    pub(crate) async fn run(&self, stop: impl Future<Output = ()>) {
        let Self { plane, follower, reporter, .. } = self;
        let (leaving, renewer) = (CancellationToken::new(), Renewer { plane, follower, reporter });
        let mut reporting = pin!(join(self.keep_syncing(&leaving), renewer.run(&leaving)));
        let until_stopped = async {
            tokio::select! {
                _ = &mut reporting => return,
                () = stop => leaving.cancel(),
            }
            // A report that was abandoned could arrive after the last one, and join the broker
            // again.
            let _ = timeout(LEAVE_TIMEOUT, reporting).await;
        };
        tokio::select! {
            () = until_stopped => {}
            () = PeerRenewer::new(&plane.membership, plane.peer_tls.clone()).run() => {}
        }
        self.leave().await;
    }

    /// Returns once the broker is `leaving` and has no report under way.
    async fn keep_syncing(&self, leaving: &CancellationToken) {
        let membership = &self.plane.membership;
        let interval = membership.sync_interval();
        let mut failing = false;
        while !leaving.is_cancelled() {
            let (begun, number) = (Instant::now(), membership.begin_sync());
            let outcome = self.sync(Purpose::Sync).await;
            match &outcome {
                Ok(()) if failing => tracing::info!("the control plane answers"),
                Ok(()) => {}
                Err(_) if failing => {}
                Err(error) => tracing::warn!("cannot sync, and will keep trying: {error}"),
            }
            failing = outcome.is_err();
            self.meters.failed_syncs.fetch_add(failing.into(), Relaxed);
            if failing && number == 1 {
                let follower = self.follower.clone();
                let _ = spawn_blocking(move || follower.restore()).await;
            }
            membership.end_sync(number);
            let pause = if failing { interval.min(RENEWAL_INTERVAL) } else { interval };
            let rest = async {
                let _ = timeout_at(begun + pause, membership.sync_wanted()).await;
                sleep_until(begun + SYNC_SPACING).await;
            };
            leaving.run_until_cancelled(rest).await;
        }
    }

    /// Hands the broker's streams and keys to the others, and waits for its clients to follow them.
    async fn leave(&self) {
        let changes = self.plane.membership.changes();
        // First, since its successors do not wait for a broker that has left.
        self.plane.membership.lease().update(|lease, now| lease.surrender(now));
        if !matches!(timeout(LEAVE_TIMEOUT, self.sync(Purpose::Leave)).await, Ok(Ok(()))) {
            tracing::warn!("cannot tell the control plane, which will have to expire this broker");
        }
        let emptied = async {
            while changes.is_pending() && self.meters.connections.get() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, emptied).await;
    }

    async fn sync(&self, purpose: Purpose) -> Result<(), RequestError> {
        let monotonic = self.plane.membership.lease().now();
        let asked = Asked { wall: SystemTime::now(), monotonic };
        let report = self.reporter.report(purpose, self.follower.applied());
        let synced: Synced<_> = self.plane.client.call(SYNC_PATH, &report).await?;
        let follower = self.follower.clone();
        let _ = spawn_blocking(move || follower.follow(synced.view, asked, report.leaving)).await;
        Ok(())
    }
}

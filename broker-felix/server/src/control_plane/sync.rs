//! The broker's heartbeat to the control plane, whose answer is the latest view.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use felix_broker::meters::Meters;
use felix_broker::stats::Stats;
use felix_fila_telemetry::Readiness;
use felix_fila_wire::control_plane::{Health, Report, SYNC_PATH, Synced};
use felix_fila_wire::felix::error::RequestError;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::follower::Follower;
use super::member::ControlPlane;
use crate::limits::{LEAVE_TIMEOUT, SYNC_SPACING};

/// Keeps the broker in its cluster.
pub(crate) struct Syncer {
    plane: ControlPlane,
    follower: Arc<Follower>,
    stats: Arc<Stats>,
    meters: Arc<Meters>,
}

impl Syncer {
    pub(crate) fn new(
        plane: ControlPlane,
        follower: Follower,
        stats: Arc<Stats>,
        meters: Arc<Meters>,
    ) -> Self {
        Self { plane, follower: Arc::new(follower), stats, meters }
    }

    /// Syncs until `stop`, and then leaves the cluster. The broker is ready while it admits
    /// sessions.
    pub(crate) async fn run(&self, readiness: &Readiness, stop: impl Future<Output = ()>) {
        let leaving = CancellationToken::new();
        let mut syncing = pin!(self.keep_syncing(readiness, &leaving));
        tokio::select! {
            () = &mut syncing => return,
            () = stop => leaving.cancel(),
        }
        // A report that was abandoned could arrive after the last one, and join the broker again.
        let _ = timeout(LEAVE_TIMEOUT, syncing).await;
        self.leave().await;
    }

    /// Returns once the broker is `leaving` and has no report under way.
    async fn keep_syncing(&self, readiness: &Readiness, leaving: &CancellationToken) {
        let membership = &self.plane.membership;
        let interval = Duration::from_millis(membership.me().sync_interval_ms);
        let mut failing = false;
        while !leaving.is_cancelled() {
            let (begun, number) = (Instant::now(), membership.begin_sync());
            let outcome = self.sync(false).await;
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
            readiness.set(membership.check_admitting().is_ok() && !leaving.is_cancelled());
            membership.end_sync(number);
            // A failure leaves two intervals before expiry, which is room for several more tries.
            let pause = interval / if failing { 4 } else { 1 };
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
        if !matches!(timeout(LEAVE_TIMEOUT, self.sync(true)).await, Ok(Ok(()))) {
            tracing::warn!("cannot tell the control plane, which will have to expire this broker");
        }
        let emptied = async {
            while changes.is_pending() && self.meters.connections.get() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(LEAVE_TIMEOUT, emptied).await;
    }

    async fn sync(&self, leaving: bool) -> Result<(), RequestError> {
        let (has, asked) = (self.follower.applied(), SystemTime::now());
        let broker = self.plane.membership.me().clone();
        let report = Report { broker, has, leaving, health: self.health() };
        let synced: Synced<_> = self.plane.client.call(SYNC_PATH, &report).await?;
        let follower = self.follower.clone();
        let _ = spawn_blocking(move || follower.follow(synced.view, asked, leaving)).await;
        Ok(())
    }

    fn health(&self) -> Health {
        let stats = self.stats.totals();
        Health {
            uptime_ms: self.stats.uptime().as_millis() as u64,
            connections: stats.connections,
            streams: stats.stream_count,
            subscribers: stats.subscriber_count,
            published: stats.published,
            delivered: stats.delivered,
            dropped: stats.shed + stats.dropped_at_queue + stats.dropped_at_lane,
            cache_bytes: stats.cache.bytes,
        }
    }
}

//! What the broker says of itself in each report.

use std::sync::Arc;

use felix_broker::cluster::Membership;
use felix_broker::stats::Stats;
use felix_fila_wire::control_plane::{Health, LeaseReport, MembershipId, Report};
use parking_lot::Mutex;

use super::follower::Applied;

/// What a report is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Sync,
    Renew,
    Leave,
}

pub(super) struct Reporter {
    membership: Arc<Membership>,
    stats: Arc<Stats>,
    /// As of the last sync. Reading it takes the cache's locks, for which no renewal may wait.
    health: Mutex<Health>,
}

impl Reporter {
    pub(super) fn new(membership: Arc<Membership>, stats: Arc<Stats>) -> Self {
        Self { membership, stats, health: Mutex::default() }
    }

    /// The report of a broker that `has` some view.
    pub(super) fn report(&self, purpose: Purpose, has: Option<Applied>) -> Report {
        let released = self.membership.lease().read(|lease, now| lease.released(now).cloned());
        let released =
            released.map(|view| MembershipId { cluster: view.cluster, membership: view.version });
        if purpose == Purpose::Sync {
            *self.health.lock() = self.read_health();
        }
        Report {
            broker: self.membership.me().clone(),
            // No claims have this digest, so one with no view enforces none that it could be asked for.
            claims: Some(has.as_ref().map_or(0, |has| has.claims)),
            has: has.map(|has| has.id),
            leaving: purpose == Purpose::Leave,
            health: *self.health.lock(),
            lease: Some(LeaseReport { renewal: purpose == Purpose::Renew, released }),
        }
    }

    fn read_health(&self) -> Health {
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

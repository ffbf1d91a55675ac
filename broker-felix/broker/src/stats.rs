//! What the broker holds, and what it has done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use felix_core::Hub;
use felix_fila_auth::Kind;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::stats::{self, MAX_ROWS};

use crate::blocking;
use crate::cache::Shards;
use crate::caller::Caller;
use crate::clock::Clock;
use crate::durable::Topics;
use crate::inboxes::Inboxes;
use crate::meters::Meters;
use crate::publish::Ingress;
use crate::subscribe::{Groups, Lanes};

/// Reads each part's figures.
pub struct Stats {
    pub(crate) hub: Arc<Hub>,
    pub(crate) cache: Arc<Shards>,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) topics: Option<Arc<Topics>>,
    pub(crate) inboxes: Arc<Inboxes>,
    pub(crate) groups: Groups,
    pub(crate) ingress: Ingress,
    pub(crate) meters: Arc<Meters>,
    pub(crate) clock: Clock,
}

impl Stats {
    /// The totals, with rows for streams and subscribers. Needs `admin:*`.
    pub async fn report(self: &Arc<Self>, caller: &Caller) -> Result<stats::Stats, RequestError> {
        caller.require("stats", Kind::Admin, "*")?;
        let this = self.clone();
        blocking::run(move || Ok(this.read(MAX_ROWS))).await
    }

    /// The totals alone, which name no stream, for the broker's own metrics and heartbeats.
    pub fn totals(&self) -> stats::Stats {
        self.read(0)
    }

    /// How many inboxes it has.
    pub fn inboxes(&self) -> usize {
        self.inboxes.count()
    }

    /// How many groups it has.
    pub fn groups(&self) -> usize {
        self.groups.count()
    }

    /// How long the broker has run.
    pub fn uptime(&self) -> Duration {
        self.clock.now()
    }

    fn read(&self, rows: usize) -> stats::Stats {
        let mut stats = self.hub.stats(rows);
        stats.connections = self.meters.connections.get();
        stats.published += self.meters.appended.load(Relaxed);
        stats.delivered += self.meters.replayed.load(Relaxed);
        stats.event_bytes += self.topics.as_deref().map_or(0, Topics::held_bytes) as u64;
        stats.shed = self.meters.shed.load(Relaxed);
        stats.ingress_bytes = self.ingress.in_use() as u64;
        stats.cache = self.cache.stats();
        (stats.subscriber_count, stats.subscribers) = self.lanes.stats(rows);
        stats
    }
}

//! Reading the gauges of a node, its queues and its cluster.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use ::metrics::{counter, gauge};
use fila_core::ByThrottle;
use fila_log::Log;
use foldhash::HashSet;

use crate::{
    budgets::Budgets,
    catalog::{Catalog, Part},
    meta::Meta,
    metrics::{THROTTLE, ThrottleMetrics, names::*, took_leads},
};

/// How long a refresh waits for the queues. One that is later keeps its last values.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Gauges {
    meta: Arc<Meta>,
    catalog: Arc<Catalog>,
    log: Log,
    budgets: Budgets,
    pub(crate) throttles: Arc<ThrottleMetrics>,
}

impl Gauges {
    pub(crate) fn new(meta: Arc<Meta>, catalog: Arc<Catalog>, log: Log, budgets: Budgets) -> Self {
        Self { meta, catalog, log, budgets, throttles: Arc::default() }
    }

    /// Call it before metrics are read. It blocks.
    pub fn refresh(&self) {
        self.refresh_cluster();
        let usage = self.log.usage();
        gauge!(DISK_USED).set(usage.disk_bytes as f64);
        gauge!(DISK_FREE).set(usage.free_bytes as f64);
        gauge!(DISK_HUNG).set(u8::from(self.log.is_hung()));
        gauge!(INDEX_USED).set(self.budgets.index.used() as f64);
        gauge!(INDEX_LIMIT).set(self.budgets.index.limit() as f64);
        let clocks = self.meta.clock.read();
        gauge!(CLOCK_SKEW).set((clocks.wall as f64 - clocks.time as f64) / 1000.0);
        let damage = self.meta.mesh.status.lock().damage.clone();
        gauge!(DAMAGED_GROUPS).set(damage.groups.len() as f64);
        gauge!(DAMAGED_MESSAGES).set(damage.waiting as f64);
        gauge!(SCRUB_PROGRESS).set(f64::from(damage.scrubbing.unwrap_or(100)) / 100.0);
        counter!(HEALED).absolute(damage.healed);
        counter!(LOST).absolute(damage.lost);
        counter!(SCRUBS).absolute(damage.scrubs);

        for part in self.catalog.parts() {
            if let Part::Topic(topic) = part {
                topic.measure();
            }
        }

        let (sender, answers) = mpsc::channel();
        self.catalog.all_kept().iter().for_each(|queue| queue.measure(&sender));
        drop(sender);
        let (mut waiting, deadline) = (ByThrottle::new(), Instant::now() + PATIENCE);
        while let Ok((name, count)) = answers.recv_timeout(deadline - Instant::now()) {
            *waiting.entry(name).or_default() += count;
        }

        let live: HashSet<Arc<str>> = self.meta.read(|registry| {
            registry.throttles().iter().map(|(name, _)| name.as_str().into()).collect()
        });
        for name in &live {
            let (usage, label) = (self.meta.grantor.usage(name), [(THROTTLE, name.clone())]);
            gauge!(ACTIVE_BUCKETS, &label).set(usage.active as f64);
            gauge!(BUCKETS_AT_LIMIT, &label).set(usage.at_limit as f64);
            gauge!(WAITING, &label).set(waiting.get(name).map_or(0.0, |count| *count as f64));
            counter!(LIMITED, &label).increment(0);
            counter!(TOKENS_EXPIRED, &label).increment(0);
        }
        self.throttles.retain(live);
    }

    fn refresh_cluster(&self) {
        let (mesh, mut queues) = (&self.meta.mesh, self.catalog.parts());
        queues.retain(|queue| queue.group().led_term().is_some());
        let is_up = |member: &u64| *member == mesh.me || mesh.member(*member).is_some();
        let underreplicated = queues.iter().filter(|queue| {
            queue.group().status().voters().filter(is_up).count() < queue.placement().nodes.len()
        });
        let leads_meta = self.meta.group.led_term().is_some();
        let groups = queues.iter().map(Part::group).chain(leads_meta.then_some(&*self.meta.group));
        let lag = groups.filter_map(|group| {
            let status = group.status();
            let slowest =
                status.members().map(|member| status.matched(member).unwrap_or(0)).min()?;
            Some(status.applied.saturating_sub(slowest) as usize)
        });
        for (name, level) in [
            (NODES, 1 + mesh.peers().len()),
            (NODES_UP, mesh.nodes_up().len()),
            (HAS_LEADER, self.meta.leader().is_ok().into()),
            (META_LEADER, leads_meta.into()),
            (QUEUES_LED, queues.len()),
            (QUEUES_LEADERLESS, self.catalog.leaderless()),
            (QUEUES_UNDERREPLICATED, underreplicated.count()),
            (REPLICATION_LAG, lag.max().unwrap_or(0)),
        ] {
            gauge!(name).set(level as f64);
        }
        took_leads(0);
    }
}

//! The node's metrics and spans.
//!
//! Counters move once per batch. Gauges are read only when a scrape or an export wants them.

mod catalogue;
mod cluster;
mod queue;
pub(crate) mod spans;

use std::{
    sync::{Arc, Weak, mpsc},
    time::{Duration, Instant},
};

use felix_fila_telemetry::{
    Export, ExportSettings, Grouping, forget_series, install_grouping, install_metrics,
};
use felix_fila_wire::fila::limits::DLQ_SUFFIX;
use fila_core::{ByThrottle, Outputs};
use foldhash::HashSet;
use metrics::{Label, counter, gauge, histogram};
use parking_lot::Mutex;

use self::catalogue::*;
pub(crate) use self::{
    cluster::took_leads,
    queue::{HookRuns, QueueMeters},
};
use crate::{Config, node::Node};

/// The label that names a queue.
pub(crate) const QUEUE: &str = "queue";
/// The label that names a throttle.
pub(crate) const THROTTLE: &str = "throttle";

/// How long a refresh waits for the queues. One that is later keeps its last values.
const PATIENCE: Duration = Duration::from_secs(2);

/// Where a queue says how many messages each throttle holds. Dropping it says that it is done.
pub(crate) type Waiting = mpsc::Sender<(Arc<str>, u64)>;

/// Brings a node's gauges up to date, once there is a node.
#[derive(Clone)]
pub(crate) struct Gauges(Arc<Mutex<Weak<Node>>>);

/// The throttles that have series.
#[derive(Default)]
pub(crate) struct ThrottleMeters(Mutex<HashSet<Arc<str>>>);

impl Gauges {
    pub(crate) fn new() -> Self {
        install_metrics();
        install_grouping(Grouping { group_of, maxima: &[OLDEST_AGE] });
        describe();
        Self(Arc::default())
    }

    /// Starts the export over OTLP, if there is a collector.
    pub(crate) fn export(&self, config: &Config) -> std::io::Result<Export> {
        let telemetry = &config.telemetry;
        let settings = ExportSettings {
            endpoint: telemetry.otlp_endpoint.clone(),
            service_name: telemetry.service_name.clone(),
            metrics_interval: telemetry.metrics_interval,
            trace_sample_ratio: telemetry.trace_sample_ratio,
        };
        Export::start(settings, self.refresher())
    }

    pub(crate) fn follow(&self, node: &Arc<Node>) {
        *self.0.lock() = Arc::downgrade(node);
    }

    /// The function to call before metrics are read. It blocks, and calls take turns.
    pub(crate) fn refresher(&self) -> impl Fn() + Send + Sync + use<> {
        let node = self.0.clone();
        move || node.lock().upgrade().iter().for_each(|node| refresh(node))
    }
}

/// What stands for a name in the totals. No queue or throttle can be called `*`, and dead letters
/// keep their suffix, so a rule that picks them out by it works on the totals too.
fn group_of(label: &Label) -> Option<&'static str> {
    match label.key() {
        QUEUE if label.value().ends_with(DLQ_SUFFIX) => Some("*.dlq"),
        QUEUE | THROTTLE => Some("*"),
        _ => None,
    }
}

fn refresh(node: &Node) {
    cluster::refresh(node);
    let usage = node.log.usage();
    gauge!(DISK_USED).set(usage.disk_bytes as f64);
    gauge!(DISK_FREE).set(usage.free_bytes as f64);

    let (sender, answers) = mpsc::channel();
    node.queues().iter().for_each(|queue| queue.measure(&sender));
    drop(sender);
    let (mut waiting, deadline) = (ByThrottle::new(), Instant::now() + PATIENCE);
    while let Ok((name, count)) = answers.recv_timeout(deadline - Instant::now()) {
        *waiting.entry(name).or_default() += count;
    }

    let live: HashSet<Arc<str>> = node.meta.read(|registry| {
        registry.throttles().iter().map(|(name, _)| name.as_str().into()).collect()
    });
    for name in &live {
        let (usage, label) = (node.tokens.usage(name), [(THROTTLE, name.clone())]);
        gauge!(ACTIVE_BUCKETS, &label).set(usage.active as f64);
        gauge!(BUCKETS_AT_LIMIT, &label).set(usage.at_limit as f64);
        gauge!(WAITING, &label).set(waiting.get(name).map_or(0.0, |count| *count as f64));
        counter!(LIMITED, &label).increment(0);
        counter!(TOKENS_EXPIRED, &label).increment(0);
    }
    let mut known = node.throttle_meters.0.lock();
    known.difference(&live).for_each(|gone| forget_series(THROTTLE, gone));
    *known = live;
}

impl ThrottleMeters {
    /// Takes what a queue's leader has counted.
    pub(crate) fn take(&self, outputs: &mut Outputs) {
        self.add(LIMITED, &mut outputs.limited);
        self.add(TOKENS_EXPIRED, &mut outputs.wasted);
    }

    fn add(&self, metric: &'static str, counts: &mut ByThrottle) {
        while let Some((name, count)) = counts.pop_first() {
            let mut known = self.0.lock();
            counter!(metric, THROTTLE => name.clone()).increment(count);
            known.insert(name);
        }
    }
}

/// What the log calls after each sync.
pub(crate) fn on_sync() -> Arc<dyn Fn(Duration, u64) + Send + Sync> {
    let latency = histogram!(FSYNC_LATENCY);
    Arc::new(move |took, _| latency.record(took))
}

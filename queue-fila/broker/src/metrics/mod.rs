//! The node's metrics.
//!
//! Counters move once per batch. Gauges are read only when a scrape or an export wants them.

pub(crate) mod names;
mod queue;
mod topic;

use std::sync::{Arc, mpsc};

use felix_fila_telemetry::{Grouping, forget_series, install_grouping, install_metrics};
use felix_fila_wire::fila::limits::DLQ_SUFFIX;
use fila_core::{ByThrottle, Outputs};
use fila_log::SyncObserver;
use foldhash::HashSet;
use metrics::{Label, counter, histogram};
use parking_lot::Mutex;

use self::names::*;
pub(crate) use self::{
    queue::{HookRuns, QueueMetrics},
    topic::TopicMetrics,
};

/// The label that names a queue.
pub const QUEUE: &str = "queue";
/// The label that names a topic.
pub const TOPIC: &str = "topic";
/// The label that names a throttle.
pub const THROTTLE: &str = "throttle";

/// Where a queue says how many messages each throttle holds. Dropping it says that it is done.
pub(crate) type Waiting = mpsc::Sender<(Arc<str>, u64)>;

/// The throttles that have series.
#[derive(Default)]
pub(crate) struct ThrottleMetrics(Mutex<HashSet<Arc<str>>>);

/// Starts recording, and describes every metric. Each shows at most `most_series` by their names.
pub fn install(most_series: usize) {
    install_metrics();
    install_grouping(Grouping { group_of, maxima: &[OLDEST_AGE, BINDING_FILL], most_series });
    describe();
}

pub(crate) fn took_leads(groups: usize) {
    counter!(LEADER_CHANGES).increment(groups as u64);
}

/// What stands for a name in the totals. No queue or throttle can be called `*`, and dead letters
/// keep their suffix, so a rule that picks them out by it works on the totals too.
fn group_of(label: &Label) -> Option<&'static str> {
    match label.key() {
        QUEUE if label.value().ends_with(DLQ_SUFFIX) => Some("*.dlq"),
        QUEUE | TOPIC | THROTTLE => Some("*"),
        _ => None,
    }
}

impl ThrottleMetrics {
    /// Takes what a queue's leader has counted.
    pub(crate) fn take(&self, outputs: &mut Outputs) {
        self.add(LIMITED, &mut outputs.limited);
        self.add(TOKENS_EXPIRED, &mut outputs.wasted);
    }

    /// Drops the series of every throttle that is not `live`.
    pub(crate) fn retain(&self, live: HashSet<Arc<str>>) {
        let mut known = self.0.lock();
        known.difference(&live).for_each(|gone| forget_series(THROTTLE, gone));
        *known = live;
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
pub fn on_sync() -> SyncObserver {
    let latency = histogram!(FSYNC_LATENCY);
    Arc::new(move |took, _| latency.record(took))
}

//! The series of one topic and its bindings, which last as long as this node leads it.

use std::sync::Arc;

use felix_fila_telemetry::forget_series;
use felix_fila_wire::fila::topics::TopicReport;
use metrics::{Counter, counter, gauge};

use super::{QUEUE, TOPIC, names::*};

pub(crate) struct TopicMetrics {
    name: Arc<str>,
    /// The records that were added and the appends that were refused, with their counters.
    counts: [(u64, Counter); 2],
}

impl TopicMetrics {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let mut metrics = Self { name, counts: [(0, Counter::noop()), (0, Counter::noop())] };
        metrics.reset();
        metrics
    }

    /// Drops the series of its bindings. Those that remain come back with the next reading.
    pub(crate) fn reset(&mut self) {
        forget_series(TOPIC, &self.name);
        for ((count, counter), name) in self.counts.iter_mut().zip([PUBLISHED, PUBLISHES_REFUSED]) {
            *counter = counter!(name, TOPIC => self.name.clone());
            counter.absolute(*count);
        }
    }

    pub(crate) fn count(&mut self, added: u64, refused: u64) {
        for ((count, counter), more) in self.counts.iter_mut().zip([added, refused]) {
            *count += more;
            counter.increment(more);
        }
    }

    pub(crate) fn show(name: &Arc<str>, report: &TopicReport) {
        let most = report.settings.max_bytes.unwrap_or(u64::MAX) as f64;
        for (metric, level) in [
            (TOPIC_RECORDS, report.records),
            (TOPIC_SIZE, report.bytes),
            (TOPIC_STREAMS, report.stream_count),
        ] {
            gauge!(metric, TOPIC => name.clone()).set(level as f64);
        }
        for binding in &report.bindings {
            let labels = [(TOPIC, name.clone()), (QUEUE, binding.queue.as_str().into())];
            gauge!(BINDING_LAG, &labels).set(binding.lag as f64);
            gauge!(BINDING_FILL, &labels).set(binding.lag_bytes as f64 / most);
            counter!(BINDING_LOST, &labels).absolute(binding.lost);
        }
    }
}

impl Drop for TopicMetrics {
    fn drop(&mut self) {
        forget_series(TOPIC, &self.name);
    }
}

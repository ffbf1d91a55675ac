//! The series of one topic and its bindings, which last as long as this node leads it.

use std::sync::Arc;

use felix_fila_telemetry::{forget_series, forget_series_of};
use felix_fila_wire::fila::topics::TopicReport;
use metrics::{Counter, counter, gauge};

use super::{QUEUE, TOPIC, names::*};

pub(crate) struct TopicMetrics {
    name: Arc<str>,
    published: Counter,
    refused: Counter,
}

impl TopicMetrics {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let [published, refused] =
            [PUBLISHED, PUBLISHES_REFUSED].map(|metric| counter!(metric, TOPIC => name.clone()));
        Self { name, published, refused }
    }

    /// Drops the series of its bindings. Those that remain come back with the next reading.
    pub(crate) fn reset(&self) {
        let is_of_binding = |name: &str| [BINDING_LAG, BINDING_FILL, BINDING_LOST].contains(&name);
        forget_series_of(is_of_binding, TOPIC, &self.name);
    }

    pub(crate) fn count(&self, added: u64, refused: u64) {
        self.published.increment(added);
        self.refused.increment(refused);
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
            gauge!(BINDING_LOST, &labels).set(binding.lost as f64);
        }
    }
}

impl Drop for TopicMetrics {
    fn drop(&mut self) {
        forget_series(TOPIC, &self.name);
    }
}

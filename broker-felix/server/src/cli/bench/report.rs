//! The figures that a run reports.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::Value;

/// How long the subscribers may stay silent while events are still due, before a run gives up.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// The figures of a run, in the order shown.
pub(super) type Report = Vec<(&'static str, Value)>;

/// Latencies, to three figures.
#[derive(Debug)]
pub(super) struct Latencies(pub(super) Histogram<u64>);

impl Latencies {
    pub(super) fn new() -> Self {
        Self(Histogram::new(3).expect("three figures are allowed"))
    }

    pub(super) fn record(&mut self, latency: Duration) {
        let _ = self.0.record(latency.as_micros() as u64);
    }

    pub(super) fn report(&self) -> Report {
        let figure = |(name, quantile)| (name, self.0.value_at_quantile(quantile).into());
        let quantiles = [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999), ("max_us", 1.0)];
        quantiles.into_iter().filter(|_| !self.0.is_empty()).map(figure).collect()
    }
}

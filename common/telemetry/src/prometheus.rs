//! The process's one metrics recorder.

use std::sync::OnceLock;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// Histograms hold their raw samples until upkeep or a scrape folds them into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Every histogram is of seconds, from one stage of a publish to a long wait in a queue.
const BUCKETS: &[f64] = &[
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
    0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 3600.0,
];

/// Makes the `metrics` macros record for `/metrics`. A handle made earlier records nothing.
///
/// Later calls do nothing, so servers that share a process share their series.
pub fn install_metrics() {
    handle();
}

pub(crate) fn handle() -> &'static PrometheusHandle {
    static HANDLE: OnceLock<PrometheusHandle> = OnceLock::new();
    HANDLE.get_or_init(|| {
        let builder = PrometheusBuilder::new().with_recommended_naming(true);
        let recorder = builder.set_buckets(BUCKETS).expect("there are buckets").build_recorder();
        let handle = recorder.handle();
        if metrics::set_global_recorder(recorder).is_err() {
            tracing::warn!("another metrics recorder is installed, so /metrics stays empty");
        }
        // A thread, because the recorder outlives any one server and its runtime.
        let kept = handle.clone();
        let upkeep = move || {
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                kept.run_upkeep();
            }
        };
        std::thread::Builder::new().name("metrics".into()).spawn(upkeep).expect("a thread starts");
        handle
    })
}

//! The metrics of whichever node is running, and their export.

use std::sync::{Arc, Weak};

use felix_fila_telemetry::{Export, ExportSettings};
use fila_broker::Gauges;
use parking_lot::Mutex;

use crate::config::Config;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Metrics(Arc<Mutex<Weak<Gauges>>>);

impl Metrics {
    pub(crate) fn install(config: &Config) -> Self {
        fila_broker::metrics::install(config.telemetry.max_series);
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

    pub(crate) fn follow(&self, gauges: &Arc<Gauges>) {
        *self.0.lock() = Arc::downgrade(gauges);
    }

    /// The function to call before metrics are read. It blocks, and calls take turns.
    pub(crate) fn refresher(&self) -> impl Fn() + Send + Sync + use<> {
        let gauges = self.0.clone();
        move || gauges.lock().upgrade().iter().for_each(|gauges| gauges.refresh())
    }
}

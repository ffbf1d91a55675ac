//! Logs, metrics, traces and health endpoints.
//!
//! A server calls [`init_server_logs`] once, and [`install_metrics`] before it makes any
//! metric handle, announces each socket with [`listening`], serves [`router`], and
//! starts an [`Export`], which gives it a [`Tracer`].
//!
//! A metric is recorded once, through the `metrics` macros, under a dotted name. OTLP shows that
//! name. Prometheus shows it with underscores, then its unit, then `_total` if it is a counter.

mod health;
mod histogram;
mod log_queue;
mod logs;
mod otlp;
mod prometheus;
mod registry;
mod series;
mod settings;
mod totals;
mod traceparent;
mod tracer;

pub use health::{Readiness, View, health_checks, router, router_with, scrape};
pub use log_queue::LogGuard;
pub use logs::{LogFormat, init_logs, init_server_logs, listening};
pub use opentelemetry::trace::SpanKind;
pub use otlp::{Export, adopt_otel_variables};
pub use registry::{forget_series, forget_series_of, install_grouping, install_metrics};
pub use settings::{Endpoint, ExportSettings, Ratio};
pub use totals::Grouping;
pub use traceparent::{TRACEPARENT, is_plainly_unsampled};
pub use tracer::{Span, Tracer};

/// The instrumentation scope of every metric and span.
const SCOPE: &str = "felix-fila";

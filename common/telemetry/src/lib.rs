//! Logs, metrics and health endpoints.
//!
//! A binary calls [`init_logs`] once. A server calls [`install_metrics`] before it makes any metric
//! handle, announces each socket with [`listening`], and hands [`router`], merged with any routes
//! of its own, to [`serve`].

mod health;
mod http;
mod logs;
mod prometheus;

pub use health::{Readiness, router, router_with};
pub use http::serve;
pub use logs::{init_logs, listening};
pub use prometheus::install_metrics;

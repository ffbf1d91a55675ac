//! The routes `/metrics`, `/live` and `/ready`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Whether a server should be sent traffic. It starts out not ready, and clones share the answer.
#[derive(Debug, Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    /// Changes what `/ready` answers.
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Relaxed);
    }

    /// What `/ready` answers.
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// `/metrics` in Prometheus's text format, `/live`, and `/ready`, which is 503 until `readiness`
/// is set.
pub fn router(readiness: Readiness) -> Router {
    router_with(readiness, || {})
}

/// As [`router`], calling `before_scrape` first on each scrape, so that gauges can be read when
/// they are wanted instead of written on a hot path. It runs on a thread that may block.
pub fn router_with(
    readiness: Readiness,
    before_scrape: impl Fn() + Send + Sync + 'static,
) -> Router {
    let registry = crate::registry::global();
    let before_scrape = Arc::new(before_scrape);
    let metrics = async move || {
        let render = move || {
            before_scrape();
            crate::prometheus::render(&registry.families())
        };
        match tokio::task::spawn_blocking(render).await {
            Ok(text) => Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)),
            Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
        }
    };
    let ready = async move || match readiness.get() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/live", get(async || "live\n"))
        .route("/ready", get(ready))
}

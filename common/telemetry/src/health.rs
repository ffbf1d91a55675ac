//! The routes `/metrics`, `/live` and `/ready`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use metrics::Label;
use tokio::sync::Semaphore;

use crate::registry::{self, Family};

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

/// As [`router`], calling `before_scrape` first on each [`scrape`].
pub fn router_with(
    readiness: Readiness,
    before_scrape: impl Fn() + Send + Sync + 'static,
) -> Router {
    crate::install_metrics();
    let before_scrape = Arc::new(before_scrape);
    let metrics = async move || scrape(View::Everything, move || before_scrape()).await;
    health_checks(readiness).route("/metrics", get(metrics))
}

/// `/live` and `/ready` alone, for a server that answers `/metrics` itself.
pub fn health_checks(readiness: Readiness) -> Router {
    let ready = async move || match readiness.get() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new().route("/live", get(async || "live\n")).route("/ready", get(ready))
}

/// The answer to `/metrics`. `refresh` is called first, so that gauges can be read when they are
/// wanted instead of written on a hot path. It runs on a thread that may block.
pub async fn scrape(view: View, refresh: impl FnOnce() + Send + 'static) -> Response {
    // One page is made at a time, since each takes a thread and can take megabytes.
    static TURNS: Semaphore = Semaphore::const_new(1);
    let turn = TURNS.acquire().await;
    let render = move || {
        let _turn = turn;
        refresh();
        crate::prometheus::render(&view.families())
    };
    match tokio::task::spawn_blocking(render).await {
        Ok(text) => {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
        }
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

/// How much of the metrics a scrape shows.
pub enum View {
    /// Every series.
    Everything,
    /// The series whose labels all pass a test.
    Only(Box<dyn Fn(&Label) -> bool + Send>),
    /// The series added up, as [`install_grouping`](crate::install_grouping) has said.
    Totals,
}

impl View {
    fn families(&self) -> Vec<Family> {
        let registry = registry::global();
        match self {
            Self::Everything => registry.families(None),
            Self::Totals => registry.totals(),
            Self::Only(passes) => registry.families(Some(passes)),
        }
    }
}

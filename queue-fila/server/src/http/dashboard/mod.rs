//! The dashboard's files. They hold no data and need no key: the page is a client of the JSON API.

use axum::{
    Router,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY},
    routing::{MethodRouter, get},
};

use super::Current;

/// Nothing inline or from elsewhere runs, no string can become markup, and no site may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/dashboard/", $name), include_str!(concat!("assets/", $name)))),*]
    };
}

pub(super) fn routes() -> Router<Current> {
    let assets = assets![
        "api.js",
        "base.css",
        "chart.js",
        "diagnosis.js",
        "dialog.js",
        "dom.js",
        "format.js",
        "history.js",
        "icon.svg",
        "main.js",
        "page.js",
        "trouble.js",
        "views/actions.js",
        "views/bindings.js",
        "views/cluster.js",
        "views/job.js",
        "views/jobs.js",
        "views/messages.js",
        "views/overview.js",
        "views/queue.js",
        "views/records.js",
        "views/schedules.js",
        "views/store.js",
        "views/tenants.js",
        "views/throttles.js",
        "views/topic.js",
        "views/topics.js",
        "widgets.css",
        "widgets.js",
    ];
    let page = [("/", include_str!("assets/index.html"))];
    let files = page.into_iter().chain(assets);
    files.fold(Router::new(), |router, (path, text)| router.route(path, file(path, text)))
}

fn file(path: &str, text: &'static str) -> MethodRouter<Current> {
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    get(async move || {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (CACHE_CONTROL, "no-cache"),
            (REFERRER_POLICY, "same-origin"),
        ];
        (headers, text)
    })
}

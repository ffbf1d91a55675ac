//! The JSON API: the binary protocol's operations, for any language that has an HTTP client.

mod admin;
mod answer;
mod call;
mod enqueue;
mod input;
mod lease;
mod messages;
mod publish;
mod read;
mod routes;
mod settle;

use std::sync::LazyLock;

use axum::{
    Router,
    http::{HeaderValue, header::CACHE_CONTROL},
    middleware::map_response,
    response::Response,
    routing::get,
};
use felix_fila_http::{json, openapi::Document};
use serde_json::Value;

use super::Current;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let about = "A durable work queue that is fair to tenants, and durable topics. Any node takes \
                 any request. Times are Unix milliseconds. Requests with unknown fields are \
                 refused, and answers may gain fields.";
    let mut api = Document::new("Fila", env!("CARGO_PKG_VERSION"), about);
    messages::routes().iter().for_each(|route| route.describe(&mut api));
    routes::ADMIN.iter().for_each(|route| route.describe(&mut api));
    api.finish()
});

pub(super) fn routes() -> Router<Current> {
    let calls = routes::ADMIN.iter().map(|route| (route.path, route.handler()));
    messages::routes()
        .into_iter()
        .map(|route| (route.path, route.handler))
        .chain(calls)
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler))
        .route("/v1/openapi.json", get(async || json(&*DESCRIPTION)))
        .layer(map_response(async |mut response: Response| {
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            response
        }))
}

//! The JSON API: the binary protocol's operations, for any language that has an HTTP client.

mod admin;
mod enqueue;
mod input;
mod lease;

use std::sync::LazyLock;

use axum::{
    Router,
    http::{HeaderValue, header::CACHE_CONTROL},
    middleware::map_response,
    response::Response,
    routing::{MethodRouter, get, post},
};
use felix_fila_http::{Refusal, json};
use serde::Serialize;
use serde_json::Value;

use self::lease::{Ack, Extend, Nack, Release};
use super::Current;

type Answer = Result<Response, Refusal>;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let mut description: Value = serde_json::from_str(include_str!("openapi.json")).expect("JSON");
    description["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    description
});

pub(super) fn routes() -> Router<Current> {
    let calls = admin::ROUTES.iter().map(|route| (route.path, route.handler()));
    posts()
        .into_iter()
        .chain(calls)
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler))
        .route("/v1/openapi.json", get(async || json(&*DESCRIPTION)))
        .layer(map_response(async |mut response: Response| {
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            response
        }))
}

/// The routes that move messages.
fn posts() -> [(&'static str, MethodRouter<Current>); 8] {
    [
        ("/v1/queues/{queue}/messages", post(enqueue::one)),
        ("/v1/queues/{queue}/messages/batch", post(enqueue::batch)),
        ("/v1/queues/{queue}/lease", post(lease::take)),
        ("/v1/queues/{queue}/ack", post(lease::settle_one::<Ack>)),
        ("/v1/queues/{queue}/nack", post(lease::settle_one::<Nack>)),
        ("/v1/queues/{queue}/extend", post(lease::settle_one::<Extend>)),
        ("/v1/queues/{queue}/release", post(lease::settle_one::<Release>)),
        ("/v1/queues/{queue}/settle", post(lease::settle_batch)),
    ]
}

/// The answer to a batch: for each entry what it would get alone, and how many of them failed.
fn results<T: Serialize>(results: impl Iterator<Item = Result<T, Refusal>>) -> Response {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Entry<T> {
        Done(T),
        Failed(Value),
    }
    #[derive(Serialize)]
    struct Results<T> {
        failed: usize,
        results: Vec<Entry<T>>,
    }
    let entry = |result: Result<T, Refusal>| {
        result.map_or_else(|refusal| Entry::Failed(refusal.body()), Entry::Done)
    };
    let results: Vec<_> = results.map(entry).collect();
    let failed = results.iter().filter(|entry| matches!(entry, Entry::Failed(_))).count();
    json(&Results { failed, results })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_description_has_every_route_and_no_other() {
        let posts = posts().map(|(path, _)| format!("post {path}"));
        let calls = admin::ROUTES.iter().map(|route| {
            format!("{} {}", route.method.as_str().to_lowercase(), route.path.replace('*', ""))
        });
        let served: BTreeSet<_> = posts.into_iter().chain(calls).collect();
        let paths = DESCRIPTION["paths"].as_object().unwrap();
        let described = paths.iter().flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            methods.map(move |method| format!("{method} {path}"))
        });
        assert_eq!(served, described.collect());
    }
}

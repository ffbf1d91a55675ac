//! The API's description, from the types that its handlers read and write.

use axum::http::{Method, StatusCode};
use felix_fila_http::openapi::Document;
use serde_json::Value;

use super::events::Gap;
use super::{batch, cache, publish, subscribe};
use crate::event_json::EventJson;

pub(super) const STREAM: &str = "/v1/streams/{name}";
pub(super) const BATCH: &str = "/v1/streams/{name}/batch";
pub(super) const CACHE: &str = "/v1/cache/{*key}";

pub(super) fn document() -> Value {
    let about = "Publish events, subscribe by Server-Sent Events, and use the cache. Any broker \
                 of a cluster takes any request.";
    let mut api = Document::new("Felix", "1", about);
    describe_streams(&mut api);
    describe_cache(&mut api);
    api.finish()
}

fn describe_streams(api: &mut Document) {
    api.operation(
        &Method::POST,
        STREAM,
        "publish",
        "publish:NAME",
        "Publish the body as one event.",
    )
    .path(
        "A stream of up to 255 bytes, such as prices.eur. To subscribe, also a pattern in which \
             * is one part and a final > the rest.",
    )
    .query::<publish::Options>()
    .bytes_body()
    .answers::<publish::Published>();
    api.operation(
        &Method::POST,
        BATCH,
        "publishBatch",
        "publish:NAME",
        "Publish several events, in order.",
    )
    .path("A stream of up to 255 bytes.")
    .body::<batch::Batch>()
    .answers::<publish::Published>();
    api.operation(&Method::GET, STREAM, "subscribe", "subscribe:NAME", "Subscribe.")
        .query::<subscribe::Options>()
        .header("Last-Event-ID", "The last id received. It goes before `from`.")
        .answers_raw(
            "text/event-stream",
            "First the event `subscribed`. Then `message`, whose data is an Event, and `gap`, \
             whose data is a Gap. Last, if the broker ends the subscription for a reason, `end`, \
             with a code and a message.",
        );
    api.component::<EventJson>();
    api.component::<Gap>();
}

fn describe_cache(api: &mut Document) {
    let miss = "The key has no value.";
    api.operation(&Method::GET, CACHE, "cacheGet", "cache:KEY", "Read a value.")
        .path("Up to 4,096 bytes of UTF-8. It may hold slashes.")
        .answers_raw("application/octet-stream", "The value.")
        .fails(StatusCode::NOT_FOUND, miss);
    api.operation(&Method::PUT, CACHE, "cachePut", "cache:KEY", "Store the body.")
        .query::<cache::PutOptions>()
        .bytes_body()
        .answers_nothing();
    api.operation(&Method::DELETE, CACHE, "cacheDelete", "cache:KEY", "Remove a value.")
        .answers_nothing()
        .fails(StatusCode::NOT_FOUND, miss);
}

//! What a handler gives, and the answer to a batch.

use axum::{
    http::{HeaderValue, header::CONTENT_TYPE},
    response::Response,
};
use felix_fila_admission::Room;
use felix_fila_http::{ErrorBody, Peer, Refusal, Text, json};
use schemars::JsonSchema;
use serde::Serialize;

pub(super) type Answer = Result<Response, Refusal>;

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct Results<T> {
    /// How many results have an `error`.
    failed: usize,
    /// In the order of the request.
    results: Vec<Entry<T>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Entry<T> {
    Done(T),
    Failed(ErrorBody),
}

/// The answer to a batch: for each entry what it would get alone, and how many of them failed.
pub(super) fn results<T: Serialize>(results: impl Iterator<Item = Result<T, Refusal>>) -> Response {
    let entry = |result: Result<T, Refusal>| {
        result.map_or_else(|refusal| Entry::Failed(refusal.body()), Entry::Done)
    };
    let results: Vec<_> = results.map(entry).collect();
    let failed = results.iter().filter(|entry| matches!(entry, Entry::Failed(_))).count();
    json(&Results { failed, results })
}

/// The answer of the JSON in `text`, whose payloads were admitted in `room`.
pub(super) fn with_payloads(peer: &Peer, mut text: Text, room: Room) -> Response {
    text.put("\n");
    let mut response = peer.send(text, room);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

//! `/v1/cache/{key}`.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use bytes::Bytes;
use felix_fila_config::parse_duration;
use felix_fila_http::{Refusal, query};
use felix_fila_wire::felix::cache::{Operation, check_key};
use felix_fila_wire::felix::error::Outcome;
use serde::Deserialize;

use super::body;
use super::caller::{Call, refusal};
use crate::access;
use crate::cluster::Side;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PutOptions {
    ttl: Option<String>,
}

pub(super) async fn get(call: Call) -> Result<impl IntoResponse, Refusal> {
    permit(&call, &Operation::Get)?;
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")];
    Ok((headers, apply(&call, Operation::Get).await?))
}

pub(super) async fn delete(call: Call) -> Result<StatusCode, Refusal> {
    permit(&call, &Operation::Delete)?;
    apply(&call, Operation::Delete).await.map(|_| StatusCode::NO_CONTENT)
}

pub(super) async fn put(call: Call, uri: Uri, body: Body) -> Result<StatusCode, Refusal> {
    let ttl = query::<PutOptions>(&uri)?.ttl.as_deref().map(parse_duration).transpose();
    let ttl = ttl.map_err(|why| Refusal::invalid(format!("ttl: {why}")))?;
    if ttl == Some(Duration::ZERO) {
        let why = "a ttl of zero would store nothing; leave it out to keep the value";
        return Err(Refusal::invalid(why));
    }
    let ttl_ms = ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000));
    let put = |value| Operation::Put { value, ttl_ms: ttl_ms.try_into().unwrap_or(u64::MAX) };
    permit(&call, &put(Bytes::new()))?;
    let (value, _budget) = body::read(call.broker(), body).await.map_err(refusal)?;
    // A body that came in pieces has spare room, which the cache would keep and not count.
    apply(&call, put(Bytes::copy_from_slice(&value))).await.map(|_| StatusCode::NO_CONTENT)
}

fn permit(call: &Call, operation: &Operation) -> Result<(), Refusal> {
    let key = call.name.as_bytes();
    check_key(key).map_err(refusal)?;
    call.permit(access::Operation::Cache { key, operation })
}

async fn apply(call: &Call, operation: Operation) -> Result<Bytes, Refusal> {
    let (broker, key) = (call.broker(), Bytes::from(call.name.clone()));
    let value = match crate::cache::apply(broker, key, operation.clone(), Side::Inside) {
        Err(moved) if moved.outcome == Outcome::Redirect => {
            call.front.relay.cache(broker, &call.name, operation).await
        }
        outcome => outcome,
    };
    let miss = || Refusal::new(StatusCode::NOT_FOUND, "not_found", "the key has no value");
    value.map_err(refusal)?.ok_or_else(miss)
}

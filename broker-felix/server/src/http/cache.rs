//! `/v1/cache/{key}`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use bytes::Bytes;
use felix_broker::cache::{AllowedKey, Cache, Operation};
use felix_broker::publish::Ingress;
use felix_fila_config::parse_duration;
use felix_fila_http::{Refusal, query};
use felix_fila_wire::felix::error::Code;
use schemars::JsonSchema;
use serde::Deserialize;

use super::body;
use super::call::{Call, Shared};
use super::errors::refusal;
use crate::relay::Relay;

pub(super) struct Handlers {
    pub(super) cache: Arc<Cache>,
    /// The budget for a value until it is stored.
    pub(super) ingress: Ingress,
    pub(super) relay: Arc<Relay>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PutOptions {
    /// How long it lives, such as 30s or 5m. Without it, until it is evicted.
    ttl: Option<String>,
}

pub(super) async fn get(
    State(routes): Shared<Handlers>,
    call: Call,
) -> Result<impl IntoResponse, Refusal> {
    let key = routes.handlers.authorize(&call, &Operation::Get)?;
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")];
    Ok((headers, routes.handlers.apply(&call, key, Operation::Get).await?))
}

pub(super) async fn delete(
    State(routes): Shared<Handlers>,
    call: Call,
) -> Result<StatusCode, Refusal> {
    let key = routes.handlers.authorize(&call, &Operation::Delete)?;
    routes.handlers.apply(&call, key, Operation::Delete).await.map(|_| StatusCode::NO_CONTENT)
}

pub(super) async fn put(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let ttl = query::<PutOptions>(&uri)?.ttl.as_deref().map(parse_duration).transpose();
    let ttl = ttl.map_err(|why| Refusal::invalid(format!("ttl: {why}")))?;
    if ttl == Some(Duration::ZERO) {
        let why = "a ttl of zero would store nothing; leave it out to keep the value";
        return Err(Refusal::invalid(why));
    }
    let ttl_ms = ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000));
    let put = |value| Operation::Put { value, ttl_ms: ttl_ms.try_into().unwrap_or(u64::MAX) };
    let key = routes.handlers.authorize(&call, &put(Bytes::new()))?;
    let (value, _budget) = body::read(&routes.handlers.ingress, &call.peer, body).await?;
    routes.handlers.apply(&call, key, put(value)).await.map(|_| StatusCode::NO_CONTENT)
}

impl Handlers {
    fn authorize(&self, call: &Call, operation: &Operation) -> Result<AllowedKey, Refusal> {
        self.cache.authorize(&call.caller, call.name.clone().into(), operation).map_err(refusal)
    }

    async fn apply(
        &self,
        call: &Call,
        key: AllowedKey,
        operation: Operation,
    ) -> Result<Bytes, Refusal> {
        let value = match self.cache.apply(key, operation.clone()).await {
            Err(moved) if moved.code == Code::Moved => {
                self.relay.cache(&call.name, operation).await
            }
            outcome => outcome,
        };
        let miss = || Refusal::new(StatusCode::NOT_FOUND, "not_found", "the key has no value");
        value.map_err(refusal)?.ok_or_else(miss)
    }
}

//! `POST /v1/streams/{stream}` and its batch form.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use felix_broker::durable::Defaults;
use felix_broker::publish::{AllowedStream, Commit, Publish, Reserved};
use felix_fila_http::{Refusal, json, query};
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;
use felix_fila_wire::topic::{IDEMPOTENCY_HEADER, KEY_HEADER};
use schemars::JsonSchema;
use serde::Serialize;

use super::body;
use super::call::{Call, Shared};
use super::errors::refusal;
use crate::relay::Relay;

pub(super) struct Handlers {
    pub(super) publish: Arc<Publish>,
    pub(super) relay: Arc<Relay>,
}

/// The query of a single publish, in which `header` may be repeated.
#[derive(JsonSchema)]
pub(super) struct Options {
    /// NAME=VALUE, a header of the event.
    #[serde(default)]
    header: Vec<String>,
}

/// The position of the first event is null if another broker owns the stream and does not have
/// `ack_on_commit`.
#[derive(Serialize, JsonSchema)]
pub(super) struct Published {
    count: usize,
    epoch: Option<u64>,
    seq: Option<u64>,
}

impl Options {
    fn read(uri: &Uri) -> Result<Self, Refusal> {
        let value = |(name, value): (String, String)| (name == "header").then_some(value);
        let header = query::<Vec<_>>(uri)?.into_iter().map(value).collect::<Option<_>>();
        Ok(Self { header: header.ok_or_else(bad_query)? })
    }

    fn headers(&self) -> Result<Headers, Refusal> {
        let pairs = self.header.iter().map(|pair| pair.split_once('='));
        let pairs = pairs.collect::<Option<Vec<_>>>().ok_or_else(bad_query)?;
        Headers::from_pairs(pairs).map_err(refusal)
    }
}

fn bad_query() -> Refusal {
    Refusal::invalid("the query takes only header=NAME=VALUE")
}

/// What the request's own headers say of its events, for a durable stream.
fn defaults(request: &HeaderMap) -> Result<Defaults, Refusal> {
    let text = |name: &str| {
        let value = request.get(name).map(|value| String::from_utf8(value.as_bytes().into()));
        value.transpose().map_err(|_| Refusal::invalid(format!("{name} is not UTF-8")))
    };
    Ok(Defaults {
        key: text(KEY_HEADER)?,
        idempotency_key: text(IDEMPOTENCY_HEADER)?,
        origin: None,
    })
}

/// The body is the event, and each `header=NAME=VALUE` of the query one of its headers.
pub(super) async fn one(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let publish = &routes.handlers.publish;
    let stream = publish.authorize(&call.caller, &call.name).map_err(refusal)?;
    let headers = Options::read(&uri)?.headers()?;
    let (payload, budget) = body::read(publish.ingress(), &call.peer, body).await?;
    let records = Records::encode([(&headers, &payload[..])]);
    drop(payload);
    routes.handlers.commit(stream, records, budget, defaults(&request)?).await
}

pub(super) async fn batch(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let publish = &routes.handlers.publish;
    let stream = publish.authorize(&call.caller, &call.name).map_err(refusal)?;
    if uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Refusal::invalid("a batch takes no query; each event has its own headers"));
    }
    let (text, budget) = body::read(publish.ingress(), &call.peer, body).await?;
    let records = super::batch::parse(&text)?;
    drop(text);
    routes.handlers.commit(stream, records, budget, defaults(&request)?).await
}

impl Handlers {
    async fn commit(
        &self,
        stream: AllowedStream<'_>,
        records: Records,
        budget: Reserved,
        defaults: Defaults,
    ) -> Result<Response, Refusal> {
        let count = records.count();
        let first =
            match self.publish.commit(stream, records, budget, defaults).await.map_err(refusal)? {
                Commit::Done(first) => first,
                Commit::NotOwned(records, _budget) => {
                    self.relay.publish(stream.name(), &records).await.map_err(refusal)?
                }
            };
        let (epoch, seq) = first.map(|first| (first.epoch, first.seq)).unzip();
        Ok(json(&Published { count, epoch, seq }))
    }
}

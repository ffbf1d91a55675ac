//! `POST /v1/streams/{stream}` and its batch form.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BytesMut;
use felix_broker::publish::{AllowedStream, Commit, Publish, Reserved};
use felix_fila_http::{Refusal, json, query};
use felix_fila_wire::felix::records::{self, Records};
use felix_fila_wire::headers::Headers;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::body;
use super::call::{Call, Shared};
use super::errors::refusal;
use super::relay::Relay;

pub(super) struct Handlers {
    pub(super) publish: Arc<Publish>,
    pub(super) relay: Arc<Relay>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    #[schemars(length(min = 1))]
    events: Vec<NewEvent>,
}

/// It has one of `payload` and `payload_base64`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewEvent {
    #[serde(default)]
    headers: BTreeMap<String, String>,
    payload: Option<String>,
    #[schemars(extend("contentEncoding" = "base64"))]
    payload_base64: Option<String>,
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

/// The body is the event, and each `header=NAME=VALUE` of the query one of its headers.
pub(super) async fn one(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    body: Body,
) -> Result<Response, Refusal> {
    let publish = &routes.handlers.publish;
    let stream = publish.authorize(&call.caller, &call.name).map_err(refusal)?;
    let headers = Options::read(&uri)?.headers()?;
    let (payload, budget) = body::read(publish.ingress(), body).await.map_err(refusal)?;
    let records = Records::encode([(&headers, &payload[..])]);
    drop(payload);
    routes.handlers.commit(stream, records, budget).await
}

pub(super) async fn batch(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    body: Body,
) -> Result<Response, Refusal> {
    let publish = &routes.handlers.publish;
    let stream = publish.authorize(&call.caller, &call.name).map_err(refusal)?;
    if uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Refusal::invalid("a batch takes no query; each event has its own headers"));
    }
    let (text, budget) = body::read(publish.ingress(), body).await.map_err(refusal)?;
    let records = parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))?;
    drop(text);
    routes.handlers.commit(stream, records, budget).await
}

fn parse(text: &[u8]) -> Result<Records, Refusal> {
    let batch = serde_json::from_slice(text);
    let Batch { events } = batch.map_err(|why| Refusal::invalid(format!("bad JSON: {why}")))?;
    if events.is_empty() {
        return Err(Refusal::invalid("a batch has no events"));
    }
    let mut out = BytesMut::new();
    for (index, event) in events.into_iter().enumerate() {
        let invalid = |why: &str| Refusal::invalid(format!("events[{index}]: {why}"));
        let payload = match (event.payload, event.payload_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(text)) => {
                BASE64_STANDARD.decode(text).map_err(|_| invalid("payload_base64 is not base64"))?
            }
            _ => return Err(invalid("needs one of payload and payload_base64")),
        };
        let headers =
            Headers::from_pairs(event.headers).map_err(|why| invalid(&why.to_string()))?;
        records::put(&mut out, &headers, &payload);
    }
    Records::decode(out.freeze()).map_err(refusal)
}

impl Handlers {
    async fn commit(
        &self,
        stream: AllowedStream<'_>,
        records: Records,
        budget: Reserved,
    ) -> Result<Response, Refusal> {
        let count = records.count();
        let first = match self.publish.commit(stream, records, budget).await.map_err(refusal)? {
            Commit::Done(first) => first,
            Commit::NotOwned(records, _budget) => {
                self.relay.publish(stream.name(), records).await.map_err(refusal)?
            }
        };
        let (epoch, seq) = first.map(|first| (first.epoch, first.seq)).unzip();
        Ok(json(&Published { count, epoch, seq }))
    }
}

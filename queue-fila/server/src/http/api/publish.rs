//! Adding records to a topic.

use std::collections::BTreeMap;

use felix_fila_http::{Refusal, json};
use felix_fila_wire::{
    fila::WireError,
    headers::{self, Headers},
    records::Records,
    topic::{Append, Appended, KEY_BYTES},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    answer::{self, Answer},
    input::{Batch, Posted, text_or_base64},
};
use crate::http::caller::refusal;

pub(super) async fn one(posted: Posted<NewRecord>) -> Answer {
    let Posted { client, name, body, room: _room, .. } = posted;
    let mut results = client.publish(&name, vec![body.0]).await.map_err(refusal)?;
    Ok(json(&published(results.swap_remove(0))?))
}

pub(super) async fn batch(posted: Posted<NewRecords>) -> Answer {
    let Posted { client, name, body, room: _room, .. } = posted;
    let appends = body.records.0.into_iter().map(|record| record.0).collect();
    let results = client.publish(&name, appends).await.map_err(refusal)?;
    Ok(answer::results(results.into_iter().map(published)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `records`")]
pub(super) struct NewRecords {
    records: Batch<NewRecord>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Fields")]
#[schemars(with = "Fields")]
pub(super) struct NewRecord(Append);

/// It has one of `payload` and `payload_base64`, of at most 8 MiB.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "NewRecord")]
#[serde(deny_unknown_fields, expecting = "a record, such as {\"payload\": \"text\"}")]
struct Fields {
    payload: Option<String>,
    payload_base64: Option<String>,
    #[serde(default, deserialize_with = "headers::from_object")]
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Headers,
    /// Its stream, if not the one that has the topic's name.
    stream: Option<String>,
    /// Its fairness key in a bound queue.
    #[schemars(length(min = 1, max = KEY_BYTES))]
    key: Option<String>,
    /// A repeat in the same stream, within ten minutes, gives the first record's place.
    #[schemars(length(min = 1, max = KEY_BYTES))]
    idempotency_key: Option<String>,
}

impl TryFrom<Fields> for NewRecord {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let Fields { payload, payload_base64, headers, stream, key, idempotency_key } = fields;
        let payload = text_or_base64("payload", payload, payload_base64)?
            .ok_or("a record needs one of `payload` and `payload_base64`")?;
        let records = Records::of(&headers, &payload);
        Ok(Self(Append { stream, key, idempotency_key, records, ..Append::default() }))
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Published {
    /// Its place in the topic.
    position: u64,
    /// Its place in its stream.
    seq: u64,
    /// Its idempotency key was seen before.
    duplicate: bool,
}

fn published(result: Result<Appended, WireError>) -> Result<Published, Refusal> {
    let Appended { position, seq, duplicate } = result.map_err(refusal)?;
    Ok(Published { position, seq, duplicate })
}

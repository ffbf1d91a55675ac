//! Adding messages.

use std::collections::BTreeMap;

use felix_fila_http::{Refusal, json};
use felix_fila_wire::{
    fila::{Accepted, JobOptions, MessageId, NewMessage, WireError, limits},
    headers::{self, Headers},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    answer::{self, Answer},
    input::{Batch, Posted, text_or_base64},
};
use crate::http::caller::refusal;

pub(super) async fn one(posted: Posted<Message>) -> Answer {
    let Posted { client, name: queue, body, room: _room, .. } = posted;
    let mut results = client.enqueue(&queue, vec![body.0]).await.map_err(refusal)?;
    Ok(json(&enqueued(results.swap_remove(0))?))
}

pub(super) async fn batch(posted: Posted<Messages>) -> Answer {
    let Posted { client, name: queue, body, room: _room, .. } = posted;
    let messages = body.messages.0.into_iter().map(|message| message.0).collect();
    let results = client.enqueue(&queue, messages).await.map_err(refusal)?;
    Ok(answer::results(results.into_iter().map(enqueued)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `messages`")]
pub(super) struct Messages {
    messages: Batch<Message>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Fields")]
#[schemars(with = "Fields")]
pub(super) struct Message(NewMessage);

/// It has one of `payload` and `payload_base64`, of at most 8 MiB.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "NewMessage")]
#[serde(deny_unknown_fields, expecting = "a message, such as {\"payload\": \"text\"}")]
struct Fields {
    payload: Option<String>,
    payload_base64: Option<String>,
    #[serde(default, deserialize_with = "headers::from_object")]
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Headers,
    /// The tenant whose share it uses.
    #[schemars(length(min = 1, max = limits::KEY_BYTES))]
    fairness_key: Option<String>,
    /// The key's weight from now on.
    #[schemars(range(min = 1, max = limits::WEIGHT))]
    weight: Option<u16>,
    /// How long it waits before it may be delivered.
    #[schemars(range(max = limits::SPAN_MS))]
    delay_ms: Option<u64>,
    /// How long after its enqueue it expires.
    #[schemars(range(min = 1, max = limits::SPAN_MS))]
    ttl_ms: Option<u64>,
    /// A repeat within the dedup window gives the first message's id.
    #[schemars(length(min = 1, max = limits::KEY_BYTES))]
    idempotency_key: Option<String>,
    /// When it may be delivered, instead of `delay_ms`.
    at: Option<u64>,
    /// What it counts for, where shares or throttles are of costs.
    #[schemars(range(min = 1))]
    cost: Option<u32>,
    /// Its rank among its key's messages, the highest first.
    priority: Option<i16>,
    /// It takes the place of a waiting message with this key, fairness key and API key.
    #[schemars(length(min = 1, max = limits::KEY_BYTES))]
    replace: Option<String>,
    /// For how long its outcome is kept, if that is longer than its queue's time.
    #[schemars(range(min = 1, max = limits::SPAN_MS))]
    keep_result_ms: Option<u64>,
}

impl TryFrom<Fields> for Message {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let Fields { headers, fairness_key, weight, delay_ms, ttl_ms, idempotency_key, .. } =
            fields;
        let Fields { at, cost, priority, replace, keep_result_ms: keep_ms, .. } = fields;
        let job =
            JobOptions { at, cost, priority: priority.unwrap_or(0), replace, keep_ms }.boxed();
        let payload = text_or_base64("payload", fields.payload, fields.payload_base64)?
            .ok_or("a message needs one of `payload` and `payload_base64`")?;
        Ok(Self(NewMessage {
            fairness_key,
            weight,
            delay_ms,
            ttl_ms,
            idempotency_key,
            job,
            headers,
            payload,
        }))
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Enqueued {
    id: MessageId,
    /// Its idempotency key was seen before.
    duplicate: bool,
}

fn enqueued(result: Result<Accepted, WireError>) -> Result<Enqueued, Refusal> {
    result.map(|Accepted { id, duplicate }| Enqueued { id, duplicate }).map_err(refusal)
}

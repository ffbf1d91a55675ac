//! Taking leases.

use std::{collections::BTreeMap, time::Duration};

use felix_fila_cli::json::{Payload, object};
use felix_fila_http::Text;
use felix_fila_wire::fila::{Cause, Delivery, LeaseKind, MessageId, limits};
use fila_broker::Take;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    answer::{self, Answer},
    input::Posted,
    settle::Token,
};
use crate::{
    http::caller::refusal,
    limits::{ADMIN_BYTES, TAKE},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct Wanted {
    /// The most messages to lease.
    #[schemars(range(min = 1, max = TAKE.0), extend("default" = 1))]
    count: Option<u32>,
    /// How long to wait for the first.
    #[schemars(range(max = TAKE.1.as_millis() as u64), extend("default" = 0))]
    wait_ms: Option<u64>,
    /// If not the queue's visibility timeout.
    #[schemars(range(min = 1, max = limits::LEASE_MS))]
    lease_ms: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Taken<'a> {
    messages: Vec<Leased<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Leased<'a> {
    id: MessageId,
    /// Names this lease to `ack`, `nack` and the other actions.
    token: Token,
    /// From 1.
    attempt: u32,
    fairness_key: Option<&'a str>,
    enqueued_at: u64,
    delivered_at: u64,
    /// How long the lease lasts from `delivered_at`.
    lease_ms: u64,
    /// Why it is in a dead-letter queue, if it is.
    cause: Option<&'a Cause>,
    #[schemars(with = "BTreeMap<String, String>")]
    headers: Value,
    // Added as it is sent.
    #[serde(flatten)]
    #[schemars(with = "Payload")]
    payload: (),
}

pub(super) async fn take(posted: Posted<Wanted, ADMIN_BYTES>) -> Answer {
    let Posted { client, name: queue, body: Wanted { count, wait_ms, lease_ms }, room, peer } =
        posted;
    drop(room);
    let wait = Duration::from_millis(wait_ms.unwrap_or(0));
    let take = Take {
        queue: &queue,
        count: count.unwrap_or(1),
        lease_ms,
        wait,
        kind: LeaseKind::Detached,
    };
    let taken = client.take(take).await.map_err(refusal)?;
    let mut text = Text::default();
    text.put(r#"{"messages":"#);
    text.put_list(&taken.deliveries, |text, one| text.put_with_payload(&leased(one), &one.payload));
    text.put("}");
    Ok(answer::with_payloads(&peer, text, taken.room))
}

fn leased(delivery: &Delivery) -> Leased<'_> {
    Leased {
        id: delivery.id,
        token: Token(delivery.id, delivery.token),
        attempt: delivery.attempt,
        fairness_key: delivery.fairness_key.as_deref(),
        enqueued_at: delivery.enqueued_at,
        delivered_at: delivery.delivered_at,
        lease_ms: delivery.lease_ms,
        cause: delivery.cause.as_ref(),
        headers: object(delivery.headers.iter()),
        payload: (),
    }
}

//! Taking leases, and settling them.

use std::{collections::BTreeMap, time::Duration};

use axum::{http::StatusCode, response::IntoResponse};
use felix_fila_cli::json::{Payload, object};
use felix_fila_http::{Refusal, Text};
use felix_fila_wire::fila::{
    Action, Cause, Delivery, LeaseKind, MessageId, Settled, Settlement, limits,
};
use fila_broker::Take;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    answer::{self, Answer},
    input::{Batch, Posted},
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

/// A settlement of a batch that succeeded.
#[derive(Serialize, JsonSchema)]
pub(super) struct Done {}

#[derive(Serialize, JsonSchema)]
struct Leased<'a> {
    id: MessageId,
    /// Names this lease to `ack`, `nack`, `extend` and `release`.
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
    let Posted { client, queue, body: Wanted { count, wait_ms, lease_ms }, room, peer } = posted;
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

pub(super) async fn settle_one<T>(posted: Posted<T, ADMIN_BYTES>) -> Answer
where
    T: DeserializeOwned + Into<Settlement>,
{
    let Posted { client, queue, body, room: _room, .. } = posted;
    let results = client.settle(&queue, vec![body.into()]).await.map_err(refusal)?;
    results.into_iter().try_for_each(check)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn settle_batch(posted: Posted<Settlements, ADMIN_BYTES>) -> Answer {
    let Posted { client, queue, body, room: _room, .. } = posted;
    let settlements = body.settlements.0.into_iter().map(|entry| entry.0).collect();
    let results = client.settle(&queue, settlements).await.map_err(refusal)?;
    Ok(answer::results(results.into_iter().map(|settled| check(settled).map(|()| Done {}))))
}

fn check(settled: Settled) -> Result<(), Refusal> {
    let why = "the lease has run out or been settled, or is not of this queue";
    match settled {
        Settled::Done => Ok(()),
        Settled::LeaseLost => Err(Refusal::new(StatusCode::CONFLICT, "lease_lost", why)),
    }
}

/// One lease, as a string: a JSON number could not hold it in JavaScript.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, description = "The `token` of a leased message.")]
#[serde(into = "String", try_from = "String")]
struct Token(MessageId, u64);

impl Token {
    fn with(self, action: Action) -> Settlement {
        Settlement { id: self.0, token: self.1, action }
    }
}

impl From<Token> for String {
    fn from(Token(id, token): Token) -> Self {
        format!("{id}.{token:016x}")
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (id, token) = text.split_once('.').unwrap_or_default();
        let parts = id.parse().ok().zip(u64::from_str_radix(token, 16).ok());
        let token = parts.filter(|_| token.len() == 16).map(|(id, token)| Self(id, token));
        token.ok_or("`token` must be that of a leased message, unchanged")
    }
}

/// Declares each action's body once, for its own route and as an entry of a batch.
macro_rules! actions {
    ($($name:ident { $($(#[$about:meta])* $field:ident: $type:ty),* } => $action:expr,)*) => {
        $(
            #[derive(Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields, expecting = "an object with `token`")]
            pub(super) struct $name {
                token: Token,
                $($(#[$about])* $field: $type,)*
            }

            impl From<$name> for Settlement {
                fn from($name { token, $($field),* }: $name) -> Self {
                    token.with($action)
                }
            }
        )*

        /// The body of one action's own route, with the action's name.
        #[derive(JsonSchema)]
        #[schemars(rename = "Settlement")]
        #[serde(tag = "action", rename_all = "snake_case")]
        #[expect(dead_code, reason = "it describes what `Entry` reads")]
        enum Tagged {
            $($name($name),)*
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Kind {
            $($name,)*
        }
    };
}

actions! {
    Ack {} => Action::Ack,
    Nack {
        /// The wait before the next attempt, if not the queue's.
        #[schemars(range(max = limits::SPAN_MS))]
        delay_ms: Option<u64>,
        /// What went wrong. Its first 1024 bytes are kept.
        error: Option<String>
    } => Action::Nack { delay_ms, error },
    Extend {
        /// The lease ends this long from now.
        #[schemars(range(min = 1, max = limits::LEASE_MS))]
        lease_ms: u64
    } => Action::Extend(lease_ms),
    Release {} => Action::Release,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `settlements`")]
pub(super) struct Settlements {
    settlements: Batch<Entry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Fields")]
#[schemars(with = "Tagged")]
struct Entry(Settlement);

/// serde would read a tagged enum into a tree first, and could not say which field is wrong.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `action`")]
struct Fields {
    action: Kind,
    token: Token,
    delay_ms: Option<u64>,
    error: Option<String>,
    lease_ms: Option<u64>,
}

impl TryFrom<Fields> for Entry {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let Fields { action, token, mut delay_ms, mut error, mut lease_ms } = fields;
        let settlement = match action {
            Kind::Ack => Ack { token }.into(),
            Kind::Nack => Nack { token, delay_ms: delay_ms.take(), error: error.take() }.into(),
            Kind::Extend => {
                Extend { token, lease_ms: lease_ms.take().ok_or("missing field `lease_ms`")? }
                    .into()
            }
            Kind::Release => Release { token }.into(),
        };
        let left =
            [delay_ms.map(|_| "delay_ms"), error.map(|_| "error"), lease_ms.map(|_| "lease_ms")];
        match left.into_iter().flatten().next() {
            Some(name) => Err(format!("unknown field `{name}` for this action")),
            None => Ok(Self(settlement)),
        }
    }
}

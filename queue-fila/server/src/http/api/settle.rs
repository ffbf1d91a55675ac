//! Settling leases.

use axum::{http::StatusCode, response::IntoResponse};
use felix_fila_http::Refusal;
use felix_fila_wire::fila::{Action, MessageId, Settled, Settlement, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    answer::{self, Answer},
    input::{Batch, Posted, text_or_base64},
};
use crate::http::caller::refusal;

/// A settlement of a batch that succeeded.
#[derive(Serialize, JsonSchema)]
pub(super) struct Done {}

pub(super) async fn one<T>(posted: Posted<T>) -> Answer
where
    T: DeserializeOwned + TryInto<Settlement, Error = String>,
{
    let Posted { client, name: queue, body, room: _room, .. } = posted;
    let settlement = body.try_into().map_err(Refusal::invalid)?;
    let results = client.settle(&queue, vec![settlement]).await.map_err(refusal)?;
    results.into_iter().try_for_each(check)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn batch(posted: Posted<Settlements>) -> Answer {
    let Posted { client, name: queue, body, room: _room, .. } = posted;
    let settlements = body.settlements.0.into_iter().map(|entry| entry.0).collect();
    let results = client.settle(&queue, settlements).await.map_err(refusal)?;
    Ok(answer::results(results.into_iter().map(|settled| check(settled).map(|()| Done {}))))
}

fn check(settled: Settled) -> Result<(), Refusal> {
    let why = "the lease has run out or been settled, or is not of this queue";
    match settled {
        Settled::Done => Ok(()),
        Settled::LeaseLost => Err(Refusal::new(StatusCode::CONFLICT, "lease_lost", why)),
        Settled::Cancelled => {
            Err(Refusal::new(StatusCode::CONFLICT, "cancelled", "the job is cancelled"))
        }
    }
}

/// One lease, as a string: a JSON number could not hold it in JavaScript.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, description = "The `token` of a leased message.")]
#[serde(into = "String", try_from = "String")]
pub(super) struct Token(pub(super) MessageId, pub(super) u64);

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

            impl TryFrom<$name> for Settlement {
                type Error = String;

                fn try_from($name { token, $($field),* }: $name) -> Result<Self, String> {
                    Ok(token.with($action))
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

        impl Fields {
            /// Takes out the fields of its action.
            fn take(&mut self) -> Result<Settlement, String> {
                let token = self.token.clone();
                match self.action {
                    $(Kind::$name => $name {
                        token,
                        $($field: Given::given(self.$field.take())
                            .ok_or(concat!("missing field `", stringify!($field), "`"))?,)*
                    }
                    .try_into(),)*
                }
            }
        }
    };
}

/// The value of an action's field, unless one that it must have is missing.
trait Given<T>: Sized {
    fn given(value: Option<T>) -> Option<Self>;
}

impl Given<u64> for u64 {
    fn given(value: Option<u64>) -> Option<Self> {
        value
    }
}

impl<T> Given<T> for Option<T> {
    fn given(value: Option<T>) -> Option<Self> {
        Some(value)
    }
}

actions! {
    Ack {
        /// What the job gave, at most 1 MiB. It is stored if the job's outcome is kept.
        result: Option<String>,
        /// Instead, in base64.
        result_base64: Option<String>,
        /// What the job really cost. This needs the grants of the queue's cost throttles.
        #[schemars(range(min = 1))]
        cost: Option<u32>
    } => match (text_or_base64("result", result, result_base64)?, cost) {
        (None, None) => Action::Ack,
        (result, cost) => Action::Complete { result, cost },
    },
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
        lease_ms: u64,
        /// How much of the job is done.
        #[schemars(range(min = 0, max = 1))]
        progress: Option<f64>
    } => match progress {
        Some(done) => Action::progress(lease_ms, done)?,
        None => Action::Extend(lease_ms),
    },
    Release {} => Action::Release,
    BackOff {
        /// For how long nothing more of the message's fairness key is delivered.
        #[schemars(range(min = 1, max = limits::HOLD_MS))]
        hold_ms: u64,
        /// Holds the message's bucket of this throttle instead, and needs its grant.
        throttle: Option<String>
    } => Action::BackOff { hold_ms, throttle },
    DeadLetter {
        /// What went wrong. Its first 1024 bytes are kept.
        error: Option<String>
    } => Action::Reject(error),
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

/// Declares the fields of all actions together.
macro_rules! fields {
    ($($field:ident: $type:ty),*) => {
        /// serde would read a tagged enum into a tree first, and could not say which field is wrong.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object with `action`")]
        struct Fields {
            action: Kind,
            token: Token,
            $($field: Option<$type>,)*
        }

        impl TryFrom<Fields> for Entry {
            type Error = String;

            fn try_from(mut fields: Fields) -> Result<Self, String> {
                let settlement = fields.take()?;
                let left = [$(fields.$field.map(|_| stringify!($field))),*];
                match left.into_iter().flatten().next() {
                    Some(name) => Err(format!("unknown field `{name}` for this action")),
                    None => Ok(Self(settlement)),
                }
            }
        }
    };
}

fields! {
    result: String, result_base64: String, cost: u32, delay_ms: u64, error: String, lease_ms: u64,
    progress: f64, hold_ms: u64, throttle: String
}

//! The admin calls as routes. A call's fields come from the path, and from a `GET`'s query or
//! another method's body.

use std::collections::BTreeMap;

use axum::{
    extract::{Path, Request, rejection::PathRejection},
    http::{Method, StatusCode, Uri},
    response::IntoResponse,
    routing::{MethodFilter, MethodRouter, on},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_admission::{Room, check_json};
use felix_fila_cli::json::{Payload, object};
use felix_fila_http::{
    Peer, Refusal, Text, json, json_fault,
    openapi::{Document, take_field},
    parse_json, query,
};
use felix_fila_wire::fila::{
    Cause, MessageId,
    admin::{Call, Page, Peeked},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Map, Value, json as value};

use self::Shape::*;
use super::{
    answer::{Answer, with_payloads},
    call,
    input::{bad_path, read},
};
use crate::{
    http::{
        Current,
        caller::{Caller, refusal},
    },
    limits::{ADMIN_BYTES, ADMIN_VALUES},
};

/// How many messages a peek gives unless it says.
const PEEKED: u32 = 20;

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    op: &'static str,
    shape: Shape,
    /// For the API's description: the operation's id, the grant that it needs, and a summary.
    about: [&'static str; 3],
}

pub(super) const fn route(
    method: Method,
    path: &'static str,
    op: &'static str,
    shape: Shape,
) -> Route {
    Route { method, path, op, shape, about: [""; 3] }
}

/// How a call's result becomes an answer, which is an object so that it can gain fields.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Nothing,
    Whole(SchemaOf),
    /// The one field of an object. A null is something that was not found.
    Field(&'static str, SchemaOf),
    /// A page of the runtime store.
    Entries,
    /// A page of messages, with headers and payloads as a lease gives them.
    Messages,
}

/// Gives the schema of a call's result.
type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub(super) fn of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

/// One key of the runtime store.
#[derive(Serialize, JsonSchema)]
struct Entry {
    key: String,
    value: String,
}

/// A message seen without leasing it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Peeked")]
struct Shown<'a> {
    id: MessageId,
    fairness_key: Option<&'a str>,
    /// Whether it is leased.
    in_flight: bool,
    /// How many attempts have failed.
    attempts: u32,
    enqueued_at: u64,
    /// When its delay or backoff ends.
    due_at: Option<u64>,
    /// When its TTL runs out.
    expires_at: Option<u64>,
    /// Why it is in a dead-letter queue, if it is.
    cause: Option<&'a Cause>,
    #[schemars(with = "Texts")]
    headers: Value,
    /// What `on_enqueue` gave it.
    attributes: &'a Texts,
    // Added as it is sent.
    #[serde(flatten)]
    #[schemars(with = "Payload")]
    payload: (),
}

type Texts = BTreeMap<String, String>;

impl Route {
    pub(super) const fn about(
        mut self,
        id: &'static str,
        grant: &'static str,
        summary: &'static str,
    ) -> Self {
        self.about = [id, grant, summary];
        self
    }

    pub(super) fn describe(&self, api: &mut Document) {
        let [id, grant, summary] = self.about;
        let operation = api.operation(&self.method, self.path, id, grant, summary);
        let operation = operation.fields_of(|generator| self.fields(generator));
        match self.shape {
            Nothing => operation.answers_nothing(),
            Whole(result) => operation.answers_with(result),
            Field(name, result) => operation.answers_with(|generator| {
                let properties = value!({ name: result(generator) });
                json_schema!({ "type": "object", "required": [name], "properties": properties })
            }),
            Entries => operation.answers::<Page<Entry>>(),
            Messages => operation.answers::<Page<Shown>>(),
        };
    }

    /// The schema of this route's variant of [`Call`], as far as a client has to fill it in.
    fn fields(&self, generator: &mut SchemaGenerator) -> Schema {
        let calls = Value::from(Call::json_schema(generator));
        let mut variants = calls["oneOf"].as_array().into_iter().flatten();
        let call = variants.find(|call| call["properties"]["op"]["const"] == self.op);
        let mut call = call.expect("every route's op is a call").clone();
        take_field(&mut call, "op");
        for (name, default) in self.shape.defaults() {
            let mut field = take_field(&mut call, &name).expect("a default is for a field");
            field["default"] = default;
            call["properties"][name] = field;
        }
        let mut call = Schema::try_from(call).expect("it is an object");
        // That is written for the binary protocol; the route has its summary.
        call.remove("description");
        call
    }

    pub(super) fn handler(&'static self) -> MethodRouter<Current> {
        let method = MethodFilter::try_from(self.method.clone()).expect("a common method");
        on(method, move |caller, path, request| self.answer(caller, path, request))
    }

    async fn answer(
        &self,
        caller: Caller,
        path: Result<Path<Texts>, PathRejection>,
        request: Request,
    ) -> Answer {
        let (mut call, _room) = match self.method == Method::GET {
            true => (self.query(request.uri())?, None),
            false => {
                let (body, room) = read(&caller.peer, request, ADMIN_BYTES).await?;
                check_json(&body, ADMIN_VALUES).map_err(json_fault)?;
                (parse_json(&body)?, Some(room))
            }
        };
        let fixed = path.map_err(bad_path)?.0.into_iter().chain([("op".into(), self.op.into())]);
        for (name, text) in fixed {
            if call.insert(name.clone(), self.typed(&name, text)?).is_some() {
                return Err(Refusal::invalid(format!("`{name}` is given by the route already")));
            }
        }
        let client = caller.operations.client(caller.session);
        let (result, room) = client.admin_json(call::parse(call)?).await.map_err(refusal)?;
        self.shape.answer(&result, &caller.peer, room)
    }

    fn query(&self, uri: &Uri) -> Result<Map<String, Value>, Refusal> {
        let mut fields = self.shape.defaults();
        for (name, text) in query::<Texts>(uri)? {
            let value = self.typed(&name, text)?;
            fields.insert(name, value);
        }
        Ok(fields)
    }

    /// A path or a query has only text, which for some fields stands for a number.
    fn typed(&self, name: &str, text: String) -> Result<Value, Refusal> {
        match (self.op, name) {
            (_, "count" | "wait_ms") | ("remove_node", "id") => text
                .parse::<u64>()
                .map(Value::from)
                .map_err(|_| Refusal::invalid(format!("`{name}` must be a whole number"))),
            _ => Ok(text.into()),
        }
    }
}

impl Shape {
    /// The fields that a call needs and its query may leave out.
    fn defaults(self) -> Map<String, Value> {
        match self {
            Messages => Map::from_iter([("count".into(), PEEKED.into())]),
            Entries => Map::from_iter([("prefix".into(), "".into())]),
            Nothing | Whole(_) | Field(..) => Map::new(),
        }
    }

    fn answer(self, json_result: &[u8], peer: &Peer, room: Room) -> Answer {
        let result: Value = parse(serde_json::from_slice(json_result))?;
        Ok(match self {
            Nothing => StatusCode::NO_CONTENT.into_response(),
            Whole(_) => json(&result),
            Field(name, _) if result.is_null() => {
                let why = format!("no {name} is set under that key");
                return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", why));
            }
            Field(name, _) => json(&value!({ name: result })),
            Entries => {
                let Page::<(String, String)> { items, next } =
                    parse(serde_json::from_value(result))?;
                let entry = |(key, value)| Entry { key, value };
                json(&Page { items: items.into_iter().map(entry).collect(), next })
            }
            Messages => {
                let Page::<Peeked> { items, next } = parse(serde_json::from_value(result))?;
                let decode = |one: &Peeked| parse(BASE64_STANDARD.decode(&one.payload_base64));
                let payloads = items.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
                let mut text = Text::default();
                text.put(r#"{"items":"#);
                text.put_list(items.iter().zip(payloads), |text, (one, payload)| {
                    text.put_with_payload(&shown(one), &payload.into());
                });
                text.put(r#","next":"#);
                text.put_json(&next);
                text.put("}");
                with_payloads(peer, text, room)
            }
        })
    }
}

fn shown(message: &Peeked) -> Shown<'_> {
    Shown {
        id: message.id,
        fairness_key: message.fairness_key.as_deref(),
        in_flight: message.in_flight,
        attempts: message.attempts,
        enqueued_at: message.enqueued_at,
        due_at: message.due_at,
        expires_at: message.expires_at,
        cause: message.cause.as_ref(),
        headers: object(message.headers.iter().map(|(name, value)| (name, value))),
        attributes: &message.attributes,
        payload: (),
    }
}

/// What the broker answered, unless it cannot be read.
fn parse<T>(result: Result<T, impl ToString>) -> Result<T, Refusal> {
    result
        .map_err(|why| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "storage", why.to_string()))
}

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
use felix_fila_admission::Permit;
use felix_fila_cli::json::{Payload, object};
use felix_fila_http::{Refusal, json, query};
use felix_fila_wire::fila::admin::{Page, Peeked};
use serde_json::{Map, Value, json as value};

use self::Shape::*;
use super::{
    Answer,
    input::{bad_path, read},
};
use crate::{
    admin::storage,
    gateway::Gateway,
    http::{
        Current,
        caller::{Caller, refusal},
    },
    limits::ADMIN_BYTES,
};

/// How many messages a peek gives unless it says.
const PEEKED: u32 = 20;

pub(super) static ROUTES: &[Route] = &[
    route(Method::GET, "/v1/queues", "list_queues", Whole),
    route(Method::POST, "/v1/queues", "create_queue", Nothing),
    route(Method::GET, "/v1/queues/{queue}", "inspect_queue", Whole),
    route(Method::PATCH, "/v1/queues/{queue}", "update_queue", Nothing),
    route(Method::DELETE, "/v1/queues/{queue}", "delete_queue", Nothing),
    route(Method::GET, "/v1/queues/{queue}/messages", "peek", Messages),
    route(Method::POST, "/v1/queues/{queue}/pause", "pause", Nothing),
    route(Method::POST, "/v1/queues/{queue}/resume", "resume", Nothing),
    route(Method::POST, "/v1/queues/{queue}/purge", "purge", Field("purged")),
    route(Method::POST, "/v1/queues/{queue}/redrive", "redrive", Field("redriven")),
    route(Method::GET, "/v1/throttles", "list_throttles", Whole),
    route(Method::GET, "/v1/throttles/{name}", "inspect_throttle", Whole),
    route(Method::POST, "/v1/scripts/try", "try_script", Whole),
    route(Method::GET, "/v1/config", "list_config", Entries),
    route(Method::GET, "/v1/config/{*key}", "get_config", Field("value")),
    route(Method::PUT, "/v1/config/{*key}", "set_config", Nothing),
    route(Method::DELETE, "/v1/config/{*key}", "delete_config", Field("existed")),
    route(Method::GET, "/v1/keys", "list_keys", Whole),
    route(Method::POST, "/v1/keys", "create_key", Whole),
    route(Method::PATCH, "/v1/keys/{id}", "grant_key", Nothing),
    route(Method::DELETE, "/v1/keys/{id}", "revoke_key", Nothing),
    route(Method::GET, "/v1/nodes", "cluster_status", Field("items")),
    route(Method::POST, "/v1/nodes", "add_node", Nothing),
    route(Method::DELETE, "/v1/nodes/{id}", "remove_node", Nothing),
    route(Method::GET, "/v1/brokers", "list_brokers", Field("items")),
];

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    op: &'static str,
    shape: Shape,
}

const fn route(method: Method, path: &'static str, op: &'static str, shape: Shape) -> Route {
    Route { method, path, op, shape }
}

/// How a call's result becomes an answer, which is an object so that it can gain fields.
#[derive(Clone, Copy)]
enum Shape {
    Nothing,
    Whole,
    /// The one field of an object. A null is something that was not found.
    Field(&'static str),
    /// A page of the runtime store.
    Entries,
    /// A page of messages, with headers and payloads as a lease gives them.
    Messages,
}

type Texts = BTreeMap<String, String>;

impl Route {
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
            true => (self.query(request.uri())?, Permit::default()),
            false => read(&caller.node, request, ADMIN_BYTES).await?,
        };
        let fixed = path.map_err(bad_path)?.0.into_iter().chain([("op".into(), self.op.into())]);
        for (name, text) in fixed {
            if call.insert(name.clone(), self.typed(&name, text)?).is_some() {
                return Err(Refusal::invalid(format!("`{name}` is given by the route already")));
            }
        }
        let gateway = Gateway::new(caller.node, caller.session);
        let result = gateway.admin_json(Value::from(call).to_string().as_bytes()).await;
        self.shape.answer(parse(serde_json::from_slice(&result.map_err(refusal)?))?)
    }

    fn query(&self, uri: &Uri) -> Result<Map<String, Value>, Refusal> {
        let mut fields = Map::new();
        match self.shape {
            Messages => fields.insert("count".into(), PEEKED.into()),
            Entries => fields.insert("prefix".into(), "".into()),
            Nothing | Whole | Field(_) => None,
        };
        for (name, text) in query::<Texts>(uri)? {
            let value = self.typed(&name, text)?;
            fields.insert(name, value);
        }
        Ok(fields)
    }

    /// A path or a query has only text, which for some fields stands for a number.
    fn typed(&self, name: &str, text: String) -> Result<Value, Refusal> {
        match (self.op, name) {
            ("peek", "count") | ("remove_node", "id") => text
                .parse::<u64>()
                .map(Value::from)
                .map_err(|_| Refusal::invalid(format!("`{name}` must be a whole number"))),
            _ => Ok(text.into()),
        }
    }
}

impl Shape {
    fn answer(self, result: Value) -> Answer {
        Ok(match self {
            Nothing => StatusCode::NO_CONTENT.into_response(),
            Whole => json(&result),
            Field(name) if result.is_null() => {
                let why = format!("no {name} is set under that key");
                return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", why));
            }
            Field(name) => json(&value!({ name: result })),
            Entries => {
                let Page::<(String, String)> { items, next } =
                    parse(serde_json::from_value(result))?;
                let entry = |(key, value)| value!({ "key": key, "value": value });
                json(&Page { items: items.into_iter().map(entry).collect(), next })
            }
            Messages => {
                let Page::<Peeked> { items, next } = parse(serde_json::from_value(result))?;
                json(&Page { items: items.iter().map(peeked).collect::<Result<_, _>>()?, next })
            }
        })
    }
}

fn peeked(message: &Peeked) -> Result<Value, Refusal> {
    let payload = parse(BASE64_STANDARD.decode(&message.payload_base64))?;
    let mut fields = value!(message);
    fields["headers"] = object(message.headers.iter().map(|(name, value)| (name, value)));
    if let (Value::Object(fields), Value::Object(payload)) =
        (&mut fields, value!(Payload(&payload)))
    {
        fields.remove("payload_base64");
        fields.extend(payload);
    }
    Ok(fields)
}

/// What a node answered, unless it cannot be read.
fn parse<T>(result: Result<T, impl ToString>) -> Result<T, Refusal> {
    result.map_err(|why| refusal(storage(why)))
}

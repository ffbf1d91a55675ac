//! SQS's two protocols, which carry the same operations.

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, Method, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use felix_fila_http::{Encoding, Text};
use serde_json::{Value, json};

use super::{
    address,
    error::{Error, Kind, Result},
    form,
    input::Input,
    xml,
};

/// The header that names the operation in the JSON protocol.
pub(super) const TARGET: &str = "x-amz-target";

/// Whether a request is SQS's. Its path does not say: that may be a queue's URL, or have a prefix.
pub(crate) fn is_sqs(request: &Request) -> bool {
    let query = request.uri().query().unwrap_or_default().as_bytes();
    let is_query = match *request.method() {
        Method::POST => true,
        Method::GET => form::pairs(query).any(|(name, _)| name == b"Action"),
        _ => return false,
    };
    request.headers().contains_key(TARGET)
        || (is_query && !request.uri().path().starts_with("/v1/"))
}

/// How one request is read and answered.
#[derive(Debug)]
pub(super) struct Protocol {
    pub(super) is_query: bool,
    request_id: String,
}

impl Protocol {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let request_id = address::uuid(fastrand::u64(..), fastrand::u64(..));
        Self { is_query: !headers.contains_key(TARGET), request_id }
    }

    /// The operation that a request names, and its parameters.
    pub(super) fn read(head: &Parts, body: &[u8]) -> Result<(String, Input)> {
        let Some(target) = head.headers.get(TARGET) else {
            let mut input = Input::from(form::parse(head.uri.query().unwrap_or_default(), body)?);
            let lacking = || Kind::MissingAction.because("give an Action, or an X-Amz-Target");
            return Ok((input.optional("Action")?.ok_or_else(lacking)?, input));
        };
        let operation = target.to_str().ok().and_then(|it| it.strip_prefix("AmazonSQS."));
        Ok((operation.unwrap_or_default().into(), Input::parse(body)?))
    }

    /// The answer of any operation but a receive.
    pub(super) fn answer(&self, operation: &str, result: &Value) -> Response {
        let body = match self.is_query {
            true => whole(xml::answer(operation, result, &[], &self.request_id)),
            false => result.to_string().into(),
        };
        self.label(body.into_response())
    }

    /// The answer of a receive, which has `messages` with their bodies.
    pub(super) fn received(&self, messages: &[(Value, Bytes)]) -> Text {
        if self.is_query {
            return xml::answer("ReceiveMessage", &json!({}), messages, &self.request_id);
        }
        let mut text = Text::default();
        text.put("{");
        if !messages.is_empty() {
            text.put(r#""Messages":"#);
            text.put_list(messages, |text, (message, body)| {
                text.put_object(message, "Body", (body, Encoding::Json));
            });
        }
        text.put("}");
        text
    }

    pub(super) fn failure(&self, Error { kind, message }: Error) -> Response {
        let (name, status, code) = kind.parts();
        let blame = if status.is_client_error() { "Sender" } else { "Receiver" };
        self.label(if self.is_query {
            let error = json!({ "Type": blame, "Code": code, "Message": message });
            (status, whole(xml::failure(&error, &self.request_id))).into_response()
        } else {
            let body = json!({ "__type": format!("com.amazonaws.sqs#{name}"), "message": message });
            let older = [("x-amzn-query-error", format!("{code};{blame}"))];
            (status, older, body.to_string()).into_response()
        })
    }

    /// Adds the headers that every answer has.
    pub(super) fn label(&self, response: Response) -> Response {
        let kind = if self.is_query { "text/xml" } else { "application/x-amz-json-1.0" };
        ([(CONTENT_TYPE, kind)], [("x-amzn-requestid", &self.request_id)], response).into_response()
    }
}

fn whole(text: Text) -> Body {
    text.collect::<Vec<_>>().concat().into()
}

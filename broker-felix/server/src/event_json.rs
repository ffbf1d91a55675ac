//! An event as JSON, the same from `felix sub --json` and over HTTP.

use std::collections::BTreeMap;

use felix_fila_cli::json;
use felix_fila_wire::felix::Position;
use felix_fila_wire::headers::Headers;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventJson<'a> {
    stream: &'a str,
    epoch: u64,
    seq: u64,
    #[schemars(with = "BTreeMap<String, String>")]
    headers: serde_json::Value,
    #[serde(flatten)]
    #[schemars(with = "json::Payload")]
    payload: Option<json::Payload<'a>>,
}

impl<'a> EventJson<'a> {
    pub fn new(stream: &'a str, at: Position, headers: &Headers, payload: &'a [u8]) -> Self {
        Self { payload: Some(json::Payload(payload)), ..Self::without_payload(stream, at, headers) }
    }

    /// For a writer that adds the payload itself.
    pub fn without_payload(stream: &'a str, at: Position, headers: &Headers) -> Self {
        let headers = json::object(headers.iter());
        Self { stream, epoch: at.epoch, seq: at.seq, headers, payload: None }
    }
}

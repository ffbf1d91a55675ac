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
    payload: json::Payload<'a>,
}

impl<'a> EventJson<'a> {
    pub fn new(stream: &'a str, at: Position, headers: &Headers, payload: &'a [u8]) -> Self {
        let (headers, payload) = (json::object(headers.iter()), json::Payload(payload));
        Self { stream, epoch: at.epoch, seq: at.seq, headers, payload }
    }
}

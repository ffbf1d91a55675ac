//! Reading a request's query and body, within limits.

use std::fmt::Display;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{StatusCode, Uri};
use felix_fila_admission::Room;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use crate::{Peer, Refusal, limits};

impl Peer {
    /// The whole of `body`, and the room that it took as it arrived. One that declares more than
    /// `limit` bytes is refused unread.
    pub async fn read_body(&self, mut body: Body, limit: usize) -> Result<(Bytes, Room), Refusal> {
        let too_large = || {
            let why = format!("the body is over the limit of {limit} bytes");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why)
        };
        let stalled = |why| {
            let why = format!("the body has stalled: {why}");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", why)
        };
        let declared = body.size_hint().exact();
        if declared.is_some_and(|size| size > limit as u64) {
            return Err(too_large());
        }
        let (mut whole, mut room) = (Vec::new(), self.memory().requests.room(self.addr().ip()));
        while let Some(frame) = room.pace(limits::BODY_TIME, body.frame()).await.map_err(stalled)? {
            let broken = |why| Refusal::invalid(format!("cannot read the body: {why}"));
            let Ok(part) = frame.map_err(broken)?.into_data() else { continue };
            if whole.len() + part.len() > limit {
                return Err(too_large());
            }
            room.append(&mut whole, &part, declared.map_or(limit, |size| size as usize)).await;
        }
        whole.shrink_to_fit();
        Ok((whole.into(), room))
    }
}

/// The query string of `uri`, which may have none.
pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|why| Refusal::invalid(format!("bad query: {why}")))
}

/// `body` as JSON, whatever its content type says. An error names its field.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let text = json_text(body);
    serde_json::from_slice(text).map_err(|why| {
        // Keeping track of the field costs time, so it is left to a second pass.
        let mut reader = serde_json::Deserializer::from_slice(text);
        match serde_path_to_error::deserialize::<_, T>(&mut reader) {
            Err(located) => json_fault(located),
            Ok(_) => json_fault(why),
        }
    })
}

/// The JSON in `body`. An empty one is `{}`, and a BOM is skipped.
pub fn json_text(body: &[u8]) -> &[u8] {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if text.trim_ascii().is_empty() { b"{}" } else { text }
}

/// The refusal of a body that is not the JSON wanted.
pub fn json_fault(why: impl Display) -> Refusal {
    Refusal::invalid(format!("bad JSON: {why}"))
}

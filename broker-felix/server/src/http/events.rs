//! Events and gaps in the `text/event-stream` format, and the ids that a client resumes by.

use axum::extract::Request;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use felix_fila_http::{Refusal, Text};
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::headers::Headers;
use schemars::JsonSchema;
use serde::Serialize;

use super::errors::refusal;
use crate::event_json::EventJson;

/// How long a browser waits before it reconnects, in milliseconds.
const RETRY_MS: u32 = 1000;

/// The head of an event stream. The last of these keeps nginx from holding events back.
pub(super) const HEADERS: [(HeaderName, &str); 3] = [
    (CONTENT_TYPE, "text/event-stream"),
    (CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("x-accel-buffering"), "no"),
];

/// An id is `EPOCH:SEQ`: for one stream the last event accounted for, and for a pattern how many
/// events the subscription has accounted for. For a pattern with durable streams it is their cursor.
pub(super) struct Encoder {
    pattern: Pattern,
    /// Where a client that has all that was encoded would resume, if that is known.
    resume: Option<Position>,
    /// The same in the durable streams, once the next event or gap is encoded.
    pub(super) cursor: Option<Cursor>,
    out: Text,
}

/// Events that will not come. Either field is null when it is unknown.
#[derive(Serialize, JsonSchema)]
pub(super) struct Gap<'a> {
    /// How many.
    gap: Option<u64>,
    stream: Option<&'a str>,
}

/// Reads `EPOCH:SEQ`.
pub(super) fn parse_position(text: &str) -> Option<Position> {
    let (epoch, seq) = text.trim().split_once(':')?;
    Some(Position::new(epoch.parse().ok()?, seq.parse().ok()?))
}

/// Where a client whose last id was `id` resumes.
pub(super) fn after(id: &str, pattern: &Pattern) -> Option<Position> {
    let Position { epoch, seq, .. } = parse_position(id)?;
    Some(Position::new(epoch, seq.checked_add(pattern.stream().is_some().into())?))
}

impl Encoder {
    /// Starts with `subscribed`. Its id is `start`, which must be `None` if a gap lies before that.
    pub(super) fn new(pattern: Pattern, start: Option<Position>, cursor: Option<Cursor>) -> Self {
        let data = serde_json::json!({ "pattern": pattern.as_str() });
        let mut encoder = Self { pattern, resume: start, cursor, out: Text::default() };
        encoder.out.put(&format!("retry: {RETRY_MS}\n"));
        encoder.put(Some("subscribed"), &data);
        encoder
    }

    pub(super) fn len(&self) -> usize {
        self.out.len()
    }

    pub(super) fn take(&mut self) -> Text {
        std::mem::take(&mut self.out)
    }

    pub(super) fn event(&mut self, stream: &str, at: Position, headers: &Headers, payload: &Bytes) {
        self.advance(at, 1);
        self.begin(None);
        self.out.put_with_payload(&EventJson::without_payload(stream, at, headers), payload);
        self.out.put("\n\n");
    }

    pub(super) fn gap(&mut self, stream: &str, first: Position, count: u64) {
        self.advance(first, count);
        self.put(Some("gap"), &Gap { gap: Some(count), stream: Some(stream) });
    }

    /// A gap of unknown size, after which delivery goes on from `next` if that is known.
    pub(super) fn unknown_gap(&mut self, next: Option<Position>) {
        self.resume = next.or(self.resume);
        let stream = self.pattern.stream().map(|name| name.to_string());
        self.put(Some("gap"), &Gap { gap: None, stream: stream.as_deref() });
    }

    /// Why the subscription ends.
    pub(super) fn end(&mut self, why: RequestError) {
        let Refusal { code, message, .. } = refusal(why);
        self.put(Some("end"), &serde_json::json!({ "code": code, "message": message }));
    }

    /// A comment, which keeps proxies from closing a quiet response. With it comes a `cursor` that has
    /// moved past other streams' records.
    pub(super) fn keep_alive(&mut self, cursor: Option<Cursor>) {
        if let Some(cursor) = cursor.filter(|cursor| self.cursor.as_ref() != Some(cursor)) {
            self.out.put(&format!("id: {}\n", self.cursor.insert(cursor)));
        }
        self.out.put(":\n\n");
    }

    fn advance(&mut self, first: Position, count: u64) {
        let from = if self.pattern.stream().is_some() { Some(first) } else { self.resume };
        self.resume = from.map(|at| Position::new(at.epoch, at.seq.saturating_add(count)));
    }

    fn put(&mut self, kind: Option<&str>, data: &impl Serialize) {
        self.begin(kind);
        self.out.put_json(data);
        self.out.put("\n\n");
    }

    /// Writes all but the data. JSON has no raw line break, so no payload or name can end that.
    fn begin(&mut self, kind: Option<&str>) {
        if let Some(kind) = kind {
            ["event: ", kind, "\n"].into_iter().for_each(|text| self.out.put(text));
        }
        if let Some(cursor) = &self.cursor {
            self.out.put(&format!("id: {cursor}\n"));
        } else if let Some(Position { epoch, seq, .. }) = self.resume {
            let seq = seq.saturating_sub(self.pattern.stream().is_some().into());
            self.out.put(&format!("id: {epoch}:{seq}\n"));
        }
        self.out.put("data: ");
    }
}

/// An `EventSource` gives up for good at any status but 200. So it is told of passing trouble in a
/// stream that ends at once, after which it tries again. The waits differ, so that a crowd spreads.
pub(super) async fn for_event_sources(request: Request, next: Next) -> Response {
    let accept = request.headers().get(ACCEPT).and_then(|accept| accept.to_str().ok());
    let is_event_source = accept.is_some_and(|accept| accept.contains("text/event-stream"));
    let mut response = next.run(request).await;
    let Some(Refusal { code, message, .. }) = (response.extensions_mut().remove())
        .filter(|it: &Refusal| is_event_source && it.status == StatusCode::SERVICE_UNAVAILABLE)
    else {
        return response;
    };
    let data = serde_json::json!({ "code": code, "message": message });
    let retry = fastrand::u32(RETRY_MS..3 * RETRY_MS);
    (HEADERS, format!("retry: {retry}\nevent: unavailable\ndata: {data}\n\n")).into_response()
}

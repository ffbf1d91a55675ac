//! Events and gaps in the `text/event-stream` format, and the ids that a client resumes by.

use std::fmt::Write;

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_http::Refusal;
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::headers::Headers;
use schemars::JsonSchema;
use serde::Serialize;

use super::errors::refusal;
use crate::event_json::EventJson;

/// How long a browser waits before it reconnects, in milliseconds.
const RETRY_MS: u32 = 1000;

/// An id is `EPOCH:SEQ`: for one stream the last event accounted for, and for a pattern how many
/// events the subscription has accounted for.
pub(super) struct Encoder {
    pattern: Pattern,
    /// Where a client that has all that was encoded would resume, if that is known.
    resume: Option<Position>,
    out: BytesMut,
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
    pub(super) fn new(pattern: Pattern, start: Option<Position>) -> Self {
        let data = serde_json::json!({ "pattern": pattern.as_str() });
        let mut encoder = Self { pattern, resume: start, out: BytesMut::new() };
        let _ = writeln!(encoder.out, "retry: {RETRY_MS}");
        encoder.put(Some("subscribed"), &data);
        encoder
    }

    pub(super) fn len(&self) -> usize {
        self.out.len()
    }

    pub(super) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.out).freeze()
    }

    pub(super) fn event(&mut self, stream: &str, at: Position, headers: &Headers, payload: &[u8]) {
        self.advance(at, 1);
        self.put(None, &EventJson::new(stream, at, headers, payload));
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

    /// A comment, which keeps proxies from closing a quiet response.
    pub(super) fn keep_alive(&mut self) {
        self.out.put_slice(b":\n\n");
    }

    fn advance(&mut self, first: Position, count: u64) {
        let from = if self.pattern.stream().is_some() { Some(first) } else { self.resume };
        self.resume = from.map(|at| Position::new(at.epoch, at.seq.saturating_add(count)));
    }

    /// JSON has no raw line break, so no payload or name can end the field.
    fn put(&mut self, kind: Option<&str>, data: &impl Serialize) {
        if let Some(kind) = kind {
            let _ = writeln!(self.out, "event: {kind}");
        }
        if let Some(Position { epoch, seq, .. }) = self.resume {
            let seq = seq.saturating_sub(self.pattern.stream().is_some().into());
            let _ = writeln!(self.out, "id: {epoch}:{seq}");
        }
        self.out.put_slice(b"data: ");
        serde_json::to_writer((&mut self.out).writer(), data).expect("strings always serialize");
        self.out.put_slice(b"\n\n");
    }
}

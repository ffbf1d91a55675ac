//! An answer whose payloads are encoded only as they are sent. As JSON, one can be six times as long.

use std::collections::VecDeque;
use std::io;

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_admission::{PROGRESS, SMALL};
use serde::Serialize;

/// How much of a payload is encoded at a time. Base64 needs a multiple of three.
const STEP: usize = 3 * 2048;

/// How a payload is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// As it is.
    Raw,
    /// As the inside of a JSON string. It must be UTF-8.
    Json,
    /// As the text of an XML element. It must have only characters that XML allows.
    Xml,
    /// In base64, with padding.
    Base64,
}

/// The parts of an answer. It is written to, and then iterated over in chunks.
#[derive(Debug, Default)]
pub struct Text {
    parts: VecDeque<(Bytes, Encoding)>,
    /// What follows them.
    tail: Vec<u8>,
    /// The bytes of `parts`, as they are held.
    held: usize,
}

impl Text {
    /// The bytes that it holds.
    pub fn len(&self) -> usize {
        self.held + self.tail.len()
    }

    /// Whether it has nothing left.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its length once encoded, if that is known.
    pub(crate) fn encoded_len(&self) -> Option<usize> {
        self.parts.iter().all(|(_, encoding)| *encoding == Encoding::Raw).then(|| self.len())
    }

    /// Adds `text`.
    pub fn put(&mut self, text: &str) {
        self.tail.extend_from_slice(text.as_bytes());
    }

    /// Adds `value`, which must have only strings for keys.
    pub fn put_json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.tail, value).expect("an answer's keys are strings");
    }

    /// Adds a `payload`.
    pub fn put_encoded(&mut self, payload: &Bytes, encoding: Encoding) {
        if self.len() + payload.len() <= SMALL {
            return encoding.put(payload, &mut self.tail);
        }
        self.held += self.tail.len() + payload.len();
        let before = std::mem::take(&mut self.tail).into();
        self.parts.extend([(before, Encoding::Raw), (payload.clone(), encoding)]);
    }

    /// Adds an `object` that has fields, with one more: `payload`, as a string called `name`.
    pub fn put_object(&mut self, object: &impl Serialize, name: &str, payload: (&Bytes, Encoding)) {
        self.put_json(object);
        self.tail.pop();
        [",\"", name, "\":\""].into_iter().for_each(|text| self.put(text));
        self.put_encoded(payload.0, payload.1);
        self.put("\"}");
    }

    /// The same, with the field `payload` if that is UTF-8, and otherwise `payload_base64`.
    pub fn put_with_payload(&mut self, object: &impl Serialize, payload: &Bytes) {
        match str::from_utf8(payload) {
            Ok(_) => self.put_object(object, "payload", (payload, Encoding::Json)),
            Err(_) => self.put_object(object, "payload_base64", (payload, Encoding::Base64)),
        }
    }

    /// Adds a JSON list, with what `put` adds for each of `items`.
    pub fn put_list<T>(&mut self, items: impl IntoIterator<Item = T>, put: impl Fn(&mut Self, T)) {
        self.put("[");
        for (index, item) in items.into_iter().enumerate() {
            self.put(if index > 0 { "," } else { "" });
            put(self, item);
        }
        self.put("]");
    }
}

impl Encoding {
    fn put(self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Raw => out.extend_from_slice(bytes),
            Self::Base64 => out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()),
            // A parser would turn a bare carriage return into a line feed.
            Self::Xml => bytes.iter().for_each(|byte| match byte {
                b'&' => out.extend_from_slice(b"&amp;"),
                b'<' => out.extend_from_slice(b"&lt;"),
                b'>' => out.extend_from_slice(b"&gt;"),
                b'\r' => out.extend_from_slice(b"&#xD;"),
                _ => out.push(*byte),
            }),
            Self::Json => {
                let mut writer = serde_json::Serializer::with_formatter(out, Unquoted);
                String::from_utf8_lossy(bytes).serialize(&mut writer).expect("memory takes it all");
            }
        }
    }

    /// How much of `bytes` to encode next, so that no character is cut.
    fn step(self, bytes: &[u8]) -> usize {
        let is_boundary = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let end = (STEP..STEP + 4).find(is_boundary).filter(|_| self == Self::Json);
        end.unwrap_or(STEP).min(bytes.len())
    }
}

/// Writes a JSON string without its quotes.
struct Unquoted;

impl serde_json::ser::Formatter for Unquoted {
    fn begin_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }

    fn end_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }
}

/// Each chunk is a copy, so one that a client does not take keeps no payload in memory.
impl Iterator for Text {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let tail = Bytes::from(std::mem::take(&mut self.tail));
        if self.parts.is_empty() && tail.len() <= PROGRESS {
            return (!tail.is_empty()).then_some(tail);
        }
        self.held += tail.len();
        self.parts.extend((!tail.is_empty()).then_some((tail, Encoding::Raw)));
        let mut chunk = Vec::with_capacity(PROGRESS + 2 * STEP);
        while chunk.len() < PROGRESS
            && let Some((rest, encoding)) = self.parts.front_mut()
        {
            let some = rest.split_to(encoding.step(rest));
            encoding.put(&some, &mut chunk);
            self.held -= some.len();
            self.parts.pop_front_if(|(rest, _)| rest.is_empty());
        }
        Some(chunk.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn payloads_of_any_size_read_back_whole_from_chunks_of_bounded_size() {
        let texts = [0, 1, SMALL, 100_000].map(|count| "é\u{1}🦀\"a".repeat(count));
        let binary = vec![0xff; 100_001];
        let payloads = texts.iter().map(|text| text.clone().into()).chain([binary.clone().into()]);
        let mut text = Text::default();
        text.put_list(payloads, |text, payload| {
            text.put_with_payload(&json!({ "n": 1 }), &payload)
        });
        assert!(text.len() < texts.concat().len() + binary.len() + 200);

        let chunks: Vec<Bytes> = text.collect();
        assert!(chunks.iter().all(|chunk| chunk.len() <= PROGRESS + 6 * STEP));
        let mut wanted = Vec::from(texts.map(|text| json!({ "n": 1, "payload": text })));
        wanted.push(json!({ "n": 1, "payload_base64": BASE64_STANDARD.encode(binary) }));
        assert!(serde_json::from_slice::<Vec<Value>>(&chunks.concat()).unwrap() == wanted);
    }
}

//! Publishes, in both encodings, and their acks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::records::{self, Records};
use super::{HEAD, NO_REPLY, Position, from_json, kind, name, put};
use crate::codec::{DecodeError, Put, Reader, varint_len};
use crate::frame::PREFIX;
use crate::headers::Headers;
use crate::topic::Sequence;

/// The bytes of the event count that follows a publish's id. It lets a broker count what it
/// sheds without holding it.
const COUNT: usize = 4;

/// Events for one stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Publish {
    stream: Bytes,
    /// The events, one or more.
    pub records: Records,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Json {
    stream: String,
    events: Vec<JsonEvent>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEvent {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

impl Publish {
    /// One that has come by another protocol.
    pub fn new(stream: Bytes, records: Records) -> Result<Self, DecodeError> {
        let not_text = |_| DecodeError::Invalid("the stream name is not UTF-8".into());
        name::check_stream(str::from_utf8(&stream).map_err(not_text)?)?;
        Ok(Self { stream, records })
    }

    /// The stream's name, which has been checked.
    pub fn stream(&self) -> &str {
        str::from_utf8(&self.stream).unwrap_or_default()
    }

    /// Decodes what follows the count in a `PUBLISH` or `PUBLISH_JSON` frame.
    pub fn decode(kind: u8, count: u32, body: &Bytes) -> Result<Self, DecodeError> {
        Self::survey(kind, count, body, |_, _| ())
    }

    /// As [`decode`](Self::decode), and shows every header to `see`, which saves a second walk.
    pub fn survey(
        kind: u8,
        count: u32,
        body: &Bytes,
        see: impl FnMut(&str, &str),
    ) -> Result<Self, DecodeError> {
        let publish = match kind {
            kind::PUBLISH => Self::decode_binary(body, see)?,
            kind::PUBLISH_JSON => Self::decode_json(body, see)?,
            other => return Err(DecodeError::UnknownKind(other)),
        };
        match publish.records.count() {
            found if found == count as usize => Ok(publish),
            found => Err(DecodeError::Invalid(format!("a publish of {count} events has {found}"))),
        }
    }

    fn decode_binary(body: &Bytes, see: impl FnMut(&str, &str)) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        let stream = reader.str()?;
        name::check_stream(stream)?;
        let stream = body.slice_ref(stream.as_bytes());
        Ok(Self { stream, records: Records::survey(reader.rest(), see)? })
    }

    fn decode_json(body: &Bytes, see: impl FnMut(&str, &str)) -> Result<Self, DecodeError> {
        let invalid = |why: &str| DecodeError::Invalid(why.into());
        let json: Json = from_json(body)?;
        name::check_stream(&json.stream)?;
        if json.events.is_empty() {
            return Err(invalid("a publish has no events"));
        }
        let mut out = BytesMut::new();
        for event in json.events {
            let payload = match (event.payload, event.payload_base64) {
                (Some(text), None) => text.into_bytes(),
                (None, Some(text)) => BASE64_STANDARD
                    .decode(text)
                    .map_err(|_| invalid("payload_base64 is not base64"))?,
                _ => return Err(invalid("an event needs one of payload and payload_base64")),
            };
            records::put(&mut out, &Headers::from_pairs(event.headers)?, &payload);
        }
        Ok(Self { stream: json.stream.into(), records: Records::survey(out.freeze(), see)? })
    }
}

/// The length of a `PUBLISH` frame whose events take `records` bytes.
#[inline]
pub fn frame_len(stream: &str, records: usize) -> usize {
    HEAD + COUNT + varint_len(stream.len() as u64) + stream.len() + records
}

/// Starts a `PUBLISH` frame in the empty `out`. Append events, then [`seal`] it.
pub fn open(out: &mut BytesMut, stream: &str) {
    put(out, kind::PUBLISH, 0, |out| {
        out.put_u32_le(0);
        out.put_sized(stream.as_bytes());
    });
}

/// Writes a `PUBLISH_JSON` frame into the empty `out`, ready to [`seal`].
pub fn open_json(out: &mut BytesMut, stream: &str, mut records: Records) {
    let events = std::iter::from_fn(|| records.pop()).map(|(headers, payload)| {
        let text = str::from_utf8(&payload).ok();
        JsonEvent {
            headers: headers.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            payload: text.map(String::from),
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(&payload)),
        }
    });
    let json = Json { stream: stream.into(), events: events.collect() };
    put(out, kind::PUBLISH_JSON, 0, |out| {
        out.put_u32_le(0);
        serde_json::to_writer(out.writer(), &json).expect("strings always serialize");
    });
}

/// Sets the length, the id and, unless it is a `FLUSH`, the count of the one frame in `frame`.
pub fn seal(frame: &mut [u8], id: u32, events: u32) {
    let len = (frame.len() - PREFIX) as u32;
    frame[..PREFIX].copy_from_slice(&len.to_le_bytes());
    frame[PREFIX + 1..PREFIX + HEAD].copy_from_slice(&id.to_le_bytes());
    if let Some(count) = frame[PREFIX + HEAD..].first_chunk_mut() {
        *count = events.to_le_bytes();
    }
}

/// Appends a `NUMBER` frame. It numbers the events of the next publish from `first` on.
pub fn put_number(out: &mut BytesMut, first: Sequence) {
    put(out, kind::NUMBER, NO_REPLY, |out| Sequence::put(Some(first), out));
}

/// Decodes the body of a `NUMBER` frame.
pub fn decode_number(body: &Bytes) -> Result<Sequence, DecodeError> {
    let mut reader = Reader::new(body);
    let first = Sequence::decode(&mut reader)?.filter(|first| first.number < 1 << 62);
    reader.finish()?;
    first.ok_or_else(|| DecodeError::Invalid("a producer is 0, or its number is too large".into()))
}

/// The broker's confirmation of a publish. It is empty unless the broker acks on commit, or the
/// stream is durable.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ack {
    epoch: u64,
    /// The first sequence number and the length of each run. Another publisher's events may
    /// come between two runs.
    runs: Vec<(u64, u64)>,
}

impl Ack {
    /// Notes that the publish's next `count` events were numbered from `first`.
    pub fn push(&mut self, first: Position, count: u64) {
        self.epoch = first.epoch;
        match self.runs.last_mut() {
            Some((start, len)) if *start + *len == first.seq => *len += count,
            _ => self.runs.push((first.seq, count)),
        }
    }

    /// The place given to the publish's event number `index`, counted from 0.
    pub fn position(&self, mut index: u64) -> Option<Position> {
        for &(first, len) in &self.runs {
            if index < len {
                return Some(Position::new(self.epoch, first.checked_add(index)?));
            }
            index -= len;
        }
        None
    }

    /// Appends the `ACK` frame.
    pub fn put(&self, out: &mut BytesMut, id: u32) {
        put(out, kind::ACK, id, |out| {
            if !self.runs.is_empty() {
                out.put_u64_le(self.epoch);
            }
            for &(first, len) in &self.runs {
                out.put_varint(first);
                out.put_varint(len);
            }
        });
    }

    /// Decodes the body of an `ACK` frame.
    pub fn decode(body: &Bytes) -> Result<Self, DecodeError> {
        let (mut reader, mut ack) = (Reader::new(body), Self::default());
        if !body.is_empty() {
            ack.epoch = reader.u64()?;
        }
        while reader.remaining() > 0 {
            ack.runs.push((reader.varint()?, reader.varint()?));
        }
        Ok(ack)
    }
}

/// The reply to `FLUSH`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Flushed {
    /// How many un-acked events the broker shed since the previous flush.
    pub shed: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_places_events_around_another_publishers() {
        let mut ack = Ack::default();
        for (seq, count) in [(1, 2), (3, 1), (10, 2)] {
            ack.push(Position::new(7, seq), count);
        }
        let seqs: Vec<_> = (0..6).map(|index| ack.position(index).map(|at| at.seq)).collect();
        assert_eq!(seqs, [Some(1), Some(2), Some(3), Some(10), Some(11), None]);
    }
}

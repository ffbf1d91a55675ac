//! One call's events, on their way into a frame.

use bytes::{Bytes, BytesMut};
use felix_fila_wire::felix::publish;
use felix_fila_wire::felix::records::{self, Records};
use felix_fila_wire::frame::PREFIX;
use felix_fila_wire::headers::{Headers, REPLY_TO};

use crate::felix::error::CallError;
use crate::felix::stamp;

/// The most that a batch reserves on the word of its iterator.
const MAX_RESERVE: usize = 4 * 1024 * 1024;

/// What a publish asks of the broker, and of the client when a connection is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    NoAck,
    Ack,
    AtLeastOnce,
}

#[derive(Debug)]
pub(super) enum Body {
    /// An event with no headers.
    One(Bytes),
    /// A whole frame. If other events may join it, its own start at `records`.
    Frame { bytes: BytesMut, records: Option<usize>, count: u64 },
}

impl Body {
    pub(super) fn many(stream: &str, payloads: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::encode(stream, &Headers::default(), payloads)
    }

    fn encode(
        stream: &str,
        headers: &Headers,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Self {
        let mut payloads = payloads.into_iter().peekable();
        let each =
            payloads.peek().map_or(0, |first| records::encoded_len(headers, first.as_ref().len()));
        let expected = each.saturating_mul(payloads.size_hint().0).min(MAX_RESERVE);
        let mut bytes = BytesMut::with_capacity(PREFIX + publish::frame_len(stream, expected));
        publish::open(&mut bytes, stream);
        let records = Some(bytes.len());
        let count =
            payloads.map(|payload| records::put(&mut bytes, headers, payload.as_ref())).count();
        Self::Frame { bytes, records, count: count as u64 }
    }

    /// The same events with what the plain case does without: headers, a time, or JSON.
    pub(super) fn dress(
        self,
        stream: &str,
        headers: &[(String, String)],
        stamped: bool,
        json: bool,
    ) -> Result<Self, CallError> {
        let headers = Headers::from_pairs(headers.iter().map(|(name, value)| (name, value)));
        let headers = headers.map_err(CallError::invalid)?;
        let (one, mut many) = match self {
            Self::One(payload) => (Some(payload), Records::default()),
            frame @ Self::Frame { .. } => (None, frame.into_records()),
        };
        let payloads = one.into_iter().chain(std::iter::from_fn(|| Some(many.pop()?.1)));
        let payloads =
            payloads.map(|payload| if stamped { stamp::append(&payload) } else { payload });
        let binary = Self::encode(stream, &headers, payloads);
        if !json {
            return Ok(binary.alone_if(headers.get(REPLY_TO).is_some()));
        }
        let (mut bytes, count) = (BytesMut::new(), binary.count());
        publish::open_json(&mut bytes, stream, binary.into_records());
        Ok(Self::Frame { bytes, records: None, count })
    }

    /// Events that are in their wire form.
    pub(super) fn of(stream: &str, events: &Records) -> Self {
        let mut bytes =
            BytesMut::with_capacity(PREFIX + publish::frame_len(stream, events.bytes().len()));
        publish::open(&mut bytes, stream);
        let records = Some(bytes.len());
        bytes.extend_from_slice(events.bytes());
        let has_request = events.header_values(REPLY_TO).next().is_some();
        Self::Frame { bytes, records, count: events.count() as u64 }.alone_if(has_request)
    }

    /// A request shares no frame, since its refusal would be that of all the events there.
    fn alone_if(mut self, is_request: bool) -> Self {
        if let (Self::Frame { records, .. }, true) = (&mut self, is_request) {
            *records = None;
        }
        self
    }

    fn into_records(self) -> Records {
        match self {
            Self::Frame { bytes, records: Some(start), .. } => {
                Records::decode(bytes.freeze().slice(start..)).unwrap_or_default()
            }
            _ => Records::default(),
        }
    }

    #[inline]
    pub(super) fn count(&self) -> u64 {
        match self {
            Self::One(_) => 1,
            Self::Frame { count, .. } => *count,
        }
    }
}

/// A call that is ready to be queued.
#[derive(Debug)]
pub(super) struct Draft<'a> {
    pub(super) stream: &'a str,
    pub(super) body: Body,
    pub(super) mode: Mode,
}

impl Draft<'_> {
    /// The length of its frame, were it sent alone.
    #[inline]
    pub(super) fn len(&self) -> usize {
        match &self.body {
            Body::One(payload) => publish::frame_len(
                self.stream,
                records::encoded_len(&Headers::default(), payload.len()),
            ),
            Body::Frame { bytes, .. } => bytes.len() - PREFIX,
        }
    }

    /// Whether it can share a frame.
    #[inline]
    pub(super) fn can_share(&self) -> bool {
        !matches!(self.body, Body::Frame { records: None, .. })
    }

    /// Adds its events to a binary frame of the same stream.
    #[inline]
    pub(super) fn append_to(&self, frame: &mut BytesMut) {
        match &self.body {
            Body::One(payload) => records::put(frame, &Headers::default(), payload),
            Body::Frame { bytes, records, .. } => {
                frame.extend_from_slice(&bytes[records.unwrap_or(bytes.len())..]);
            }
        }
    }

    /// Moves its events to a frame of their own, with room for `expected` bytes if it is new.
    pub(super) fn take_frame(&mut self, expected: usize) -> BytesMut {
        if let Body::Frame { bytes, .. } = &mut self.body {
            return std::mem::take(bytes);
        }
        let mut frame = BytesMut::with_capacity(expected.max(PREFIX + self.len()));
        publish::open(&mut frame, self.stream);
        self.append_to(&mut frame);
        frame
    }
}

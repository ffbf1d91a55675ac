//! What the broker sends to a subscriber, and the credit that allows it.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use super::cursor::Cursor;
use super::error::RequestError;
use super::records::Records;
use super::{NO_REPLY, Policy, Position, from_json, kind, name};
use crate::codec::{DecodeError, Put, Reader};
use crate::frame;
use crate::topic::counter;

/// How much longer than the publish it came from an `EVENTS` frame can be.
pub const MAX_GROWTH: usize = 16;

/// The policies, by their number on the wire.
const POLICIES: [Policy; 3] = [Policy::Block, Policy::DropNew, Policy::DropOld];

/// Consecutive events of one stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Events {
    /// The stream's name.
    pub stream: Arc<str>,
    /// The place of the first event.
    pub first: Position,
    /// The policy of a subscription that chose none.
    pub policy: Policy,
    /// The events.
    pub records: Records,
    /// For the durable part of a pattern, their topic's epoch and the first one's position in it.
    /// That travels in a `PLACE` frame before theirs.
    pub place: Option<Position>,
}

impl Events {
    /// The place of the event after the last one.
    #[inline]
    pub fn end(&self) -> Position {
        Position::new(self.first.epoch, self.first.seq + self.records.count() as u64)
    }

    /// Whether `next` could be sent in the same frame.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.end() == next.first && self.stream == next.stream && self.policy == next.policy
    }

    /// Appends one frame with these events and then `more`, each of which follows the last.
    pub fn put<'a>(&self, out: &mut BytesMut, more: impl IntoIterator<Item = &'a Self>) {
        frame::put(out, kind::EVENTS, |out| {
            put_place(out, &self.stream, self.first);
            out.put_u8(POLICIES.iter().take_while(|&&other| other != self.policy).count() as u8);
            out.put_slice(self.records.bytes());
            more.into_iter().for_each(|events| out.put_slice(events.records.bytes()));
        });
    }

    /// Encodes the frame, and lets go of the buffer that the events were in before.
    pub fn freeze(&mut self) -> Bytes {
        let mut out = BytesMut::with_capacity(self.stream.len() + self.records.bytes().len() + 26);
        self.put(&mut out, []);
        let frame = out.freeze();
        self.records = self.records.within(&frame);
        frame
    }
}

impl AsRef<Self> for Events {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Events that a subscriber will not get.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gap {
    /// Consecutive events of one stream.
    Counted {
        /// The stream's name.
        stream: Arc<str>,
        /// The place of the first.
        first: Position,
        /// How many.
        count: u64,
    },
    /// Any number of events, of any stream that the subscription matches.
    Unknown,
}

impl Gap {
    /// Appends the `GAP` frame.
    pub fn put(&self, out: &mut BytesMut) {
        frame::put(out, kind::GAP, |out| {
            if let Self::Counted { stream, first, count } = self {
                put_place(out, stream, *first);
                out.put_varint(*count);
            }
        });
    }
}

impl From<&Events> for Gap {
    fn from(events: &Events) -> Self {
        let count = events.records.count() as u64;
        Self::Counted { stream: events.stream.clone(), first: events.first, count }
    }
}

/// The first thing that a subscription is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Start {
    /// Where delivery begins. Adding each event received or counted in a gap gives the place to
    /// resume from. For a pattern this is a tally that only the broker can interpret.
    pub position: Position,
    /// Whether an unknown number of events lie between the place asked for and this one.
    pub after_gap: bool,
    /// For the part of a pattern that is in memory, how many of its streams are durable instead.
    pub durable: Durable,
}

/// How many of a pattern's streams are durable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "they answer the question")]
pub enum Durable {
    #[default]
    None = 0,
    Some = 1,
    All = 2,
}

impl Start {
    /// The start of a stream, or of a pattern of which no stream is left out.
    pub fn new(position: Position, after_gap: bool) -> Self {
        Self { position, after_gap, durable: Durable::None }
    }

    /// Appends the `START` frame.
    pub fn put(&self, out: &mut BytesMut) {
        frame::put(out, kind::START, |out| {
            put_position(out, self.position);
            out.put_u8(u8::from(self.after_gap) | (self.durable as u8) << 1);
        });
    }
}

/// One frame of a delivery stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// The frames that follow are for this subscription.
    Select(u64),
    /// See [`Start`].
    Start(Start),
    /// See [`Events`].
    Events(Events),
    /// See [`Gap`].
    Gap(Gap),
    /// The durable part of a pattern has been sent all that lies before this.
    Cursor(Cursor),
    /// The next frame's events are at this place in their topic.
    Place(Position),
    /// The broker has ended the subscription, for this reason.
    End(RequestError),
}

/// Appends a `SELECT` frame.
pub fn put_select(out: &mut BytesMut, subscription: u64) {
    frame::put(out, kind::SELECT, |out| out.put_varint(subscription));
}

/// Appends a `PLACE` frame.
pub fn put_place_in_topic(out: &mut BytesMut, place: Position) {
    frame::put(out, kind::PLACE, |out| put_position(out, place));
}

/// Appends a `CURSOR` frame.
pub fn put_cursor(out: &mut BytesMut, cursor: &Cursor) {
    frame::put(out, kind::CURSOR, |out| out.put_slice(cursor.to_string().as_bytes()));
}

/// Appends an `END` frame.
pub fn put_end(out: &mut BytesMut, why: &RequestError) {
    frame::put(out, kind::END, |out| {
        serde_json::to_writer(out.writer(), why).expect("protocol types always serialize");
    });
}

/// Decodes delivery frames. Consecutive frames of one stream share its name.
#[derive(Debug, Default)]
pub struct Decoder {
    stream: Option<Arc<str>>,
    place: Option<Position>,
}

impl Decoder {
    /// Decodes one frame.
    pub fn decode(&mut self, kind: u8, body: &Bytes) -> Result<Delivery, DecodeError> {
        let mut reader = Reader::new(body);
        let delivery = match kind {
            kind::SELECT => Delivery::Select(reader.varint()?),
            kind::START => {
                let (position, flags) = (position(&mut reader)?, reader.bounded("the flags", 5)?);
                let durable = [Durable::None, Durable::Some, Durable::All][flags >> 1];
                Delivery::Start(Start { position, after_gap: flags & 1 == 1, durable })
            }
            kind::PLACE => Delivery::Place(*self.place.insert(position(&mut reader)?)),
            kind::CURSOR => {
                let cursor = String::from_utf8_lossy(&reader.rest()).parse();
                Delivery::Cursor(cursor.map_err(DecodeError::Invalid)?)
            }
            kind::EVENTS => Delivery::Events(Events {
                stream: self.stream(reader.str()?)?,
                first: position(&mut reader)?,
                policy: POLICIES[reader.bounded("the policy", POLICIES.len() - 1)?],
                records: Records::decode(reader.rest())?,
                place: self.place.take(),
            }),
            kind::GAP if body.is_empty() => Delivery::Gap(Gap::Unknown),
            kind::GAP => Delivery::Gap(Gap::Counted {
                stream: self.stream(reader.str()?)?,
                first: position(&mut reader)?,
                count: counter(&mut reader)?,
            }),
            kind::END => Delivery::End(from_json(&reader.rest())?),
            other => return Err(DecodeError::UnknownKind(other)),
        };
        reader.finish().map(|()| delivery)
    }

    fn stream(&mut self, name: &str) -> Result<Arc<str>, DecodeError> {
        match &self.stream {
            Some(last) if **last == *name => Ok(last.clone()),
            _ => name::check_stream(name).map(|()| self.stream.insert(name.into()).clone()),
        }
    }
}

/// Leave to send one subscription more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Credit {
    /// The subscription's id.
    pub subscription: u64,
    /// What to add, in the unit of [`Records::cost`]. 0 says that the client is dropping events
    /// of this subscription, so that no publisher should be paced for it.
    pub bytes: u64,
}

impl Credit {
    /// Appends the `CREDIT` frame.
    pub fn put(&self, out: &mut BytesMut) {
        super::put(out, kind::CREDIT, NO_REPLY, |out| {
            out.put_varint(self.subscription);
            out.put_varint(self.bytes);
        });
    }

    /// Decodes the body of a `CREDIT` frame.
    pub fn decode(body: &Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        let credit = Self { subscription: reader.varint()?, bytes: reader.varint()? };
        reader.finish().map(|()| credit)
    }
}

fn put_place(out: &mut BytesMut, stream: &str, position: Position) {
    out.put_sized(stream.as_bytes());
    put_position(out, position);
}

fn put_position(out: &mut BytesMut, position: Position) {
    out.put_u64_le(position.epoch);
    out.put_varint(position.seq);
}

fn position(reader: &mut Reader) -> Result<Position, DecodeError> {
    Ok(Position::new(reader.u64()?, counter(reader)?))
}

//! The frames that a server sends.

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::{
    Delivery, MessageId, WireError,
    fields::{self, Decoded},
    limits,
};
use crate::{
    codec::{DecodeError, Put, Reader},
    frame::Frame,
    topic::{Appended, Page},
};

/// One frame from the server. On the wire its body starts with the id of the request it answers,
/// or 0. Answers may come in any order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// The handshake succeeded.
    Welcome(Welcome),
    /// The request succeeded and has nothing to report.
    Done,
    /// What became of each message, in order.
    Enqueued(Vec<Result<Accepted, WireError>>),
    /// The consumer is live.
    Consuming {
        /// Which of the tokens it listed are no longer leases.
        lost: Vec<u64>,
    },
    /// What became of each settlement, in order.
    Settled(Vec<Settled>),
    /// What became of each append, in order.
    Published(Vec<Result<Appended, WireError>>),
    /// Records of a topic.
    Page(Page),
    /// The JSON result of an admin call.
    Answer(Bytes),
    /// The next bytes of a backup.
    Chunk(Bytes),
    /// Leased messages. Its id is 0.
    Deliver {
        /// Whose they are.
        consumer: u64,
        /// The messages.
        deliveries: Vec<Delivery>,
    },
    /// The server ended a consumer. Its id is 0.
    Ended {
        /// Which one.
        consumer: u64,
        /// Why. After `UNAVAILABLE` it may resume.
        fault: WireError,
    },
    /// A job that a consumer has is cancelled. Its id is 0.
    Cancelled {
        /// Which consumer.
        consumer: u64,
        /// The job's lease, which lasts until it is settled or runs out.
        token: u64,
    },
    /// Another node leads a queue, and a request was passed on to it. Its id is 0.
    Leader(Leader),
    /// The request failed. With id 0, the connection did, and closes.
    Error(WireError),
}

/// What a server says about itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The protocol version of this connection.
    pub version: u32,
    /// The server's name and release.
    pub server: String,
    /// Which node it is, if it is in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<u64>,
}

/// Where a client may take a queue's requests instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leader {
    /// The queue, as the request named it.
    pub queue: String,
    /// What that node's [`Welcome`] says.
    pub member: u64,
    /// Its `HOST:PORT`.
    pub address: String,
}

/// A message that is on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Accepted {
    /// Its id.
    pub id: MessageId,
    /// Its idempotency key was seen before, and `id` is the first message's.
    pub duplicate: bool,
}

/// What became of one settlement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settled {
    /// It took effect, or it was an ack of a message that no longer exists.
    Done = 0,
    /// The token is not the message's live lease. Nothing changed.
    LeaseLost = 1,
    /// The job was cancelled first.
    Cancelled = 2,
}

const WELCOME: u8 = 0x81;
const DONE: u8 = 0x82;
const ENQUEUED: u8 = 0x83;
const CONSUMING: u8 = 0x84;
const SETTLED: u8 = 0x86;
const ANSWER: u8 = 0x87;
const CHUNK: u8 = 0x88;
const PUBLISHED: u8 = 0x8b;
const PAGE: u8 = 0x8c;
const DELIVER: u8 = 0xc0;
const ENDED: u8 = 0xc1;
const LEADER: u8 = 0xc2;
const CANCELLED: u8 = 0xc3;
const FAULT: u8 = 0xff;

impl Response {
    /// Appends the response as one frame.
    pub fn encode(&self, id: u64, out: &mut BytesMut) {
        let mut put = |kind, body: &dyn Fn(&mut BytesMut)| fields::put_frame(out, kind, id, body);
        match self {
            Self::Welcome(welcome) => put(WELCOME, &|out| fields::put_json(out, welcome)),
            Self::Done => put(DONE, &|_| ()),
            Self::Enqueued(results) => {
                put(ENQUEUED, &|out| fields::put_list(out, results, put_enqueued))
            }
            Self::Consuming { lost } => put(CONSUMING, &|out| fields::put_tokens(out, lost)),
            Self::Settled(results) => put(SETTLED, &|out| {
                fields::put_list(out, results, |settled, out| out.put_u8(*settled as u8));
            }),
            Self::Published(results) => {
                put(PUBLISHED, &|out| fields::put_list(out, results, put_published))
            }
            Self::Page(page) => put(PAGE, &|out| page.encode(out)),
            Self::Answer(json) => put(ANSWER, &|out| out.put_slice(json)),
            Self::Chunk(bytes) => put(CHUNK, &|out| out.put_slice(bytes)),
            Self::Deliver { consumer, deliveries } => put(DELIVER, &|out| {
                out.put_u64_le(*consumer);
                fields::put_list(out, deliveries, Delivery::encode);
            }),
            Self::Ended { consumer, fault } => put(ENDED, &|out| {
                out.put_u64_le(*consumer);
                fault.encode(out);
            }),
            Self::Cancelled { consumer, token } => put(CANCELLED, &|out| {
                out.put_u64_le(*consumer);
                out.put_u64_le(*token);
            }),
            Self::Leader(leader) => put(LEADER, &|out| {
                out.put_sized(leader.queue.as_bytes());
                out.put_u64_le(leader.member);
                out.put_sized(leader.address.as_bytes());
            }),
            Self::Error(fault) => put(FAULT, &|out| fault.encode(out)),
        }
    }

    /// Reads a response and the id of its request.
    pub fn decode(frame: &Frame) -> Result<(u64, Self), DecodeError> {
        const BATCH: &str = "the batch's size";
        let mut whole = Reader::new(&frame.body);
        let reader = &mut whole;
        let id = reader.varint()?;
        let response = match frame.kind {
            WELCOME => Self::Welcome(fields::json(reader)?),
            DONE => Self::Done,
            ENQUEUED => Self::Enqueued(fields::list(reader, BATCH, limits::BATCH, enqueued)?),
            CONSUMING => Self::Consuming { lost: fields::tokens(reader)? },
            SETTLED => Self::Settled(fields::list(reader, BATCH, limits::BATCH, settled)?),
            PUBLISHED => Self::Published(fields::list(reader, BATCH, limits::BATCH, published)?),
            PAGE => Self::Page(Page::decode(reader)?),
            ANSWER => Self::Answer(reader.rest()),
            CHUNK => Self::Chunk(reader.rest()),
            DELIVER => Self::Deliver {
                consumer: reader.u64()?,
                deliveries: fields::list(reader, BATCH, limits::BATCH, Delivery::decode)?,
            },
            ENDED => Self::Ended { consumer: reader.u64()?, fault: WireError::decode(reader)? },
            CANCELLED => Self::Cancelled { consumer: reader.u64()?, token: reader.u64()? },
            LEADER => Self::Leader(Leader {
                queue: reader.str()?.to_owned(),
                member: reader.u64()?,
                address: reader.str()?.to_owned(),
            }),
            FAULT => Self::Error(WireError::decode(reader)?),
            kind => return Err(DecodeError::UnknownKind(kind)),
        };
        whole.finish()?;
        Ok((id, response))
    }
}

fn put_enqueued(result: &Result<Accepted, WireError>, out: &mut BytesMut) {
    match result {
        Ok(accepted) => {
            out.put_u8(accepted.duplicate.into());
            accepted.id.encode(out);
        }
        Err(fault) => {
            out.put_u8(2);
            fault.encode(out);
        }
    }
}

fn enqueued(reader: &mut Reader) -> Decoded<Result<Accepted, WireError>> {
    match reader.u8()? {
        tag @ (0 | 1) => Ok(Ok(Accepted { id: MessageId::decode(reader)?, duplicate: tag == 1 })),
        2 => WireError::decode(reader).map(Err),
        tag => Err(fields::unknown("enqueue result", tag)),
    }
}

fn put_published(result: &Result<Appended, WireError>, out: &mut BytesMut) {
    match result {
        Ok(appended) => appended.encode(out),
        Err(fault) => {
            out.put_u8(2);
            fault.encode(out);
        }
    }
}

fn published(reader: &mut Reader) -> Decoded<Result<Appended, WireError>> {
    match reader.u8()? {
        tag @ (0 | 1) => Appended::decode(reader, tag == 1).map(Ok),
        2 => WireError::decode(reader).map(Err),
        tag => Err(fields::unknown("publish result", tag)),
    }
}

fn settled(reader: &mut Reader) -> Decoded<Settled> {
    match reader.u8()? {
        0 => Ok(Settled::Done),
        1 => Ok(Settled::LeaseLost),
        2 => Ok(Settled::Cancelled),
        tag => Err(fields::unknown("settlement result", tag)),
    }
}

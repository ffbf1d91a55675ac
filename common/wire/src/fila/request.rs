//! The frames that a client sends.

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::{
    NewMessage, Settlement,
    fields::{self, Decoded},
    keys::Secret,
    limits,
    settings::Throttle,
};
use crate::{
    codec::{DecodeError, Put, Reader},
    frame::Frame,
    topic::{Publish, Read, Sequence},
};

/// One request. On the wire its body starts with an id, which its answer repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// The first frame, after [`MAGIC`](super::MAGIC). Answered with `Welcome`.
    Hello(Hello),
    /// Keeps the connection open. Answered with `Done`.
    Ping,
    /// Adds messages. Answered with `Enqueued` once they are on disk.
    Enqueue(Enqueue),
    /// Starts or resumes a consumer. Answered with `Consuming`, after the deliveries that could
    /// be made at once.
    Consume(Consume),
    /// Ends a consumer's deliveries. Answered with `Done`.
    Cancel {
        /// The consumer's queue.
        queue: String,
        /// The consumer.
        consumer: u64,
        /// The leases it will still settle. Its others return at once, at no attempt's cost.
        keep: Vec<u64>,
    },
    /// Acts on leases, from any connection. Answered with `Settled` once that is on disk.
    Settle {
        /// The queue that delivered them.
        queue: String,
        /// What to do with each.
        settlements: Vec<Settlement>,
    },
    /// The JSON of an [`admin::Call`](super::admin::Call). Answered with `Answer`.
    Admin(Bytes),
    /// Asks for a backup, on a connection of its own. Answered with `Chunk`s and then `Done`.
    Backup,
    /// Adds records to a topic. Answered with `Published` once they are on disk.
    Publish(Publish),
    /// Reads a topic. Answered with `Page`, which may wait for a record.
    Read(Box<Read>),
}

/// What a client says about itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The protocol version it speaks.
    pub version: u32,
    /// Its API key. Without one, it is known by its certificate, if at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key: Option<Secret>,
    /// The address that it dialled. With this, it is told who leads the queues that it uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// It wants to be told which jobs are cancelled. Otherwise their leases only seem lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancellations: bool,
}

/// Messages for one queue, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Enqueue {
    /// The queue.
    pub queue: String,
    /// What makes the request safe to send again.
    pub sequence: Option<Sequence>,
    /// They are dead letters on their way back, which the queue's backlog caps do not refuse.
    pub redriven: bool,
    /// The API key whose jobs they are. A node sets this for a request that it passes on.
    pub owner: Option<String>,
    /// The messages.
    pub messages: Vec<NewMessage>,
}

/// A consumer and what it can take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consume {
    /// The queue.
    pub queue: String,
    /// A random number other than 0, kept across reconnects.
    pub consumer: u64,
    /// How many deliveries it can hold. Each takes a slot until it is acked, nacked, released or
    /// abandoned, even if its lease has run out by then.
    pub prefetch: u32,
    /// How many more deliveries it wants in all.
    pub limit: Option<u64>,
    /// The length of its leases, if not the queue's.
    pub lease_ms: Option<u64>,
    /// How it holds them.
    pub kind: LeaseKind,
    /// When resuming, the tokens it holds. Its other leases return at once.
    pub held: Vec<u64>,
    /// The throttles it declares.
    pub throttles: Vec<Throttle>,
}

/// How a consumer holds its leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseKind {
    /// For as long as it is connected.
    Attached,
    /// It takes once: its deliveries end with the first that can be made together, and their
    /// leases run their full length whatever happens to the consumer.
    Detached,
    /// Detached, under the rules of an SQS receive. A number other than 0 names it, so that a
    /// repeat gets the same leases.
    Receive(u64),
}

impl Consume {
    /// Checks every field against its limit.
    pub fn check(&self) -> Result<(), String> {
        limits::check_range("the consumer id", Some(self.consumer), 1, u64::MAX)?;
        limits::check_range("the prefetch", Some(self.prefetch), 1, limits::PREFETCH.into())?;
        limits::of_field(
            "lease_ms",
            limits::check_range("the lease in ms", self.lease_ms, 1, limits::LEASE_MS),
        )?;
        Throttle::check_all(&self.throttles)
    }
}

const HELLO: u8 = 0x01;
const PING: u8 = 0x02;
const ENQUEUE: u8 = 0x03;
const CONSUME: u8 = 0x04;
const CANCEL: u8 = 0x05;
const SETTLE: u8 = 0x06;
const ADMIN: u8 = 0x07;
const BACKUP: u8 = 0x08;
const REDRIVE: u8 = 0x09;
const ENQUEUE_FOR: u8 = 0x0a;
const PUBLISH: u8 = 0x0b;
const READ: u8 = 0x0c;

impl Request {
    /// The queue or topic whose leader must take it, if any.
    pub fn queue(&self) -> Option<&str> {
        match self {
            Self::Enqueue(Enqueue { queue, .. })
            | Self::Consume(Consume { queue, .. })
            | Self::Cancel { queue, .. }
            | Self::Settle { queue, .. } => Some(queue),
            Self::Publish(publish) => Some(&publish.topic),
            Self::Read(read) => Some(&read.topic),
            _ => None,
        }
    }

    /// Appends the request as one frame. `id` is not 0.
    pub fn encode(&self, id: u64, out: &mut BytesMut) {
        let mut put = |kind, body: &dyn Fn(&mut BytesMut)| fields::put_frame(out, kind, id, body);
        match self {
            Self::Hello(hello) => put(HELLO, &|out| fields::put_json(out, hello)),
            Self::Ping => put(PING, &|_| ()),
            Self::Backup => put(BACKUP, &|_| ()),
            Self::Enqueue(enqueue @ Enqueue { owner: Some(owner), redriven: false, .. }) => {
                put(ENQUEUE_FOR, &|out| {
                    out.put_sized(owner.as_bytes());
                    enqueue.encode(out);
                });
            }
            Self::Enqueue(enqueue) => {
                put(if enqueue.redriven { REDRIVE } else { ENQUEUE }, &|out| enqueue.encode(out));
            }
            Self::Consume(consume) => put(CONSUME, &|out| consume.encode(out)),
            Self::Cancel { queue, consumer, keep } => put(CANCEL, &|out| {
                out.put_sized(queue.as_bytes());
                out.put_u64_le(*consumer);
                fields::put_tokens(out, keep);
            }),
            Self::Settle { queue, settlements } => put(SETTLE, &|out| {
                out.put_sized(queue.as_bytes());
                fields::put_list(out, settlements, Settlement::encode);
            }),
            Self::Publish(publish) => put(PUBLISH, &|out| publish.encode(out)),
            Self::Read(read) => put(READ, &|out| read.encode(out)),
            Self::Admin(json) => put(ADMIN, &|out| out.put_slice(json)),
        }
    }

    /// Reads a request and its id.
    pub fn decode(frame: &Frame) -> Result<(u64, Self), DecodeError> {
        if !(HELLO..=READ).contains(&frame.kind) {
            return Err(DecodeError::UnknownKind(frame.kind));
        }
        let mut whole = Reader::new(&frame.body);
        let reader = &mut whole;
        let id = reader.varint()?;
        let request = match frame.kind {
            HELLO => Self::Hello(fields::json(reader)?),
            PING => Self::Ping,
            ENQUEUE => Self::Enqueue(Enqueue::decode(reader)?),
            REDRIVE => Self::Enqueue(Enqueue { redriven: true, ..Enqueue::decode(reader)? }),
            ENQUEUE_FOR => {
                let owner = Some(reader.str()?.to_owned());
                Self::Enqueue(Enqueue { owner, ..Enqueue::decode(reader)? })
            }
            CONSUME => Self::Consume(Consume::decode(reader)?),
            CANCEL => Self::Cancel {
                queue: reader.str()?.to_owned(),
                consumer: reader.u64()?,
                keep: fields::tokens(reader)?,
            },
            SETTLE => Self::Settle {
                queue: reader.str()?.to_owned(),
                settlements: fields::list(
                    reader,
                    "the batch's size",
                    limits::BATCH,
                    Settlement::decode,
                )?,
            },
            PUBLISH => Self::Publish(Publish::decode(reader)?),
            READ => Self::Read(Read::decode(reader)?.into()),
            ADMIN => Self::Admin(reader.rest()),
            _ => Self::Backup,
        };
        whole.finish()?;
        Ok((id, request))
    }
}

impl Enqueue {
    fn encode(&self, out: &mut BytesMut) {
        out.put_sized(self.queue.as_bytes());
        Sequence::put(self.sequence, out);
        fields::put_list(out, &self.messages, NewMessage::encode);
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        Ok(Self {
            queue: reader.str()?.to_owned(),
            redriven: false,
            owner: None,
            sequence: Sequence::decode(reader)?,
            messages: fields::list(reader, "the batch's size", limits::BATCH, NewMessage::decode)?,
        })
    }
}

impl Consume {
    fn encode(&self, out: &mut BytesMut) {
        out.put_sized(self.queue.as_bytes());
        out.put_u64_le(self.consumer);
        out.put_varint(self.prefetch.into());
        fields::put_optional(out, self.limit);
        fields::put_optional(out, self.lease_ms);
        match self.kind {
            LeaseKind::Attached => out.put_u8(0),
            LeaseKind::Detached => out.put_u8(1),
            LeaseKind::Receive(name) => {
                out.put_u8(2);
                out.put_u64_le(name);
            }
        }
        fields::put_tokens(out, &self.held);
        fields::put_json(out, &self.throttles);
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        Ok(Self {
            queue: reader.str()?.to_owned(),
            consumer: reader.u64()?,
            prefetch: fields::narrow(reader, "the prefetch")?,
            limit: fields::optional(reader)?,
            lease_ms: fields::optional(reader)?,
            kind: match reader.u8()? {
                0 => LeaseKind::Attached,
                1 => LeaseKind::Detached,
                2 => LeaseKind::Receive(reader.u64()?),
                tag => return Err(fields::unknown("kind of lease", tag)),
            },
            held: fields::tokens(reader)?,
            throttles: fields::json(reader)?,
        })
    }
}

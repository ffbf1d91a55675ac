//! A message on its way in and on its way out.

use std::{fmt, str::FromStr};

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::{
    fields::{self, Decoded},
    limits,
};
use crate::{
    codec::{Put, Reader},
    headers::Headers,
};

/// Names one message for good, also in its dead-letter queue. Its text form is `3-1042`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(inline))]
#[serde(into = "String", try_from = "String")]
pub struct MessageId {
    /// The queue's number, which a later queue of the same name does not get.
    #[doc(hidden)]
    pub queue: u64,
    /// The message's place in the queue, from 1.
    #[doc(hidden)]
    pub seq: u64,
}

impl MessageId {
    pub(super) fn encode(self, out: &mut BytesMut) {
        out.put_varint(self.queue);
        out.put_varint(self.seq);
    }

    pub(super) fn decode(reader: &mut Reader) -> Decoded<Self> {
        Ok(Self { queue: reader.varint()?, seq: reader.varint()? })
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.queue, self.seq)
    }
}

impl FromStr for MessageId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split_once('-')
            .and_then(|(queue, seq)| {
                Some(Self { queue: queue.parse().ok()?, seq: seq.parse().ok()? })
            })
            .ok_or_else(|| format!("{text:?} is not a message id such as 3-1042"))
    }
}

impl From<MessageId> for String {
    fn from(id: MessageId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for MessageId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A message as its producer gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NewMessage {
    /// The tenant whose share it uses.
    pub fairness_key: Option<String>,
    /// The key's weight from now on.
    pub weight: Option<u16>,
    /// How long it waits before it may be delivered.
    pub delay_ms: Option<u64>,
    /// How long after its enqueue it expires.
    pub ttl_ms: Option<u64>,
    /// A repeat of this key within the dedup window returns the first message's id.
    pub idempotency_key: Option<String>,
    /// What few messages have.
    pub job: Option<Box<JobOptions>>,
    /// Its headers.
    pub headers: Headers,
    /// Its payload.
    pub payload: Bytes,
}

/// The rarer fields of a [`NewMessage`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobOptions {
    /// What it counts for, where shares or throttles are of costs.
    pub cost: Option<u32>,
    /// Its rank among its key's messages, the highest first.
    pub priority: i16,
    /// When it may be delivered, in Unix milliseconds.
    pub at: Option<u64>,
    /// It takes the place of a waiting message that has this key.
    pub replace: Option<String>,
    /// For how long its outcome is kept, if that is longer than its queue's time.
    pub keep_ms: Option<u64>,
}

impl JobOptions {
    /// Boxes them, unless none is set.
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    fn check(&self) -> Result<(), String> {
        use limits::{check_key, check_range, of_field};
        of_field("cost", check_range("the cost", self.cost, 1, u32::MAX.into()))?;
        of_field("replace", self.replace.iter().try_for_each(|key| check_key("replace key", key)))?;
        let keep =
            check_range("the time to keep its result in ms", self.keep_ms, 1, limits::SPAN_MS);
        of_field("keep_result_ms", keep)
    }

    fn encode(&self, out: &mut BytesMut) {
        out.put_varint(self.cost.unwrap_or(0).into());
        out.put_i16_le(self.priority);
        fields::put_optional(out, self.at);
        fields::put_text(out, self.replace.as_deref());
        fields::put_optional(out, self.keep_ms);
    }

    fn decode(reader: &mut Reader) -> Decoded<Box<Self>> {
        Ok(Box::new(Self {
            cost: Some(fields::narrow(reader, "the cost")?).filter(|cost| *cost > 0),
            priority: reader.array().map(i16::from_le_bytes)?,
            at: fields::optional(reader)?,
            replace: fields::text(reader)?,
            keep_ms: fields::optional(reader)?,
        }))
    }
}

/// The bits that say which optional fields of a [`NewMessage`] follow, in this order.
mod has {
    pub(super) const KEY: u8 = 1;
    pub(super) const WEIGHT: u8 = 2;
    pub(super) const DELAY: u8 = 4;
    pub(super) const TTL: u8 = 8;
    pub(super) const IDEMPOTENCY_KEY: u8 = 16;
    pub(super) const HEADERS: u8 = 32;
    pub(super) const JOB: u8 = 64;
    pub(super) const ALL: u8 = 127;
}

impl NewMessage {
    /// Checks every field against its limit.
    pub fn check(&self) -> Result<(), String> {
        use limits::{check_range, of_field};
        if let Some(key) = &self.fairness_key {
            of_field("fairness_key", limits::check_key("fairness key", key))?;
        }
        if let Some(key) = &self.idempotency_key {
            of_field("idempotency_key", limits::check_key("idempotency key", key))?;
        }
        of_field("weight", check_range("the weight", self.weight, 1, limits::WEIGHT.into()))?;
        of_field("delay_ms", check_range("the delay in ms", self.delay_ms, 0, limits::SPAN_MS))?;
        of_field("ttl_ms", check_range("the TTL in ms", self.ttl_ms, 1, limits::SPAN_MS))?;
        if let Some(job) = &self.job {
            job.check()?;
            if job.at.is_some() && self.delay_ms.is_some() {
                return Err("at: a message has a time or a delay, not both".into());
            }
        }
        let size = Some(self.payload.len() as u64);
        of_field(
            "payload",
            check_range("the payload's size in bytes", size, 0, limits::PAYLOAD_BYTES as u64),
        )
    }

    /// An upper bound on its size in a frame.
    pub fn size_bound(&self) -> usize {
        let len = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let keys = len(&self.fairness_key) + len(&self.idempotency_key);
        let job = self.job.as_ref().map_or(0, |job| 32 + len(&job.replace));
        48 + keys + job + self.headers.as_wire().len() + self.payload.len()
    }

    pub(super) fn encode(&self, out: &mut BytesMut) {
        let bit = |present: bool, bit: u8| if present { bit } else { 0 };
        out.put_u8(
            bit(self.fairness_key.is_some(), has::KEY)
                | bit(self.weight.is_some(), has::WEIGHT)
                | bit(self.delay_ms.is_some(), has::DELAY)
                | bit(self.ttl_ms.is_some(), has::TTL)
                | bit(self.idempotency_key.is_some(), has::IDEMPOTENCY_KEY)
                | bit(!self.headers.is_empty(), has::HEADERS)
                | bit(self.job.is_some(), has::JOB),
        );
        if let Some(key) = &self.fairness_key {
            out.put_sized(key.as_bytes());
        }
        for number in [self.weight.map(u64::from), self.delay_ms, self.ttl_ms].into_iter().flatten()
        {
            out.put_varint(number);
        }
        if let Some(key) = &self.idempotency_key {
            out.put_sized(key.as_bytes());
        }
        if !self.headers.is_empty() {
            out.put_sized(self.headers.as_wire());
        }
        self.job.iter().for_each(|job| job.encode(out));
        out.put_sized(&self.payload);
    }

    pub(super) fn decode(reader: &mut Reader) -> Decoded<Self> {
        let flags = reader.u8()?;
        if flags & !has::ALL != 0 {
            return Err(fields::unknown("message flags", flags));
        }
        let has = |bit: u8| flags & bit != 0;
        Ok(Self {
            fairness_key: has(has::KEY).then(|| reader.str().map(str::to_owned)).transpose()?,
            weight: has(has::WEIGHT).then(|| fields::narrow(reader, "the weight")).transpose()?,
            delay_ms: has(has::DELAY).then(|| reader.varint()).transpose()?,
            ttl_ms: has(has::TTL).then(|| reader.varint()).transpose()?,
            idempotency_key: has(has::IDEMPOTENCY_KEY)
                .then(|| reader.str().map(str::to_owned))
                .transpose()?,
            headers: match has(has::HEADERS) {
                true => Headers::large_from_wire(reader.bytes()?)?,
                false => Headers::default(),
            },
            job: has(has::JOB).then(|| JobOptions::decode(reader)).transpose()?,
            payload: reader.bytes()?,
        })
    }
}

/// What made an attempt fail, or a message die.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// A consumer nacked it.
    Nack = 1,
    /// Its lease ran out.
    LeaseExpired = 2,
    /// Its TTL ran out.
    TtlExpired = 3,
}

/// Why a message is in a dead-letter queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cause {
    /// The last thing that went wrong.
    pub reason: Reason,
    /// How many attempts had failed.
    pub attempts: u32,
    /// When it was moved, in Unix milliseconds.
    pub at: u64,
    /// The last nack's text.
    pub error: Option<String>,
}

/// A leased message on its way to a consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// The message.
    pub id: MessageId,
    /// The proof of this lease.
    pub token: u64,
    /// How long the lease lasts from `delivered_at`.
    pub lease_ms: u64,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// When it was enqueued, in Unix milliseconds.
    pub enqueued_at: u64,
    /// When the leader released it, in Unix milliseconds.
    pub delivered_at: u64,
    /// When its first attempt was leased, in Unix milliseconds.
    pub first_leased_at: u64,
    /// Its fairness key.
    pub fairness_key: Option<String>,
    /// Why it died, when it comes from a dead-letter queue.
    pub cause: Option<Cause>,
    /// Its headers.
    pub headers: Headers,
    /// Its payload.
    pub payload: Bytes,
}

impl Delivery {
    pub(super) fn encode(&self, out: &mut BytesMut) {
        self.id.encode(out);
        out.put_u64_le(self.token);
        out.put_varint(self.lease_ms);
        out.put_varint(self.attempt.into());
        out.put_u64_le(self.enqueued_at);
        out.put_u64_le(self.delivered_at);
        out.put_varint(self.first_leased_at.wrapping_sub(self.enqueued_at));
        fields::put_text(out, self.fairness_key.as_deref());
        out.put_u8(self.cause.as_ref().map_or(0, |cause| cause.reason as u8));
        if let Some(cause) = &self.cause {
            out.put_varint(cause.attempts.into());
            out.put_u64_le(cause.at);
            fields::put_text(out, cause.error.as_deref());
        }
        out.put_sized(self.headers.as_wire());
        out.put_sized(&self.payload);
    }

    pub(super) fn decode(reader: &mut Reader) -> Decoded<Self> {
        let (id, token, lease_ms) = (MessageId::decode(reader)?, reader.u64()?, reader.varint()?);
        let (attempt, enqueued_at) = (fields::narrow(reader, "the attempt")?, reader.u64()?);
        Ok(Self {
            id,
            token,
            lease_ms,
            attempt,
            enqueued_at,
            delivered_at: reader.u64()?,
            first_leased_at: enqueued_at.wrapping_add(reader.varint()?),
            fairness_key: fields::text(reader)?,
            cause: decode_cause(reader)?,
            headers: Headers::large_from_wire(reader.bytes()?)?,
            payload: reader.bytes()?,
        })
    }
}

fn decode_cause(reader: &mut Reader) -> Decoded<Option<Cause>> {
    let reason = match reader.u8()? {
        0 => return Ok(None),
        1 => Reason::Nack,
        2 => Reason::LeaseExpired,
        3 => Reason::TtlExpired,
        tag => return Err(fields::unknown("cause", tag)),
    };
    let attempts = fields::narrow(reader, "the attempt")?;
    Ok(Some(Cause { reason, attempts, at: reader.u64()?, error: fields::text(reader)? }))
}

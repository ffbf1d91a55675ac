//! Records on their way into a topic.

use bytes::{BufMut, BytesMut};

use super::{APPEND_BYTES, APPENDS, Decoded, KEY_BYTES, counter};
use crate::codec::{DecodeError, Put, Reader};
use crate::name::{check_stream, inbox_of};
use crate::records::Records;

/// A request's place among those of one producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sequence {
    /// A random number other than 0.
    pub producer: u64,
    /// This request's number, from 1.
    pub number: u64,
    /// The lowest number that the producer may still send or send again.
    pub oldest: u64,
}

impl Sequence {
    /// Writes one, or a producer of 0 for none.
    pub fn put(sequence: Option<Self>, out: &mut BytesMut) {
        out.put_u64_le(sequence.map_or(0, |sequence| sequence.producer));
        if let Some(sequence) = sequence {
            out.put_varint(sequence.number);
            out.put_varint(sequence.oldest);
        }
    }

    /// Reads what [`put`](Self::put) wrote.
    pub fn decode(reader: &mut Reader) -> Decoded<Option<Self>> {
        Ok(match reader.u64()? {
            0 => None,
            producer => Some(Self { producer, number: reader.varint()?, oldest: reader.varint()? }),
        })
    }
}

/// Appends for one topic, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Publish {
    /// The topic.
    pub topic: String,
    /// What keeps the request in order, and makes it safe to send again.
    pub sequence: Option<Sequence>,
    /// The appends.
    pub appends: Vec<Append>,
}

/// Records of one stream and one key, which are taken or refused together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Append {
    /// Their stream, if not the one that has the topic's name.
    pub stream: Option<String>,
    /// Their key.
    pub key: Option<String>,
    /// A repeat of this key in their stream adds nothing, within the dedup window.
    pub idempotency_key: Option<String>,
    /// The number that a Felix client gave them. A repeat adds nothing, through whichever broker.
    pub origin: Option<Sequence>,
    /// The node that the client called found that it lacks the stream's grant.
    pub is_denied: bool,
    /// The records, one or more.
    pub records: Records,
}

/// Where the first record of an [`Append`] is. The others follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    /// Its place in the topic.
    pub position: u64,
    /// Its place in its stream.
    pub seq: u64,
    /// Nothing was added: these are the places of an earlier copy.
    pub duplicate: bool,
}

/// The bits that say which optional fields of an [`Append`] follow, in this order.
mod has {
    pub(super) const STREAM: u8 = 1;
    pub(super) const KEY: u8 = 2;
    pub(super) const IDEMPOTENCY_KEY: u8 = 4;
    pub(super) const ORIGIN: u8 = 8;
    pub(super) const DENIAL: u8 = 16;
    pub(super) const ALL: u8 = 31;
}

impl Publish {
    /// Writes the body of its frame.
    pub fn encode(&self, out: &mut BytesMut) {
        out.put_sized(self.topic.as_bytes());
        Sequence::put(self.sequence, out);
        out.put_varint(self.appends.len() as u64);
        self.appends.iter().for_each(|append| append.encode(out));
    }

    /// Reads that.
    pub fn decode(reader: &mut Reader) -> Decoded<Self> {
        let (topic, sequence) = (reader.str()?.to_owned(), Sequence::decode(reader)?);
        let count = reader.count("the batch's size", APPENDS)?;
        let mut appends = Vec::with_capacity(count);
        for _ in 0..count {
            appends.push(Append::decode(reader)?);
        }
        Ok(Self { topic, sequence, appends })
    }
}

impl Append {
    /// Checks every field against its limit.
    pub fn check(&self) -> Result<(), String> {
        if let Some(stream) = &self.stream {
            check_stream(stream).map_err(|why| format!("stream: {why}"))?;
            if inbox_of(stream).is_some() {
                return Err(format!("stream: {stream:?} is a reply address, which no topic keeps"));
            }
        }
        for (field, key) in [("key", &self.key), ("idempotency_key", &self.idempotency_key)] {
            if let Some(len) =
                key.as_ref().map(String::len).filter(|len| *len == 0 || *len > KEY_BYTES)
            {
                return Err(format!("{field}: it has {len} bytes; it must have 1 to {KEY_BYTES}"));
            }
        }
        if self.origin.is_some_and(|it| !(1..=it.number).contains(&it.oldest)) {
            return Err("a publish's number is below the oldest, or that is 0".into());
        }
        match self.records.bytes().len() {
            1..=APPEND_BYTES => Ok(()),
            len => Err(format!("payload: it has {len} bytes with its headers; the limit is 8 MiB")),
        }
    }

    /// An upper bound on its size in a frame.
    pub fn size_bound(&self) -> usize {
        let texts = [&self.stream, &self.key, &self.idempotency_key].into_iter().flatten();
        48 + texts.map(String::len).sum::<usize>() + self.records.bytes().len()
    }

    fn encode(&self, out: &mut BytesMut) {
        let bit = |present: bool, bit: u8| if present { bit } else { 0 };
        out.put_u8(
            bit(self.stream.is_some(), has::STREAM)
                | bit(self.key.is_some(), has::KEY)
                | bit(self.idempotency_key.is_some(), has::IDEMPOTENCY_KEY)
                | bit(self.origin.is_some(), has::ORIGIN)
                | bit(self.is_denied, has::DENIAL),
        );
        let texts = [&self.stream, &self.key, &self.idempotency_key].into_iter().flatten();
        texts.for_each(|text| out.put_sized(text.as_bytes()));
        if self.origin.is_some() {
            Sequence::put(self.origin, out);
        }
        out.put_sized(self.records.bytes());
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        let flags = reader.u8()?;
        if flags & !has::ALL != 0 {
            return Err(DecodeError::Invalid(format!("unknown append flags {flags:#04x}")));
        }
        let mut field = |bit: u8| (flags & bit != 0).then(|| reader.str().map(Into::into));
        let (stream, key) = (field(has::STREAM).transpose()?, field(has::KEY).transpose()?);
        let idempotency_key = field(has::IDEMPOTENCY_KEY).transpose()?;
        let origin = if flags & has::ORIGIN != 0 { Sequence::decode(reader)? } else { None };
        let records = Records::decode(reader.bytes()?)?;
        Ok(Self {
            stream,
            key,
            idempotency_key,
            origin,
            is_denied: flags & has::DENIAL != 0,
            records,
        })
    }
}

impl Appended {
    /// Writes it after a tag of 0, or of 1 for a duplicate.
    pub fn encode(&self, out: &mut BytesMut) {
        out.put_u8(self.duplicate.into());
        out.put_varint(self.position);
        out.put_varint(self.seq);
    }

    /// Reads what follows that tag.
    pub fn decode(reader: &mut Reader, duplicate: bool) -> Decoded<Self> {
        Ok(Self { position: counter(reader)?, seq: counter(reader)?, duplicate })
    }
}

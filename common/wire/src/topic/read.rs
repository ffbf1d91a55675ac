//! Asking for a topic's records, and the page that has them.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use serde::{Deserialize, Serialize};

use super::{Decoded, PAGE_BYTES, PAGE_RECORDS, WAIT_MS, counter, text};
use crate::codec::{DecodeError, Put, Reader};
use crate::name::Pattern;
use crate::records::Records;

/// Where a read begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Seek {
    /// With the oldest record that is kept.
    #[default]
    Earliest,
    /// With the next record published.
    Latest,
    /// At this position.
    Position(u64),
    /// With the first record of this time, in Unix milliseconds, or later.
    Time(u64),
    /// In one stream, at this sequence number.
    Seq(u64),
    /// In one stream, this many records before its end.
    Last(u64),
}

/// A request for one page.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Read {
    /// The topic.
    pub topic: String,
    /// Only the streams that this pattern matches.
    pub stream: Option<String>,
    /// Where the page begins.
    pub from: Seek,
    /// The most records. With 0 the page only says where it begins.
    pub max_records: u32,
    /// The most bytes, unless the first record has more.
    pub max_bytes: u32,
    /// How long to wait while there is no record.
    pub wait_ms: u32,
    /// A Felix broker reads for its subscribers, whose patterns may reach beyond the topic's.
    pub is_for_felix: bool,
    /// Between nodes only: the binding that has committed all before `from`, and how many records
    /// it has lost.
    pub binding: Option<(u64, u64)>,
}

/// Consecutive records of one stream, with one key and one time. A topic stores them in this form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// The first one's place in the topic.
    pub position: u64,
    /// Its place in its stream.
    pub seq: u64,
    /// The position of the stream's record before it, or 0.
    pub previous: u64,
    /// When they were appended, in Unix milliseconds.
    pub time: u64,
    /// Their stream.
    pub stream: Arc<str>,
    /// Their key.
    pub key: Option<Arc<str>>,
    /// The records, one or more.
    pub records: Records,
}

/// Records that a reader will not get: trimmed, or lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    /// How many, if that is known: those of the stream for a read by sequence number, and otherwise
    /// those of the whole topic.
    pub missed: Option<u64>,
}

/// The answer to a [`Read`]. It may be empty although more follows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Page {
    /// The topic's epoch.
    pub epoch: u64,
    /// The position to read from next.
    pub next: u64,
    /// The position that the topic's next record will get.
    pub end: u64,
    /// For one stream, the sequence number of its first record from `next` on, if that is known.
    pub next_seq: Option<u64>,
    /// What lies between the place asked for and these records.
    pub gap: Option<Gap>,
    /// The records, in order.
    pub runs: Vec<Run>,
}

impl Read {
    /// Checks every field against its limit, and gives the pattern.
    pub fn check(&self) -> Result<Option<Pattern>, String> {
        for (what, value, most) in [
            ("the number of records", self.max_records, PAGE_RECORDS),
            ("the number of bytes", self.max_bytes, PAGE_BYTES),
            ("the wait in ms", self.wait_ms, WAIT_MS),
        ] {
            if value > most {
                return Err(format!("{what} is {value}; it must be at most {most}"));
            }
        }
        let pattern = self.stream.as_deref().map(Pattern::parse).transpose();
        let pattern = pattern.map_err(|why| format!("stream: {why}"))?;
        match (self.from, pattern.as_ref().and_then(Pattern::stream)) {
            (Seek::Seq(_) | Seek::Last(_), None) => {
                Err("counting within a stream needs the name of one stream".into())
            }
            _ => Ok(pattern),
        }
    }

    /// Writes the body of its frame.
    pub fn encode(&self, out: &mut BytesMut) {
        out.put_sized(self.topic.as_bytes());
        out.put_sized(self.stream.as_deref().unwrap_or_default().as_bytes());
        let (tag, value) = match self.from {
            Seek::Earliest => (0, 0),
            Seek::Latest => (1, 0),
            Seek::Position(position) => (2, position),
            Seek::Time(time) => (3, time),
            Seek::Seq(seq) => (4, seq),
            Seek::Last(count) => (5, count),
        };
        out.put_u8(self.is_for_felix.into());
        out.put_u8(tag);
        let (binding, lost) = self.binding.unwrap_or_default();
        let limits = [self.max_records, self.max_bytes, self.wait_ms].map(u64::from);
        [value].into_iter().chain(limits).chain([binding, lost]).for_each(|it| out.put_varint(it));
    }

    /// Reads that.
    pub fn decode(reader: &mut Reader) -> Decoded<Self> {
        let (topic, stream) = (reader.str()?.to_owned(), text(reader)?);
        let is_for_felix = reader.bounded("the flags", 1)? == 1;
        let from = match (reader.u8()?, reader.varint()?) {
            (0, _) => Seek::Earliest,
            (1, _) => Seek::Latest,
            (2, position) => Seek::Position(position),
            (3, time) => Seek::Time(time),
            (4, seq) => Seek::Seq(seq),
            (5, count) => Seek::Last(count),
            (tag, _) => return Err(DecodeError::Invalid(format!("unknown start {tag:#04x}"))),
        };
        let mut limit = || reader.bounded("a limit", u32::MAX as usize).map(|it| it as u32);
        let (max_records, max_bytes, wait_ms) = (limit()?, limit()?, limit()?);
        let binding = Some((reader.varint()?, counter(reader)?)).filter(|(id, _)| *id != 0);
        Ok(Self { topic, stream, from, max_records, max_bytes, wait_ms, is_for_felix, binding })
    }
}

impl Run {
    /// The position after its last record.
    pub fn end(&self) -> u64 {
        self.position + self.records.count() as u64
    }

    /// The sequence number after its last record.
    pub fn end_seq(&self) -> u64 {
        self.seq + self.records.count() as u64
    }

    /// Drops its first `count` records, of which it must have more.
    pub fn skip(&mut self, count: u64) {
        if count > 0 {
            self.records.skip(count as usize);
            (self.position, self.seq) = (self.position + count, self.seq + count);
            self.previous = self.position - 1;
        }
    }

    /// Takes its first record, and as many more as keep within both limits.
    pub fn split_front(&mut self, max_records: usize, max_bytes: usize) -> Self {
        let records = self.records.split_front(max_records, max_bytes);
        let front = Self { records, stream: self.stream.clone(), key: self.key.clone(), ..*self };
        (self.position, self.seq, self.previous) = (front.end(), front.end_seq(), front.end() - 1);
        front
    }

    /// An upper bound on what [`put`](Self::put) writes.
    pub fn size_bound(&self) -> usize {
        48 + self.stream.len()
            + self.key.as_deref().map_or(0, str::len)
            + self.records.bytes().len()
    }

    /// Appends it, with `more` records that follow its own.
    pub fn put(&self, out: &mut BytesMut, more: &[Records]) {
        let step = if self.previous == 0 { 0 } else { self.position - self.previous };
        [self.position, self.seq, step, self.time].into_iter().for_each(|it| out.put_varint(it));
        out.put_sized(self.stream.as_bytes());
        out.put_sized(self.key.as_deref().unwrap_or_default().as_bytes());
        let all = || [&self.records].into_iter().chain(more).map(Records::bytes);
        out.put_varint(all().map(|bytes| bytes.len() as u64).sum());
        all().for_each(|bytes| out.put_slice(bytes));
    }

    /// Adds the runs in the rest of `reader` to `runs`, if their streams are `wanted`.
    pub fn decode_all(
        reader: &mut Reader,
        wanted: impl Fn(&str) -> bool,
        runs: &mut Vec<Self>,
    ) -> Decoded<()> {
        while reader.remaining() > 0 {
            let (position, seq) = (counter(reader)?, counter(reader)?);
            let (step, time) = (counter(reader)?, counter(reader)?);
            let (stream, key) = (reader.str()?, reader.str()?);
            if !wanted(stream) {
                reader.slice()?;
                continue;
            }
            let last = runs.last();
            let share = |text: &str, last: Option<&Arc<str>>| {
                last.filter(|last| ***last == *text).cloned().unwrap_or_else(|| text.into())
            };
            let stream = share(stream, last.map(|run| &run.stream));
            let key = (!key.is_empty()).then(|| share(key, last.and_then(|run| run.key.as_ref())));
            let previous = if step == 0 { 0 } else { position.saturating_sub(step) };
            let records = Records::decode(reader.bytes()?)?;
            runs.push(Self { position, seq, previous, time, stream, key, records });
        }
        Ok(())
    }
}

impl Page {
    /// An upper bound on its size in a frame.
    pub fn size_bound(&self) -> usize {
        64 + self.runs.iter().map(Run::size_bound).sum::<usize>()
    }

    /// Writes the body of its frame.
    pub fn encode(&self, out: &mut BytesMut) {
        out.reserve(self.size_bound());
        let gap = self.gap.map_or(0, |gap| gap.missed.unwrap_or(0) + 1);
        let head = [self.epoch, self.next, self.end, self.next_seq.unwrap_or(0), gap];
        head.into_iter().for_each(|number| out.put_varint(number));
        self.runs.iter().for_each(|run| run.put(out, &[]));
    }

    /// Reads that.
    pub fn decode(reader: &mut Reader) -> Decoded<Self> {
        let (epoch, next, end) = (counter(reader)?, counter(reader)?, counter(reader)?);
        let next_seq = Some(counter(reader)?).filter(|seq| *seq > 0);
        let missed = counter(reader)?.checked_sub(1);
        let gap = missed.map(|missed| Gap { missed: Some(missed).filter(|count| *count > 0) });
        let mut runs = Vec::new();
        Run::decode_all(reader, |_| true, &mut runs)?;
        Ok(Self { epoch, next, end, next_seq, gap, runs })
    }
}

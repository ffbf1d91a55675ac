//! A queue's part of a checkpoint.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use bytes::{BufMut, BytesMut};
use felix_fila_wire::codec::{DecodeError, Put, Reader};
use fila_core::{Body, Image, Key, Message, Outcome, Producer, Schedule, Seq};
use fila_replication::format::records::{self, RecordWriter};
use foldhash::{HashMap, HashSet};

use super::{Decoded, fields};

const HEAD: u8 = 1;
const MESSAGE: u8 = 2;
const LEASE: u8 = 3;
const WEIGHT: u8 = 4;
const PRODUCER: u8 = 5;
const SEEN: u8 = 6;
const TRUSTED_TIME: u8 = 7;
const RECEIVE: u8 = 8;
const OUTCOME: u8 = 9;
const HELD_KEY: u8 = 10;
const SCHEDULE: u8 = 11;
const BINDING: u8 = 12;

/// Writes `image`, with each body at the place that `locate` gives for it.
pub(crate) fn write(
    image: &Image,
    out: &mut dyn Write,
    locate: &dyn Fn(Body) -> Body,
) -> io::Result<()> {
    let mut records = RecordWriter::new(out);
    let head = [image.serial, image.time, image.last_seq, image.last_token];
    records.put(HEAD, |out| head.into_iter().for_each(|number| out.put_varint(number)))?;
    if let Some(time) = image.trusted_time {
        records.put(TRUSTED_TIME, |out| out.put_varint(time))?;
    }
    let mut last = [0u64; 3];
    for (seq, message) in image.messages.iter().flat_map(|side| side.iter()) {
        records
            .put(MESSAGE, |out| put_message(out, &mut last, seq, message, locate(message.body)))?;
    }
    for (seq, Outcome { state, message, leased_at, deleted_at, until, result }) in
        image.outcomes.iter()
    {
        let (body, result) = (locate(message.body), result.map(locate).unwrap_or_default());
        records.put(OUTCOME, |out| {
            put_message(out, &mut last, seq, message, body);
            fields::put_ending(out, *state);
            fields::put_time(out, *leased_at);
            for number in [*deleted_at, *until, result.at, result.len.into()] {
                out.put_varint(number);
            }
        })?;
    }
    for ((side, key), until) in image.held_keys.iter() {
        records.put(HELD_KEY, |out| {
            fields::put_side_key(out, *side, key);
            out.put_varint(*until);
        })?;
    }
    for (name, schedule) in image.schedules.iter() {
        records.put(SCHEDULE, |out| {
            out.put_sized(name.as_bytes());
            out.put_sized(schedule.terms.as_bytes());
            fields::put_ticks(out, &schedule.ticks);
        })?;
    }
    for (id, progress) in &image.bindings {
        records.put(BINDING, |out| {
            out.put_varint(*id);
            fields::put_progress(out, progress);
        })?;
    }
    for (seq, lease) in sorted(&image.leases) {
        records.put(if lease.kind.is_receive() { RECEIVE } else { LEASE }, |out| {
            out.put_varint(*seq);
            fields::put_lease(out, lease);
        })?;
    }
    for (key, weight) in sorted(&image.weights) {
        records.put(WEIGHT, |out| {
            fields::put_key(out, key);
            out.put_varint((*weight).into());
        })?;
    }
    for (place, producer) in image.producers.iter() {
        records.put(PRODUCER, |out| {
            out.put_varint(place);
            out.put_u64_le(producer.id);
            out.put_varint(producer.heard_at);
            out.put_varint(producer.receipts.len() as u64);
            producer.receipts.iter().for_each(|receipt| fields::put_receipt(out, receipt));
        })?;
    }
    for (seq, seen) in image.seen.iter() {
        records.put(SEEN, |out| {
            out.put_varint(seq);
            fields::put_seen(out, seen);
        })?;
    }
    records.finish()
}

/// Its number, time and address are written as steps from the `last` message's.
fn put_message(out: &mut BytesMut, last: &mut [u64; 3], seq: Seq, message: &Message, body: Body) {
    for (last, value) in last.iter_mut().zip([seq, message.enqueued_at, body.at]) {
        let step = value.wrapping_sub(std::mem::replace(last, value)) as i64;
        out.put_varint(((step << 1) ^ (step >> 63)) as u64);
    }
    out.put_varint(body.len.into());
    out.put_varint(message.attempts.into());
    fields::put_key(out, &message.key);
    fields::put_extra(out, message.extra.as_deref());
}

/// So that equal images have equal bytes.
fn sorted<K: Ord, V>(map: &HashMap<K, V>) -> Vec<(&K, &V)> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    entries
}

/// Reads what [`write()`] wrote.
pub(crate) fn read(input: &mut dyn Read) -> io::Result<Image> {
    let mut loader = Loader::default();
    records::read(input, |kind, reader| loader.record(kind, reader))?;
    Ok(loader.image)
}

#[derive(Default)]
struct Loader {
    image: Image,
    last: [u64; 3],
    last_key: Key,
    /// One copy of each key, for all its messages to share.
    keys: HashSet<Key>,
}

impl Loader {
    fn record(&mut self, kind: u8, reader: &mut Reader) -> Decoded<()> {
        let image = &mut self.image;
        match kind {
            HEAD => {
                for number in [&mut image.serial, &mut image.time, &mut image.last_seq] {
                    *number = fields::counter(reader)?;
                }
                image.last_token = reader.varint()?;
            }
            MESSAGE => {
                let (seq, message) = self.message(reader)?;
                self.image.messages[message.side() as usize].insert(seq, message);
            }
            OUTCOME => {
                let ((seq, message), state) = (self.message(reader)?, fields::ending(reader)?);
                let (leased_at, deleted_at) = (fields::time(reader)?, fields::counter(reader)?);
                let until = fields::counter(reader)?;
                let result = Body { at: reader.varint()?, len: fields::narrow(reader)? };
                let result = Some(result).filter(|result| result.len > 0);
                let outcome = Outcome { state, message, leased_at, deleted_at, until, result };
                self.image.outcomes.insert(seq, outcome);
            }
            HELD_KEY => {
                let held = Arc::make_mut(&mut image.held_keys);
                held.insert(fields::side_key(reader)?, fields::counter(reader)?);
            }
            SCHEDULE => {
                let (name, terms) = (reader.str()?.into(), reader.str()?.into());
                let schedule = Arc::new(Schedule { terms, ticks: fields::ticks(reader)? });
                Arc::make_mut(&mut image.schedules).insert(name, schedule);
            }
            BINDING => _ = image.bindings.insert(reader.varint()?, fields::progress(reader)?),
            LEASE | RECEIVE => {
                image.leases.insert(reader.varint()?, fields::lease(reader, kind == RECEIVE)?);
            }
            WEIGHT => {
                let key = fields::key(reader, &mut self.last_key)?;
                Arc::make_mut(&mut image.weights).insert(key, fields::narrow(reader)?);
            }
            PRODUCER => {
                let (place, id) = (fields::counter(reader)?, reader.u64()?);
                let heard_at = fields::counter(reader)?;
                let count = reader.count("the number of receipts", usize::MAX)?;
                let receipts =
                    (0..count).map(|_| fields::receipt(reader)).collect::<Decoded<_>>()?;
                image.producers.insert(place, Producer { id, heard_at, receipts });
            }
            SEEN => image.seen.insert(reader.varint()?, fields::seen(reader)?),
            TRUSTED_TIME => image.trusted_time = Some(fields::counter(reader)?),
            kind => return Err(fields::unknown("kind of record", kind)),
        }
        Ok(())
    }

    fn message(&mut self, reader: &mut Reader) -> Decoded<(Seq, Message)> {
        for last in &mut self.last {
            let step = reader.varint()?;
            *last = last.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
        }
        let [seq, enqueued_at, at] = self.last;
        if seq > self.image.last_seq {
            return Err(DecodeError::Invalid(format!("message {seq} is beyond the last")));
        }
        let (len, attempts) = (fields::narrow(reader)?, fields::narrow(reader)?);
        let key = fields::key(reader, &mut self.last_key)?;
        let key = self.keys.get(&key).cloned().unwrap_or_else(|| {
            self.keys.insert(key.clone());
            key
        });
        let message = Message {
            key,
            enqueued_at,
            attempts,
            body: Body { at, len },
            extra: fields::extra(reader)?,
        };
        Ok((seq, message))
    }
}

//! A queue's part of a checkpoint.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use bytes::BufMut;
use felix_fila_wire::codec::{DecodeError, Put, Reader};
use fila_core::{Body, Image, Key, Message, Producer};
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
    // A message's number, time and address are written as steps from the one before.
    let mut last = [0u64; 3];
    for (seq, message) in image.messages.iter().flat_map(|side| side.iter()) {
        let body = locate(message.body);
        records.put(MESSAGE, |out| {
            for (last, value) in last.iter_mut().zip([seq, message.enqueued_at, body.at]) {
                let step = value.wrapping_sub(std::mem::replace(last, value)) as i64;
                out.put_varint(((step << 1) ^ (step >> 63)) as u64);
            }
            out.put_varint(body.len.into());
            out.put_varint(message.attempts.into());
            fields::put_key(out, &message.key);
            fields::put_extra(out, message.extra.as_deref());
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
            MESSAGE => self.message(reader)?,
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

    fn message(&mut self, reader: &mut Reader) -> Decoded<()> {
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
        self.image.messages[message.side() as usize].insert(seq, message);
        Ok(())
    }
}

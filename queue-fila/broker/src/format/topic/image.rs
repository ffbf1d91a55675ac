//! A topic's part of a checkpoint. Its kinds of record are none of a queue's, so that a repair can
//! tell the two apart.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use felix_fila_wire::codec::{DecodeError, Put, Reader};
use fila_core::Body;
use fila_replication::format::records::{self, RecordWriter};
use fila_topic::{Block, Image, Producer};

use super::{numbers, put_numbers};
use crate::format::{Decoded, fields};

const TOPIC: u8 = 32;
const BLOCK: u8 = 33;
const HOLE: u8 = 34;
const HEAD: u8 = 35;
const MARK: u8 = 36;
const SEEN: u8 = 37;
const PRODUCER: u8 = 38;
const RECEIPT: u8 = 39;
const BINDING: u8 = 40;

/// Writes `image`, with each blob at the place that `locate` gives for it.
pub(crate) fn write(
    image: &Image,
    out: &mut dyn Write,
    locate: &dyn Fn(Body) -> Body,
) -> io::Result<()> {
    let mut records = RecordWriter::new(out);
    let Image { serial, time, trusted_time, trimmed_time, next, appended, floor, .. } = *image;
    let head = [serial, time, trusted_time, trimmed_time, next, appended, floor];
    records.put(TOPIC, |out| put_numbers(out, head))?;
    for &Block { first, count, bytes, offset, time, is_merged, body } in image.blocks.from(0) {
        let Body { at, len } = locate(body);
        let (count, bytes, is_merged) = (count.into(), bytes.into(), is_merged.into());
        let fields = [first, offset, time, is_merged, count, bytes, at, len.into()];
        records.put(BLOCK, |out| put_numbers(out, fields))?;
    }
    for (start, end) in &image.holes {
        records.put(HOLE, |out| put_numbers(out, [*start, *end]))?;
    }
    for (id, head) in image.streams.iter() {
        records.put(HEAD, |out| super::put_head(out, id, head))?;
    }
    for (id, marks) in image.marks.iter() {
        marks
            .iter()
            .try_for_each(|mark| records.put(MARK, |out| super::put_mark(out, id, *mark)))?;
    }
    for (id, seen) in image.seen.iter() {
        records.put(SEEN, |out| super::put_seen(out, id, seen))?;
    }
    for (id, producer) in image.producers.iter() {
        records.put(PRODUCER, |out| {
            super::put_id(out, id);
            put_numbers(out, [producer.oldest, producer.heard_at]);
        })?;
    }
    for (id, producer) in image.producers.iter() {
        for receipt in &producer.receipts {
            records.put(RECEIPT, |out| {
                super::put_id(out, id);
                super::put_receipt(out, receipt);
            })?;
        }
    }
    for (id, progress) in &image.bindings {
        records.put(BINDING, |out| {
            out.put_varint(*id);
            fields::put_progress(out, progress);
        })?;
    }
    records.finish()
}

/// Reads what [`write()`] wrote.
pub(crate) fn read(input: &mut dyn Read) -> io::Result<Image> {
    let mut image = Image::default();
    records::read(input, |kind, reader| record(&mut image, kind, reader))?;
    Ok(image)
}

fn record(image: &mut Image, kind: u8, reader: &mut Reader) -> Decoded<()> {
    match kind {
        TOPIC => {
            let Image { serial, time, trusted_time, trimmed_time, next, appended, floor, .. } =
                image;
            [*serial, *time, *trusted_time, *trimmed_time, *next, *appended, *floor] =
                numbers(reader)?;
        }
        BLOCK => {
            let [first, offset, time, is_merged] = numbers(reader)?;
            let (count, bytes) = (fields::narrow(reader)?, fields::narrow(reader)?);
            let body = Body { at: reader.varint()?, len: fields::narrow(reader)? };
            let block = Block { first, count, bytes, offset, time, is_merged: is_merged > 0, body };
            let is_last = image.blocks.from(first).next().is_none();
            if !(is_last && first > 0 && count > 0 && block.end() <= image.next) {
                return Err(DecodeError::Invalid(format!("block {first} is out of place")));
            }
            image.blocks.insert(block);
        }
        HOLE => numbers(reader).map(|[start, end]| _ = image.holes.insert(start, end))?,
        HEAD => super::head(reader).map(|(id, head)| *image.streams.entry(id) = head)?,
        MARK => {
            let (id, mark) = super::mark(reader)?;
            Arc::make_mut(image.marks.entry(id)).push_back(mark);
        }
        SEEN => super::seen(reader).map(|(id, seen)| *image.seen.entry(id) = seen)?,
        PRODUCER => {
            let (id, oldest, [heard_at]) = (super::id(reader)?, reader.varint()?, numbers(reader)?);
            *image.producers.entry(id) = Producer { oldest, heard_at, ..Default::default() }.into();
        }
        RECEIPT => {
            let producer = Arc::make_mut(image.producers.entry(super::id(reader)?));
            producer.receipts.push_back(super::receipt(reader)?);
        }
        BINDING => _ = image.bindings.insert(reader.varint()?, fields::progress(reader)?),
        kind => return Err(fields::unknown("kind of record", kind)),
    }
    Ok(())
}

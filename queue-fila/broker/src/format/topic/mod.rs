//! A topic's log entries and its part of a checkpoint, and the fields that they share.

mod batch;
mod image;

use bytes::{BufMut, BytesMut};
use felix_fila_wire::{
    codec::{Put, Reader},
    topic::Appended,
};
use fila_topic::{Head, Id, Mark, Outcome, Receipt, Refusal, Seen};

pub(crate) use self::{
    batch::{blobs, decode, encode},
    image::{read, write},
};
use super::{Decoded, fields};

/// The refusals, by their tags from 2 on.
const REFUSALS: [Refusal; 9] = [
    Refusal::Invalid,
    Refusal::Denied,
    Refusal::Unclaimed,
    Refusal::TooLarge,
    Refusal::Held,
    Refusal::DiskFull,
    Refusal::MemoryFull,
    Refusal::Stale,
    Refusal::Overtaken,
];
/// Stands before the first outcome of a receipt that names its stream.
const STREAM_TAG: u8 = 0x80;

fn put_numbers<const N: usize>(out: &mut BytesMut, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| out.put_varint(number));
}

fn numbers<const N: usize>(reader: &mut Reader) -> Decoded<[u64; N]> {
    let mut numbers = [0; N];
    numbers.iter_mut().try_for_each(|number| fields::counter(reader).map(|it| *number = it))?;
    Ok(numbers)
}

fn put_id(out: &mut BytesMut, id: Id) {
    id.0.into_iter().for_each(|half| out.put_u64_le(half));
}

fn id(reader: &mut Reader) -> Decoded<Id> {
    Ok(Id([reader.u64()?, reader.u64()?]))
}

fn put_mark(out: &mut BytesMut, id: Id, mark: Mark) {
    put_id(out, id);
    put_numbers(out, [mark.seq, mark.position]);
}

fn mark(reader: &mut Reader) -> Decoded<(Id, Mark)> {
    let (id, [seq, position]) = (id(reader)?, numbers(reader)?);
    Ok((id, Mark { seq, position }))
}

fn put_head(out: &mut BytesMut, id: Id, head: &Head) {
    put_mark(out, id, head.last);
    out.put_varint(head.unmarked.into());
}

fn head(reader: &mut Reader) -> Decoded<(Id, Head)> {
    let ((id, last), unmarked) = (mark(reader)?, reader.bounded("a weight", 1 << 30)? as u32);
    Ok((id, Head { last, unmarked }))
}

fn put_seen(out: &mut BytesMut, id: Id, seen: &Seen) {
    put_mark(out, id, seen.first);
    out.put_varint(seen.time);
}

fn seen(reader: &mut Reader) -> Decoded<(Id, Seen)> {
    let (id, first) = mark(reader)?;
    Ok((id, Seen { first, time: fields::counter(reader)? }))
}

fn put_receipt(out: &mut BytesMut, receipt: &Receipt) {
    put_numbers(out, [receipt.number, receipt.outcomes.len() as u64]);
    if let Some(stream) = receipt.stream {
        out.put_u8(STREAM_TAG);
        out.put_varint(stream.into());
    }
    for (outcome, count) in receipt.outcomes.iter() {
        match outcome {
            Ok(appended) => appended.encode(out),
            Err(why) => out.put_u8(2 + REFUSALS.iter().take_while(|it| *it != why).count() as u8),
        }
        out.put_varint((*count).into());
    }
}

fn receipt(reader: &mut Reader) -> Decoded<Receipt> {
    let (number, count) = (reader.varint()?, reader.count("the number of outcomes", usize::MAX)?);
    let mut stream = None;
    let run = |index| {
        let mut tag = reader.u8()?;
        if (index, tag) == (0, STREAM_TAG) {
            (stream, tag) = (Some(fields::narrow(reader)?), reader.u8()?);
        }
        let outcome: Outcome = match tag {
            tag @ (0 | 1) => Ok(Appended::decode(reader, tag == 1)?),
            tag => {
                let refusal = REFUSALS.get(usize::from(tag) - 2);
                Err(*refusal.ok_or_else(|| fields::unknown("outcome", tag))?)
            }
        };
        Ok((outcome, fields::narrow(reader)?))
    };
    let outcomes = (0..count).map(run).collect::<Decoded<_>>()?;
    Ok(Receipt { number, stream, outcomes })
}

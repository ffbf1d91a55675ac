//! The log entry of a topic: a batch of commands, with the new blocks inside.

use std::ops::Range;

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::codec::{Put, Reader};
use fila_core::Body;
use fila_topic::{Batch, Block, Command, Content, Expiry};

use super::{numbers, put_numbers};
use crate::format::{Decoded, TOPIC_BATCH, fields};

const APPEND: u8 = 1;
const MERGE: u8 = 2;
const SKIP: u8 = 3;
const HEAD: u8 = 4;
const MARK: u8 = 5;
const SEEN: u8 = 6;
const RECEIPT: u8 = 7;
const PROGRESS: u8 = 8;
const REWIND: u8 = 9;

/// The entry for a batch that was planned in Raft term `term`.
pub(crate) fn encode(term: u64, batch: &Batch<Content>) -> Bytes {
    let size = |command: &Command<Content>| match command {
        Command::Append { bytes, .. } => 32 + *bytes as usize,
        Command::Merge { body: Content::Merged(parts), .. } => {
            32 + parts.iter().map(Bytes::len).sum::<usize>()
        }
        Command::Receipt { receipt, .. } => 32 + 16 * receipt.outcomes.len(),
        _ => 32,
    };
    let mut out = BytesMut::with_capacity(64 + batch.commands.iter().map(size).sum::<usize>());
    let Expiry { now, retention, max_bytes, needed, drops } = batch.expiry;
    let (needed, count) = (needed.map_or(0, |needed| needed + 1), batch.commands.len() as u64);
    out.put_u8(TOPIC_BATCH);
    put_numbers(&mut out, [term, batch.serial, batch.time]);
    put_numbers(&mut out, [now, retention, max_bytes, needed, drops.into(), count]);
    batch.commands.iter().for_each(|command| put_command(&mut out, command));
    crate::format::tight(out)
}

fn put_command(out: &mut BytesMut, command: &Command<Content>) {
    match command {
        Command::Append { first, count, bytes, body } => {
            out.put_u8(APPEND);
            put_numbers(out, [*first, (*count).into(), (*bytes).into()]);
            put_blob(out, body);
        }
        Command::Merge { first, count, body } => {
            out.put_u8(MERGE);
            put_numbers(out, [*first, (*count).into()]);
            put_blob(out, body);
        }
        Command::Skip(next) => {
            out.put_u8(SKIP);
            out.put_varint(*next);
        }
        Command::Head(id, head) => {
            out.put_u8(HEAD);
            super::put_head(out, *id, head);
        }
        Command::Mark(id, mark) => {
            out.put_u8(MARK);
            super::put_mark(out, *id, *mark);
        }
        Command::Seen(id, seen) => {
            out.put_u8(SEEN);
            super::put_seen(out, *id, seen);
        }
        Command::Receipt { producer, oldest, receipt } => {
            out.put_u8(RECEIPT);
            out.put_u64_le(*producer);
            out.put_varint(*oldest);
            super::put_receipt(out, receipt);
        }
        Command::Progress(bindings) => {
            out.put_u8(PROGRESS);
            out.put_varint(bindings.len() as u64);
            for (id, progress) in bindings {
                out.put_varint(*id);
                fields::put_progress(out, progress);
            }
        }
        Command::Rewind => out.put_u8(REWIND),
    }
}

/// The blob follows its length as a `u32`, which is known only once it is written.
fn put_blob(out: &mut BytesMut, content: &Content) {
    out.put_u32_le(0);
    let start = out.len();
    fila_log::blob::put(out, |out| content.put(out));
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// The batch in an entry that the log keeps at `at`, and the term it was planned in.
pub(crate) fn decode(data: &Bytes, at: u64) -> Decoded<(u64, Batch<Body>)> {
    let mut reader = Reader::new(data);
    match reader.u8()? {
        TOPIC_BATCH => {}
        kind => return Err(fields::unknown("kind of entry", kind)),
    }
    let term = reader.varint()?;
    let [serial, time, now, retention, max_bytes, needed, drops] = numbers(&mut reader)?;
    let expiry =
        Expiry { now, retention, max_bytes, needed: needed.checked_sub(1), drops: drops > 0 };
    let count = reader.count("the number of commands", usize::MAX)?;
    let commands = (0..count).map(|_| command(&mut reader, at)).collect::<Decoded<_>>()?;
    reader.finish()?;
    Ok((term, Batch { serial, time, expiry, commands }))
}

/// Where the blocks are in an entry, each with its key, if it can be read as a batch.
pub(crate) fn blobs(entry: &Bytes) -> impl Iterator<Item = (u64, Range<usize>)> {
    let blob = |command| {
        let (first, count, is_merged, body): (_, _, _, Body) = match command {
            Command::Append { first, count, body, .. } => (first, count, false, body),
            Command::Merge { first, count, body } => (first, count, true, body),
            _ => return None,
        };
        let key = Block { first, count, is_merged, ..Block::default() }.key();
        Some((key, body.at as usize..body.at as usize + body.len as usize))
    };
    decode(entry, 0).into_iter().flat_map(|(_, batch)| batch.commands).filter_map(blob)
}

fn command(reader: &mut Reader, at: u64) -> Decoded<Command<Body>> {
    Ok(match reader.u8()? {
        APPEND => {
            let ([first], count) = (numbers(reader)?, fields::narrow(reader)?);
            Command::Append {
                first,
                count,
                bytes: fields::narrow(reader)?,
                body: blob(reader, at)?,
            }
        }
        MERGE => {
            let ([first], count) = (numbers(reader)?, fields::narrow(reader)?);
            Command::Merge { first, count, body: blob(reader, at)? }
        }
        SKIP => Command::Skip(fields::counter(reader)?),
        HEAD => super::head(reader).map(|(id, head)| Command::Head(id, head))?,
        MARK => super::mark(reader).map(|(id, mark)| Command::Mark(id, mark))?,
        SEEN => super::seen(reader).map(|(id, seen)| Command::Seen(id, seen))?,
        RECEIPT => {
            let (producer, oldest) = (reader.u64()?, reader.varint()?);
            Command::Receipt { producer, oldest, receipt: super::receipt(reader)? }
        }
        PROGRESS => {
            let count = reader.count("the number of bindings", usize::MAX)?;
            let binding = |_| Ok((reader.varint()?, fields::progress(reader)?));
            Command::Progress((0..count).map(binding).collect::<Decoded<_>>()?)
        }
        REWIND => Command::Rewind,
        tag => return Err(fields::unknown("command", tag)),
    })
}

fn blob(reader: &mut Reader, at: u64) -> Decoded<Body> {
    let len = reader.array().map(u32::from_le_bytes)?;
    let body = Body { at: at + reader.position() as u64, len };
    reader.take(len as usize).map(|_| body)
}

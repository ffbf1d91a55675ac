//! The log entry of a queue: a batch of commands, with the contents of new messages inside.

use std::{ops::Range, sync::Arc};

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::codec::{Put, Reader};
use fila_core::{Batch, Body, Command, Key, Note, Schedule, Seq, Submission};

use super::{Decoded, content::Content, fields};

const ENQUEUE: u8 = 1;
const ENQUEUE_ONCE: u8 = 2;
const RECEIPT: u8 = 3;
const LEASE: u8 = 4;
const REMOVE: u8 = 5;
const RETURN: u8 = 6;
const RETRY: u8 = 7;
const BURY: u8 = 8;
const REDRIVE: u8 = 9;
const RETRY_WITH_ERROR: u8 = 10;
const REDRIVE_WITH_TTL: u8 = 11;
const DOUBT: u8 = 12;
const REWIND: u8 = 13;
const RECEIVE: u8 = 14;
const RESCHEDULE: u8 = 15;
const FORGET: u8 = 16;
const END: u8 = 17;
const KEEP: u8 = 18;
const PROGRESS: u8 = 19;
const CANCEL: u8 = 20;
const HOLD_KEY: u8 = 21;
const PUT_SCHEDULE: u8 = 22;
const DELETE_SCHEDULE: u8 = 23;
const TICKED: u8 = 24;
const BOUND: u8 = 25;
const UNBOUND: u8 = 26;

/// The entry for a batch that was planned in Raft term `term`, less what `format` cannot hold.
pub(crate) fn encode(term: u64, format: u32, batch: &Batch<Content>) -> Bytes {
    let size = |command: &Command<Content>| match command {
        Command::Enqueue(_, new) => 64 + new.key.name().map_or(0, str::len) + new.body.blob_len(),
        Command::End(.., Some(result)) => 32 + result.blob_len(),
        _ => 32,
    };
    let mut out = BytesMut::with_capacity(32 + batch.commands.iter().map(size).sum::<usize>());
    out.put_u8(super::BATCH);
    for number in [term, batch.serial, batch.time, batch.commands.len() as u64] {
        out.put_varint(number);
    }
    batch.commands.iter().for_each(|command| put_command(&mut out, format, command));
    super::tight(out)
}

fn put_command(out: &mut BytesMut, format: u32, command: &Command<Content>) {
    let mut begin = |tag: u8, subject: u64| {
        out.put_u8(tag);
        out.put_varint(subject);
    };
    match command {
        Command::Enqueue(seq, Submission { key, weight, extra, seen, body }) => {
            begin(if seen.is_some() { ENQUEUE_ONCE } else { ENQUEUE }, *seq);
            fields::put_key(out, key);
            out.put_varint(weight.unwrap_or(0).into());
            fields::put_extra(out, extra.as_deref());
            seen.iter().for_each(|seen| fields::put_seen(out, seen));
            out.put_varint(body.blob_len() as u64);
            body.put_blob(out);
        }
        Command::Receipt { producer, oldest, receipt } => {
            begin(RECEIPT, *producer);
            out.put_varint(*oldest);
            fields::put_receipt(out, receipt);
        }
        Command::Lease(seq, lease) => {
            begin(if lease.kind.is_receive() { RECEIVE } else { LEASE }, *seq);
            fields::put_lease(out, lease);
        }
        Command::Remove(seq) => begin(REMOVE, *seq),
        Command::End(seq, ..) if format < 2 => begin(REMOVE, *seq),
        Command::End(seq, state, keep, result) => {
            begin(END, *seq);
            fields::put_ending(out, *state);
            out.put_varint(*keep);
            out.put_varint(result.as_ref().map_or(0, |result| result.blob_len() as u64));
            result.iter().for_each(|result| result.put_blob(out));
        }
        Command::Note(seq, Note::Keep(span)) => {
            begin(KEEP, *seq);
            out.put_varint(*span);
        }
        Command::Note(seq, Note::Progress(done)) => {
            begin(PROGRESS, *seq);
            out.put_varint((*done).into());
        }
        Command::Note(seq, Note::Cancel) => begin(CANCEL, *seq),
        Command::HoldKey(side, key, until) => {
            begin(HOLD_KEY, *until);
            fields::put_side_key(out, *side, key);
        }
        Command::Schedule(name, schedule) => {
            begin(
                if schedule.is_some() { PUT_SCHEDULE } else { DELETE_SCHEDULE },
                name.len() as u64,
            );
            out.put_slice(name.as_bytes());
            if let Some(schedule) = schedule {
                out.put_sized(schedule.terms.as_bytes());
                fields::put_ticks(out, &schedule.ticks);
            }
        }
        Command::Ticked(name, ticks) => {
            begin(TICKED, name.len() as u64);
            out.put_slice(name.as_bytes());
            fields::put_ticks(out, ticks);
        }
        Command::Bound(id, progress) => {
            begin(if progress.is_some() { BOUND } else { UNBOUND }, *id);
            progress.iter().for_each(|progress| fields::put_progress(out, progress));
        }
        Command::Return(seq) => begin(RETURN, *seq),
        Command::Retry(seq, due, error) => {
            let error = error.as_deref().filter(|_| format >= 2);
            begin(if error.is_some() { RETRY_WITH_ERROR } else { RETRY }, *seq);
            out.put_varint(due.unwrap_or(0));
            error.into_iter().for_each(|error| out.put_sized(error.as_bytes()));
        }
        Command::Bury(seq, cause) => {
            begin(BURY, *seq);
            fields::put_cause(out, cause);
        }
        Command::Redrive(seq, Some(expires)) if format >= 2 => {
            begin(REDRIVE_WITH_TTL, *seq);
            out.put_varint(*expires);
        }
        Command::Redrive(seq, _) => begin(REDRIVE, *seq),
        Command::Reschedule(seq, due) => {
            begin(RESCHEDULE, *seq);
            out.put_varint(due.unwrap_or(0));
        }
        Command::Forget(last) => begin(FORGET, *last),
        Command::Doubt(trusted) => begin(DOUBT, trusted.unwrap_or(0)),
        Command::Rewind(dedup_window) => begin(REWIND, *dedup_window),
    }
}

/// The batch in an entry that the log keeps at `at`, and the term it was planned in.
pub(crate) fn decode(data: &Bytes, at: u64) -> Decoded<(u64, Batch<Body>)> {
    let mut reader = Reader::new(data);
    match reader.u8()? {
        super::BATCH => {}
        kind => return Err(fields::unknown("kind of entry", kind)),
    }
    let term = reader.varint()?;
    let (serial, time) = (fields::counter(&mut reader)?, fields::counter(&mut reader)?);
    let count = reader.count("the number of commands", usize::MAX)?;
    let (mut commands, mut last_key) = (Vec::with_capacity(count), Key::default());
    for _ in 0..count {
        commands.push(command(&mut reader, at, &mut last_key)?);
    }
    reader.finish()?;
    Ok((term, Batch { serial, time, commands }))
}

/// Where the messages' contents are in an entry, each with its id, if it can be read as a batch.
pub(crate) fn blobs(entry: &Bytes) -> impl Iterator<Item = (Seq, Range<usize>)> {
    let place = |Body { at, len }| at as usize..at as usize + len as usize;
    let blob = move |command| match command {
        Command::Enqueue(seq, new) => Some((seq, place(new.body))),
        Command::End(seq, .., Some(result)) => Some((seq | super::RESULT, place(*result))),
        _ => None,
    };
    let commands = decode(entry, 0).map(|(_, batch)| batch.commands);
    commands.into_iter().flatten().filter_map(blob)
}

/// The new messages in an entry that fails its checksum, with the numbers they claim.
///
/// A fault can put any parse out of step, so every offset is tried, and a message counts only if
/// its blob passes its own checksum.
pub(crate) fn salvage(data: &Bytes, at: u64) -> Vec<(Seq, Submission<Body>)> {
    let mut found: Vec<(Seq, Submission<Body>)> = Vec::new();
    let span = |body: Body| (body.at - at) as usize..(body.at - at) as usize + body.len as usize;
    let is_intact = |body| {
        fila_log::blob::content(data.slice(span(body)))
            .is_some_and(|content| Content::decode(&content).is_ok_and(|it| !it.is_result()))
    };
    let mut start = 0;
    while start < data.len() {
        if let Some(blob) = found.last().map(|(_, new)| span(new.body))
            && blob.start == start
        {
            start = blob.end;
            continue;
        }
        let mut reader = Reader::new(data);
        if matches!(data[start], ENQUEUE | ENQUEUE_ONCE)
            && reader.take(start).is_ok()
            && let Ok(Command::Enqueue(seq, new)) = command(&mut reader, at, &mut Key::default())
            && is_intact(new.body)
        {
            // An earlier parse that led to the same blob took in bytes from before its command.
            found.pop_if(|(_, earlier)| earlier.body == new.body);
            found.push((seq, new));
        }
        start += 1;
    }
    found
}

fn command(reader: &mut Reader, at: u64, last_key: &mut Key) -> Decoded<Command<Body>> {
    let tag = reader.u8()?;
    if let PUT_SCHEDULE | DELETE_SCHEDULE | TICKED = tag {
        return schedule_command(tag, reader);
    }
    let subject = if tag == RECEIPT { reader.varint()? } else { fields::counter(reader)? };
    Ok(match tag {
        ENQUEUE | ENQUEUE_ONCE => {
            let key = fields::key(reader, last_key)?;
            let weight = Some(fields::narrow(reader)?).filter(|weight| *weight != 0);
            let extra = fields::extra(reader)?;
            let seen =
                (tag == ENQUEUE_ONCE).then(|| fields::seen(reader)).transpose()?.map(Box::new);
            let body = blob(reader, at)?;
            Command::Enqueue(subject, Submission { key, weight, extra, seen, body })
        }
        RECEIPT => Command::Receipt {
            producer: subject,
            oldest: reader.varint()?,
            receipt: fields::receipt(reader)?,
        },
        LEASE | RECEIVE => Command::Lease(subject, fields::lease(reader, tag == RECEIVE)?),
        REMOVE => Command::Remove(subject),
        END => {
            let (state, keep) = (fields::ending(reader)?, fields::counter(reader)?);
            let result = Some(blob(reader, at)?).filter(|result| result.len > 0);
            Command::End(subject, state, keep, result.map(Box::new))
        }
        KEEP => Command::Note(subject, Note::Keep(fields::counter(reader)?)),
        PROGRESS => Command::Note(subject, Note::Progress(fields::narrow(reader)?)),
        CANCEL => Command::Note(subject, Note::Cancel),
        HOLD_KEY => {
            fields::side_key(reader).map(|(side, key)| Command::HoldKey(side, key, subject))?
        }
        BOUND => Command::Bound(subject, Some(fields::progress(reader)?)),
        UNBOUND => Command::Bound(subject, None),
        RETURN => Command::Return(subject),
        RETRY | RETRY_WITH_ERROR => {
            let due = Some(reader.varint()?).filter(|due| *due != 0);
            let error = (tag == RETRY_WITH_ERROR).then(|| reader.str()).transpose()?;
            Command::Retry(subject, due, error.map(Into::into))
        }
        BURY => Command::Bury(subject, fields::cause(reader)?),
        REDRIVE => Command::Redrive(subject, None),
        REDRIVE_WITH_TTL => Command::Redrive(subject, Some(reader.varint()?)),
        RESCHEDULE => Command::Reschedule(subject, Some(reader.varint()?).filter(|due| *due != 0)),
        FORGET => Command::Forget(subject),
        DOUBT => Command::Doubt(Some(subject).filter(|time| *time != 0)),
        REWIND => Command::Rewind(subject),
        tag => return Err(fields::unknown("command", tag)),
    })
}

fn schedule_command(tag: u8, reader: &mut Reader) -> Decoded<Command<Body>> {
    let name = reader.str()?.into();
    Ok(match tag {
        PUT_SCHEDULE => {
            let schedule = Schedule { terms: reader.str()?.into(), ticks: fields::ticks(reader)? };
            Command::Schedule(name, Some(Arc::new(schedule)))
        }
        TICKED => Command::Ticked(name, Box::new(fields::ticks(reader)?)),
        _ => Command::Schedule(name, None),
    })
}

/// Passes over a sized blob in an entry that the log keeps at `at`, and says where it is.
fn blob(reader: &mut Reader, at: u64) -> Decoded<Body> {
    let len = reader.slice()?.len();
    Ok(Body { at: at + (reader.position() - len) as u64, len: len as u32 })
}

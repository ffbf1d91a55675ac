//! The values that both batches and images hold.

use bytes::{BufMut, BytesMut};
use felix_fila_wire::codec::{DecodeError, Put, Reader};
use fila_core::{
    Admission, Cause, Extra, JobFields, JobState, Key, Lease, LeaseKind, Progress, Reason, Receipt,
    Refusal, Seen, Side, Ticks,
};

use super::Decoded;

pub(super) fn unknown(what: &str, tag: u8) -> DecodeError {
    DecodeError::Invalid(format!("unknown {what} {tag}"))
}

pub(super) fn narrow<N: TryFrom<u64>>(reader: &mut Reader) -> Decoded<N> {
    N::try_from(reader.varint()?).map_err(|_| DecodeError::Invalid("a number is too large".into()))
}

/// A time, serial or message number. Real ones are so far below the limit that sums cannot overflow.
pub(super) fn counter(reader: &mut Reader) -> Decoded<u64> {
    match reader.varint()? {
        number if number >> 62 == 0 => Ok(number),
        _ => Err(DecodeError::Invalid("a number is too large".into())),
    }
}

pub(super) fn put_key(out: &mut BytesMut, key: &Key) {
    out.put_sized(key.name().unwrap_or_default().as_bytes());
}

/// Reads a key, sharing `last` if it is the same, as neighbours' keys often are.
pub(super) fn key(reader: &mut Reader, last: &mut Key) -> Decoded<Key> {
    let name = Some(reader.str()?).filter(|name| !name.is_empty());
    if name != last.name() {
        *last = Key::new(name);
    }
    Ok(last.clone())
}

pub(super) fn put_extra(out: &mut BytesMut, extra: Option<&Extra>) {
    let Some(Extra { due, expires, group, first_leased_at: first, last_error: error, cause, job }) =
        extra
    else {
        return out.put_u8(0);
    };
    let present = [
        due.is_some(),
        expires.is_some(),
        group.is_some(),
        cause.is_some(),
        first.is_some(),
        error.is_some(),
        job.is_some(),
    ];
    out.put_u8((0..).zip(present).map(|(bit, present)| u8::from(present) << bit).sum());
    [due, expires, group, first].into_iter().flatten().for_each(|number| out.put_varint(*number));
    error.iter().for_each(|error| out.put_sized(error.as_bytes()));
    if let Some(cause) = cause {
        put_cause(out, cause);
    }
    job.iter().for_each(|job| put_job(out, job));
}

pub(super) fn extra(reader: &mut Reader) -> Decoded<Option<Box<Extra>>> {
    let flags = match reader.u8()? {
        0 => return Ok(None),
        flags @ 1..128 => flags,
        flags => return Err(unknown("message flags", flags)),
    };
    let mut number = |bit: u8| (flags & bit != 0).then(|| reader.varint()).transpose();
    let (due, expires, group, first_leased_at) = (number(1)?, number(2)?, number(4)?, number(16)?);
    let last_error = (flags & 32 != 0).then(|| reader.str()).transpose()?.map(Into::into);
    let cause = (flags & 8 != 0).then(|| cause(reader)).transpose()?;
    let job = (flags & 64 != 0).then(|| job(reader)).transpose()?;
    Ok(Some(Box::new(Extra { due, expires, group, first_leased_at, last_error, cause, job })))
}

fn put_job(out: &mut BytesMut, job: &JobFields) {
    out.put_varint(job.cost.into());
    out.put_i16_le(job.priority);
    out.put_sized(job.replace_key.as_ref().map_or(&[], |key| key));
    out.put_varint(job.keep);
    out.put_varint(job.progress.map_or(0, |done| u64::from(done) + 1));
    put_time(out, job.cancelled_at);
}

fn job(reader: &mut Reader) -> Decoded<Box<JobFields>> {
    Ok(Box::new(JobFields {
        cost: narrow(reader)?,
        priority: reader.array().map(i16::from_le_bytes)?,
        replace_key: reader.slice()?.try_into().ok(),
        keep: counter(reader)?,
        progress: narrow::<u32>(reader)?.checked_sub(1),
        cancelled_at: time(reader)?,
    }))
}

/// A time, or 0 for none.
pub(super) fn put_time(out: &mut BytesMut, time: Option<u64>) {
    out.put_varint(time.unwrap_or(0));
}

pub(super) fn time(reader: &mut Reader) -> Decoded<Option<u64>> {
    Ok(Some(counter(reader)?).filter(|time| *time != 0))
}

/// A way to end has the tag of its place here, plus 1.
const ENDINGS: [JobState; 6] = [
    JobState::Succeeded,
    JobState::Dead,
    JobState::Cancelled,
    JobState::Replaced,
    JobState::Expired,
    JobState::Purged,
];

pub(super) fn put_ending(out: &mut BytesMut, state: JobState) {
    out.put_u8(1 + ENDINGS.iter().position(|it| *it == state).expect("the job has ended") as u8);
}

pub(super) fn ending(reader: &mut Reader) -> Decoded<JobState> {
    let tag = reader.u8()?;
    ENDINGS.get(usize::from(tag.wrapping_sub(1))).copied().ok_or_else(|| unknown("ending", tag))
}

pub(super) fn put_side_key(out: &mut BytesMut, side: Side, key: &Key) {
    out.put_u8(u8::from(side == Side::Dead));
    put_key(out, key);
}

pub(super) fn side_key(reader: &mut Reader) -> Decoded<(Side, Key)> {
    let side = if reader.u8()? == 0 { Side::Main } else { Side::Dead };
    Ok((side, key(reader, &mut Key::default())?))
}

pub(super) fn put_ticks(out: &mut BytesMut, ticks: &Ticks) {
    let Ticks { next, planned_at, caught_up, last, runs, missed, skipped, error } = ticks;
    let (last_at, last_seq) = last.unwrap_or_default();
    put_time(out, *next);
    for number in [*planned_at, (*caught_up).into(), last_at, last_seq, *runs, *missed, *skipped] {
        out.put_varint(number);
    }
    out.put_sized(error.as_deref().unwrap_or_default().as_bytes());
}

pub(super) fn ticks(reader: &mut Reader) -> Decoded<Ticks> {
    Ok(Ticks {
        next: time(reader)?,
        planned_at: counter(reader)?,
        caught_up: narrow(reader)?,
        last: time(reader)?.zip(Some(counter(reader)?)),
        runs: counter(reader)?,
        missed: counter(reader)?,
        skipped: counter(reader)?,
        error: Some(reader.str()?).filter(|text| !text.is_empty()).map(Into::into),
    })
}

pub(super) fn put_cause(out: &mut BytesMut, cause: &Cause) {
    out.put_u8(match cause.reason {
        Reason::Nack => 1,
        Reason::LeaseExpired => 2,
        Reason::TtlExpired => 3,
    });
    out.put_varint(cause.attempts.into());
    out.put_varint(cause.at);
    out.put_sized(cause.error.as_deref().unwrap_or_default().as_bytes());
}

pub(super) fn cause(reader: &mut Reader) -> Decoded<Box<Cause>> {
    let reason = match reader.u8()? {
        1 => Reason::Nack,
        2 => Reason::LeaseExpired,
        3 => Reason::TtlExpired,
        tag => return Err(unknown("reason", tag)),
    };
    let (attempts, at) = (narrow(reader)?, reader.varint()?);
    let error = Some(reader.str()?).filter(|text| !text.is_empty()).map(str::to_owned);
    Ok(Box::new(Cause { reason, attempts, at, error }))
}

/// That of a receive goes on with its name, and has a tag of its own.
pub(super) fn put_lease(out: &mut BytesMut, lease: &Lease) {
    out.put_u64_le(lease.token);
    out.put_u64_le(lease.holder);
    out.put_varint(lease.length << 1 | u64::from(lease.kind.is_detached()));
    if let LeaseKind::Receive(name) = lease.kind {
        out.put_varint(name);
    }
}

pub(super) fn lease(reader: &mut Reader, is_receive: bool) -> Decoded<Lease> {
    let (token, holder, length) = (reader.u64()?, reader.u64()?, reader.varint()?);
    let kind = match length & 1 {
        _ if is_receive => LeaseKind::Receive(reader.varint()?),
        0 => LeaseKind::Attached,
        _ => LeaseKind::Detached,
    };
    Ok(Lease { token, holder, length: length >> 1, kind })
}

pub(super) fn put_seen(out: &mut BytesMut, seen: &Seen) {
    out.put_slice(&seen.fingerprint);
    out.put_varint(seen.until);
}

pub(super) fn seen(reader: &mut Reader) -> Decoded<Seen> {
    Ok(Seen { fingerprint: reader.array()?, until: reader.varint()? })
}

/// A refusal's tag is its place here, plus 2.
const REFUSALS: [Refusal; 6] = [
    Refusal::Invalid,
    Refusal::Script,
    Refusal::DiskFull,
    Refusal::QueueFull,
    Refusal::KeyFull,
    Refusal::DedupFull,
];

pub(super) fn put_receipt(out: &mut BytesMut, receipt: &Receipt) {
    out.put_varint(receipt.number);
    out.put_varint(receipt.count.into());
    out.put_varint(receipt.first);
    out.put_varint(receipt.exceptions.len() as u64);
    for (position, admission) in &receipt.exceptions {
        out.put_varint((*position).into());
        match *admission {
            Admission::Added(seq) | Admission::Duplicate(seq) => {
                out.put_u8(u8::from(*admission == Admission::Duplicate(seq)));
                out.put_varint(seq);
            }
            Admission::Refused(refusal) => {
                let place = REFUSALS.iter().position(|known| *known == refusal);
                out.put_u8(2 + place.expect("every refusal has a tag") as u8);
            }
        }
    }
}

pub(super) fn receipt(reader: &mut Reader) -> Decoded<Receipt> {
    let (number, count, first) = (reader.varint()?, narrow(reader)?, reader.varint()?);
    let len = reader.count("the number of exceptions", count as usize)?;
    let exception = |_| {
        let position = narrow(reader)?;
        let admission = match reader.u8()? {
            0 => Admission::Added(reader.varint()?),
            1 => Admission::Duplicate(reader.varint()?),
            tag => Admission::Refused(
                *REFUSALS.get(usize::from(tag - 2)).ok_or_else(|| unknown("refusal", tag))?,
            ),
        };
        Ok((position, admission))
    };
    Ok(Receipt {
        number,
        count,
        first,
        exceptions: (0..len).map(exception).collect::<Decoded<_>>()?,
    })
}

pub(super) fn put_progress(out: &mut BytesMut, progress: &Progress) {
    out.put_varint(progress.next);
    out.put_varint(progress.lost);
}

pub(super) fn progress(reader: &mut Reader) -> Decoded<Progress> {
    Ok(Progress { next: counter(reader)?, lost: counter(reader)? })
}

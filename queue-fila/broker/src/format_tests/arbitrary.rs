//! Seeded batches that use every command and field, and seeded damage to bytes.

use bytes::BytesMut;
use fastrand::Rng;
use felix_fila_wire::{codec::Put, headers::Headers};
use fila_core::{
    Admission, Batch, Cause, Command, Extra, Image, JobFields, JobState, Key, Lease, LeaseKind,
    Note, Progress, Reason, Receipt, Refusal, Schedule, Seen, Side, Submission, Ticks,
};

use crate::format::content::Content;

/// A batch that follows `image`.
pub(super) fn batch(rng: &mut Rng, image: &Image) -> Batch<Content> {
    let time = image.time.max(1_700_000_000_000) + rng.u64(..1000);
    let mut last_seq = image.last_seq;
    let mut known: Vec<u64> =
        image.messages.iter().flat_map(|side| side.iter()).map(|(seq, _)| seq).collect();
    let command = |_| {
        let seq = rng.choice(&known).copied().unwrap_or(1);
        match rng.u8(..25) {
            0 => {
                let (producer, oldest) = (u64::MAX - rng.u64(..3), rng.u64(..9));
                Command::Receipt { producer, oldest, receipt: receipt(rng) }
            }
            1 => {
                let (token, holder) = (rng.u64(..), rng.u64(..));
                let kinds = [LeaseKind::Attached, LeaseKind::Detached, LeaseKind::Receive(token)];
                let (length, kind) = (rng.u64(..1 << 30), kinds[rng.usize(..3)]);
                Command::Lease(seq, Lease { token, holder, length, kind })
            }
            2 => Command::Return(seq),
            3 => Command::Retry(
                seq,
                rng.bool().then_some(time + 1),
                rng.bool().then(|| "ärger".into()),
            ),
            4 => {
                let reasons = [Reason::Nack, Reason::LeaseExpired, Reason::TtlExpired];
                let (reason, error) = (reasons[rng.usize(..3)], rng.bool().then(|| "ärger".into()));
                Command::Bury(
                    seq,
                    Box::new(Cause { reason, attempts: rng.u32(..), at: time, error }),
                )
            }
            5 => Command::Redrive(seq, rng.bool().then_some(time + 1)),
            6..10 => Command::Remove(seq),
            10 => Command::Reschedule(seq, rng.bool().then_some(time + 1)),
            11 => Command::Forget(seq),
            12 | 13 => {
                use JobState::*;
                let state = [Succeeded, Dead, Cancelled, Replaced, Expired, Purged][rng.usize(..6)];
                let result = rng.bool().then(|| Box::new(Content::of_result(content(rng).payload)));
                Command::End(seq, state, rng.u64(1..5000), result)
            }
            14 => {
                let notes =
                    [Note::Keep(rng.u64(1..5000)), Note::Progress(rng.u32(..9)), Note::Cancel];
                Command::Note(seq, notes[rng.usize(..3)])
            }
            15 => {
                let side = if rng.bool() { Side::Main } else { Side::Dead };
                Command::HoldKey(side, key(rng), time + rng.u64(1..5000))
            }
            16 => {
                let schedule =
                    rng.bool().then(|| Schedule { terms: "{}".into(), ticks: ticks(rng) });
                Command::Schedule("nightly".into(), schedule.map(Into::into))
            }
            17 => Command::Ticked("nightly".into(), ticks(rng).into()),
            18 => Command::Bound(rng.u64(1..4) << 50, rng.bool().then(|| progress(rng))),
            _ => {
                last_seq += 1;
                known.push(last_seq);
                Command::Enqueue(last_seq, submission(rng, time))
            }
        }
    };
    Batch { serial: image.serial + 1, time, commands: (0..12).map(command).collect() }
}

fn submission(rng: &mut Rng, time: u64) -> Submission<Content> {
    let job = rng.bool().then(|| JobFields {
        cost: rng.u32(..),
        priority: rng.i16(..),
        replace_key: rng.bool().then(|| [rng.u8(..2); 16]),
        keep: rng.u64(..5000),
        ..JobFields::default()
    });
    let job = job.and_then(JobFields::boxed);
    let mut rarely = || (rng.u8(..4) == 0).then(|| time + rng.u64(1..5000));
    let extra =
        Extra { due: rarely(), expires: rarely(), group: rarely(), job, ..Extra::default() }
            .boxed();
    let seen = rarely().map(|until| Seen { fingerprint: rng.u128(..).to_le_bytes(), until });
    let (key, weight) = (key(rng), rng.bool().then(|| rng.u16(1..=1000)));
    Submission { key, weight, extra, seen: seen.map(Box::new), body: content(rng) }
}

fn key(rng: &mut Rng) -> Key {
    Key::new([None, Some("acme"), Some("zoë")][rng.usize(..3)])
}

fn content(rng: &mut Rng) -> Content {
    let mut headers = || {
        let pairs = [("a", "1"), ("tenant", "acme")];
        Headers::from_pairs(pairs.into_iter().take(rng.usize(..3))).unwrap()
    };
    let (headers, attributes) = (headers(), headers());
    let mut payload = vec![0; rng.usize(..200)];
    rng.fill(&mut payload);
    Content { headers, attributes, payload: payload.into() }
}

pub(super) fn progress(rng: &mut Rng) -> Progress {
    Progress { next: rng.u64(..1 << 53), lost: rng.u64(..1000) }
}

fn ticks(rng: &mut Rng) -> Ticks {
    let mut number = || rng.u64(1..1 << 42);
    let [planned_at, runs, missed, skipped, at, seq] = std::array::from_fn(|_| number());
    Ticks {
        next: rng.bool().then_some(at + 1),
        planned_at,
        caught_up: rng.u32(..1000),
        last: rng.bool().then_some((at, seq)),
        runs,
        missed,
        skipped,
        error: rng.bool().then(|| "ärger".into()),
    }
}

fn receipt(rng: &mut Rng) -> Receipt {
    use Refusal::*;
    let refusals = [Invalid, Script, DiskFull, QueueFull, KeyFull, DedupFull];
    let all = refusals.map(Admission::Refused).into_iter().chain([Admission::Duplicate(7)]);
    let exceptions = (0..).zip(all).filter(|_| rng.bool()).collect();
    Receipt { number: rng.u64(..9), count: 9, first: rng.u64(..1000), exceptions }
}

/// `bytes` with up to three changes, among them numbers at the edge of their range.
pub(super) fn mutate(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..6) {
            0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
            2 => bytes[at] = rng.u8(..10),
            3 => bytes.truncate(at + 1),
            kind => {
                let mut number = BytesMut::new();
                number.put_varint(u64::MAX >> [0, 1, 2, 32][rng.usize(..4)]);
                // In place of one number, or of as many bytes, which keeps a block's length right.
                let old = bytes[at..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
                let end = at + if kind == 4 { old } else { number.len() };
                bytes.splice(at..end.min(bytes.len()), number);
            }
        }
    }
    bytes
}

//! Seeded batches of a topic that use every command and field.

use bytes::BytesMut;
use fastrand::Rng;
use felix_fila_wire::{
    headers::Headers,
    records::Records,
    topic::{Appended, Run},
};
use fila_topic::{Batch, Command, Content, Expiry, Head, Id, Image, Mark, Receipt, Refusal, Seen};

use crate::format_tests::arbitrary::progress;

const STREAMS: [&str; 3] = ["a", "a.b", "orders"];

/// A batch that follows `image`.
pub(super) fn batch(rng: &mut Rng, image: &Image) -> Batch<Content> {
    let time = image.time.max(1_700_000_000_000) + rng.u64(..1000);
    let expiry = Expiry {
        now: if rng.bool() { time } else { 0 },
        retention: rng.u64(1..20_000),
        max_bytes: rng.u64(1024..20_000),
        needed: rng.bool().then(|| rng.u64(..=image.next)),
        drops: rng.bool(),
    };
    // The blocks of this batch that a merge may take.
    let (mut next, mut small) = (image.next, Vec::<Run>::new());
    let command = |_| {
        let stream = STREAMS[rng.usize(..3)];
        let (id, mark) =
            (Id::of_stream(stream), Mark { seq: rng.u64(1..=next), position: next - 1 });
        match rng.u8(..14) {
            0 => {
                next += rng.u64(..1 << 40);
                small.clear();
                Command::Skip(next)
            }
            1 | 2 => Command::Head(id, Head { last: mark, unmarked: rng.u32(..1 << 20) }),
            3 => Command::Mark(id, mark),
            4 => Command::Seen(Id([rng.u64(..), rng.u64(..)]), Seen { first: mark, time }),
            5 => {
                let (producer, oldest) = (u64::MAX - rng.u64(..3), rng.u64(..9));
                Command::Receipt { producer, oldest, receipt: receipt(rng, mark) }
            }
            6 => Command::Progress((0..rng.u64(..3)).map(|n| (n << 50, progress(rng))).collect()),
            7 => Command::Rewind,
            8 if !small.is_empty() => {
                let first = small[0].position;
                let part = |run: Run| {
                    let mut out = BytesMut::new();
                    run.put(&mut out, &[]);
                    out.freeze()
                };
                let body = Content::Merged(small.drain(..).map(part).collect());
                Command::Merge { first, count: (next - first) as u32, body }
            }
            _ => {
                let run = small.push_mut(run(rng, stream, next, time)).clone();
                let (first, count, bytes) = (next, run.records.count(), run.size_bound() as u32);
                next = run.end();
                let body = Content::Runs(vec![(run, Vec::new())]);
                Command::Append { first, count: count as u32, bytes, body }
            }
        }
    };
    Batch { serial: image.serial + 1, time, expiry, commands: (0..12).map(command).collect() }
}

fn run(rng: &mut Rng, stream: &str, position: u64, time: u64) -> Run {
    let headers = Headers::from_pairs(rng.bool().then_some(("tenant", "zoë"))).unwrap();
    let payload = vec![rng.u8(..); rng.usize(..20)];
    Run {
        position,
        seq: rng.u64(1..=position),
        previous: rng.u64(..position),
        time,
        stream: stream.into(),
        key: rng.bool().then(|| "acme".into()),
        records: Records::encode(vec![(&headers, &payload[..]); rng.usize(1..4)]),
    }
}

fn receipt(rng: &mut Rng, Mark { seq, position }: Mark) -> Receipt {
    use Refusal::*;
    let refusals =
        [Invalid, Denied, Unclaimed, TooLarge, Held, DiskFull, MemoryFull, Stale, Overtaken];
    let added = [false, true].map(|duplicate| Ok(Appended { position, seq, duplicate }));
    let all = refusals.map(Err).into_iter().chain(added);
    let outcomes: std::sync::Arc<[_]> =
        all.zip((1..).step_by(100)).filter(|_| rng.bool()).collect();
    let stream = (!outcomes.is_empty() && rng.bool()).then(|| rng.u32(..));
    Receipt { number: rng.u64(..9), stream, outcomes }
}

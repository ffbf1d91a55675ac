//! A topic against a plain list of its records.

use std::{cell::Cell, collections::VecDeque, convert::Infallible};

use bytes::{Bytes, BytesMut};
use felix_fila_wire::{
    headers::Headers,
    name::Pattern,
    records::Records,
    topic::{Append, Gap, Page, Seek, Sequence},
};
use fila_core::{Body, Misordered};

use super::*;

/// A record's position, stream, sequence number and payload.
type Record = (u64, String, u64, Bytes);

struct World {
    ledger: Ledger,
    leader: Leader,
    merger: Merger,
    /// The blobs, by address. `None` is one that is lost.
    disk: Vec<Option<Bytes>>,
    in_flight: VecDeque<Batch<Body>>,
    confirmed: Vec<Record>,
    now: u64,
    reads: Cell<usize>,
}

impl Source for World {
    type Error = Infallible;

    fn look<T>(&self, look: impl FnOnce(&Image) -> T) -> T {
        look(self.ledger.image())
    }

    fn content(&self, block: &Block) -> Result<Option<Bytes>, Infallible> {
        self.reads.set(self.reads.get() + 1);
        Ok(self.disk[block.body.at as usize].clone())
    }
}

fn append(stream: &str, payloads: &[Bytes]) -> Append {
    let headers = Headers::default();
    let records = Records::encode(payloads.iter().map(|payload| (&headers, &payload[..])));
    Append { stream: Some(stream.into()), records, ..Append::default() }
}

fn one(stream: &str) -> Append {
    append(stream, &[vec![7; 100].into()])
}

impl World {
    fn new(max_bytes: u64) -> Self {
        let expiry = Expiry { now: 1, retention: 3_600_000, max_bytes, needed: None, drops: false };
        let policy = Policy { name: "t".into(), patterns: Vec::new(), first_position: 1, expiry };
        let (ledger, merger, disk, in_flight, confirmed, reads) = Default::default();
        let leader = Leader::new(Ledger::image(&ledger), policy);
        Self { ledger, leader, merger, disk, in_flight, confirmed, now: 1, reads }
    }

    fn request(
        &mut self,
        sequence: Option<Sequence>,
        appends: Vec<Append>,
    ) -> Result<Vec<Outcome>, Misordered> {
        self.leader.policy.expiry.now = self.now;
        let offered = appends.iter().cloned().map(Ok);
        let outcomes = self.leader.publish(self.ledger.image(), sequence, offered, self.now)?;
        for (Append { stream, mut records, .. }, outcome) in appends.into_iter().zip(&outcomes) {
            let last = self.confirmed.last().map_or(0, |record| record.0);
            let Some(first) = outcome.ok().filter(|first| first.position > last) else { continue };
            let payloads = std::iter::from_fn(|| records.pop()).zip(0..);
            self.confirmed.extend(payloads.map(|((_, payload), n)| {
                (first.position + n, stream.clone().unwrap(), first.seq + n, payload)
            }));
        }
        Ok(outcomes)
    }

    fn publish(&mut self, append: Append) -> Outcome {
        let outcome = self.request(None, vec![append]).unwrap()[0];
        self.settle();
        outcome
    }

    fn seal(&mut self) -> bool {
        self.leader.policy.expiry.now = self.now;
        if let Some(parts) = self.merger.next(self.ledger.image(), &self.leader.policy) {
            let contents = parts.iter().map(|part| self.disk[part.body.at as usize].clone());
            if let Some(contents) = contents.collect() {
                let (first, count) = (parts[0].first, parts.iter().map(|it| it.count).sum());
                self.leader.record(Command::Merge {
                    first,
                    count,
                    body: Content::Merged(contents),
                });
            }
        }
        let Some(batch) = self.leader.seal(self.ledger.image(), self.in_flight.is_empty()) else {
            return false;
        };
        let mut store = |content: Content| {
            let mut out = BytesMut::new();
            content.put(&mut out);
            let body = Body { at: self.disk.len() as u64, len: out.len() as u32 };
            self.disk.push(Some(out.freeze()));
            body
        };
        let commands = batch.commands.into_iter().map(|command| match command {
            Command::Append { first, count, bytes, body } => {
                Command::Append { first, count, bytes, body: store(body) }
            }
            Command::Merge { first, count, body } => {
                Command::Merge { first, count, body: store(body) }
            }
            Command::Skip(next) => Command::Skip(next),
            Command::Head(id, head) => Command::Head(id, head),
            Command::Mark(id, mark) => Command::Mark(id, mark),
            Command::Seen(id, seen) => Command::Seen(id, seen),
            Command::Receipt { producer, oldest, receipt } => {
                Command::Receipt { producer, oldest, receipt }
            }
            Command::Progress(bindings) => Command::Progress(bindings),
            Command::Rewind => Command::Rewind,
        });
        let (serial, time, expiry) = (batch.serial, batch.time, batch.expiry);
        self.in_flight.push_back(Batch { serial, time, expiry, commands: commands.collect() });
        true
    }

    fn commit(&mut self) {
        if let Some(batch) = self.in_flight.pop_front() {
            assert!(self.ledger.apply(batch));
            self.leader.committed(self.ledger.image());
        }
    }

    fn settle(&mut self) {
        while self.seal() || !self.in_flight.is_empty() {
            self.commit();
        }
    }

    /// A new leader, as after a restart or with `skip` a restore.
    fn fail_over(&mut self, skip: u64) {
        self.settle();
        let footprint = self.ledger.footprint();
        self.ledger = Ledger::restore(self.ledger.image().clone());
        assert_eq!(self.ledger.footprint(), footprint);
        let first_position = self.ledger.image().next + skip;
        let policy = Policy { first_position, ..self.leader.policy.clone() };
        (self.leader, self.merger) = (Leader::new(self.ledger.image(), policy), Merger::default());
        self.settle();
    }

    fn page(&self, from: Seek, pattern: Option<&str>, max_records: usize) -> Option<Page> {
        let pattern = pattern.map(|text| Pattern::parse(text).unwrap());
        let Ok(page) = read(self, &Query { from, pattern, max_records, max_bytes: 100_000 });
        page
    }

    /// Everything from `from` on, each record with whether a gap came just before, and then whether
    /// one came last.
    fn replay(
        &self,
        mut from: Seek,
        pattern: Option<&str>,
        most: usize,
    ) -> (Vec<(Record, bool)>, bool) {
        let (mut all, mut gap) = (Vec::new(), false);
        loop {
            let page = self.page(from, pattern, most).unwrap();
            assert!(page.runs.iter().map(|run| run.records.count()).sum::<usize>() <= most);
            gap |= page.gap.is_some();
            for mut run in page.runs {
                for ((_, payload), n) in std::iter::from_fn(|| run.records.pop()).zip(0..) {
                    let record = (run.position + n, run.stream.to_string(), run.seq + n, payload);
                    all.push((record, std::mem::take(&mut gap)));
                }
            }
            if page.next == page.end {
                return (all, gap);
            }
            from = Seek::Position(page.next);
        }
    }

    fn is_kept(&self, position: u64) -> bool {
        let block = self.ledger.image().blocks.from(position).next();
        block.is_some_and(|it| it.first <= position && self.disk[it.body.at as usize].is_some())
    }
}

#[test]
fn a_reader_gets_every_record_that_is_kept_and_a_gap_for_any_that_is_not() {
    let mut quiet_reads = 0;
    for seed in 0..120 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new([20_000, 300_000, 1 << 30][seed as usize % 3]);
        let (streams, has_faults) = ([2, 6, 40][rng.usize(..3)], seed % 2 == 1);
        let name = |n: u32| format!("s{}.{n}", n % 2);
        for _ in 0..rng.usize(50..1500) {
            world.now += rng.u64(..100);
            match rng.u32(..200) {
                0 => world.fail_over(if has_faults { rng.u64(..2) * 1000 } else { 0 }),
                1 => {
                    let at = rng.usize(..=world.disk.len());
                    world.disk.get_mut(at).filter(|_| has_faults).map(Option::take);
                }
                2..60 => _ = world.seal(),
                60..100 => world.commit(),
                _ => {
                    let size = [10, 300, 3000][rng.usize(..3)];
                    let payloads =
                        (0..rng.usize(1..5)).map(|_| vec![rng.u8(..); rng.usize(..size)]);
                    let payloads: Vec<Bytes> = payloads.map(Into::into).collect();
                    let append = append(&name(rng.u32(..streams)), &payloads);
                    assert!(world.request(None, vec![append]).unwrap()[0].is_ok());
                }
            }
        }
        world.settle();
        let image = world.ledger.image();
        assert!(image.blocks.bytes() <= world.leader.policy.expiry.max_bytes);
        for _ in 0..20 {
            let (stream, position) = (name(rng.u32(..streams)), rng.u64(1..=image.next));
            let last_seq = image.streams.get(Id::of_stream(&stream)).map_or(0, |it| it.last.seq);
            let seq = rng.u64(1..=last_seq + 1);
            let (pattern, from) = match rng.u32(..4) {
                0 => (None, Seek::Position(position)),
                1 => (Some("s1.*"), Seek::Position(position)),
                2 => (Some(&*stream), Seek::Position(position)),
                _ => (Some(&*stream), Seek::Seq(seq)),
            };
            let parsed = pattern.map(|text| Pattern::parse(text).unwrap());
            let wanted = world.confirmed.iter().filter(|record| {
                let is_late =
                    if from == Seek::Seq(seq) { record.2 >= seq } else { record.0 >= position };
                is_late && parsed.as_ref().is_none_or(|pattern| pattern.matches(&record.1))
            });
            let (got, last_gap) = world.replay(from, pattern, [1, 7, 5000][rng.usize(..3)]);
            let context = format!("seed {seed}, {pattern:?} from {from:?}");
            let (mut got, mut is_missing, mut is_quiet) = (got.into_iter(), false, true);
            for record in wanted {
                if world.is_kept(record.0) {
                    let (next, gap) = got.next().unwrap_or_else(|| panic!("{context}: too few"));
                    assert_eq!(next, *record, "{context}");
                    assert!(gap || !is_missing, "{context}: no gap before {}", record.0);
                    is_quiet &= !gap;
                }
                is_missing = !world.is_kept(record.0);
            }
            assert!(got.next().is_none() && (last_gap || !is_missing), "{context}");
            if !has_faults && image.first() == 1 {
                assert!(is_quiet && !last_gap, "{context}: a gap with nothing missing");
                quiet_reads += 1;
            }
        }
    }
    assert!(quiet_reads > 100);
}

#[test]
fn a_gap_counts_what_was_trimmed() {
    let mut world = World::new(4096);
    (0..100).for_each(|n| _ = world.publish(one(["a", "b"][n % 2])));
    let first = world.ledger.image().first();
    assert!(first > 60);
    let page = world.page(Seek::Position(3), None, 1).unwrap();
    assert_eq!((page.gap, page.runs[0].position), (Some(Gap { missed: Some(first - 3) }), first));
    let page = world.page(Seek::Seq(2), Some("b"), 1).unwrap();
    assert_eq!(page.gap, Some(Gap { missed: Some(page.runs[0].seq - 2) }));
    for pattern in [None, Some("a")] {
        assert_eq!(world.page(Seek::Earliest, pattern, 1).unwrap().gap, None);
        assert_eq!(world.page(Seek::Time(1), pattern, 1).unwrap().gap, Some(Gap { missed: None }));
        assert_eq!(world.page(Seek::Position(102), pattern, 1), None);
    }
    assert_eq!(world.page(Seek::Seq(52), Some("a"), 1), None);
}

#[test]
fn one_stream_is_read_without_a_scan_from_its_end_or_its_middle() {
    let mut world = World::new(1 << 30);
    let filler = append("other", &[vec![0; 60_000].into()]);
    for _ in 0..1500 {
        world.request(None, vec![one("rare"), filler.clone(), filler.clone()]).unwrap();
        world.settle();
    }
    for (from, first, most_reads) in [(Seek::Last(100), 1401, 100), (Seek::Seq(500), 500, 256)] {
        world.reads.set(0);
        let page = world.page(from, Some("rare"), 100).unwrap();
        assert_eq!((page.runs[0].seq, page.runs.len()), (first, 100));
        assert!(world.reads.get() <= most_reads, "{} reads", world.reads.get());
    }
}

#[test]
fn records_that_come_one_at_a_time_end_up_in_few_blocks() {
    let mut world = World::new(1 << 30);
    (0..20_000).for_each(|_| _ = world.publish(one("a")));
    assert!(world.ledger.image().blocks.count() < 20_000 / 50);
    assert!(world.ledger.footprint() < 2 * 20_000);
    assert_eq!(world.replay(Seek::Earliest, None, 5000).0.len(), 20_000);
}

#[test]
fn a_time_finds_the_first_record_that_is_no_older() {
    let mut world = World::new(1 << 30);
    for now in 1..=1000 {
        world.now = now * 10;
        world.publish(one("a")).unwrap();
    }
    for (time, position) in [(0, 1), (4991, 500), (5000, 500), (10_001, 1001)] {
        assert_eq!(world.page(Seek::Time(time), None, 0).unwrap().next, position);
    }
}

#[test]
fn a_resend_gets_its_first_answer_before_and_after_a_failover() {
    let mut world = World::new(1 << 30);
    let sequence = |number, oldest| Some(Sequence { producer: 9, number, oldest });
    let appends = || vec![one("a"), one("a"), one("b"), one("a")];
    assert_eq!(world.request(sequence(2, 1), appends()), Err(Misordered::Gap));
    let first = world.request(sequence(1, 1), appends()).unwrap();
    assert_eq!(world.request(sequence(1, 1), appends()).unwrap(), first);
    world.fail_over(0);
    assert_eq!(world.request(sequence(1, 1), appends()).unwrap(), first);
    world.request(sequence(2, 2), appends()).unwrap();
    world.settle();
    assert_eq!(world.request(sequence(1, 1), appends()), Err(Misordered::Stale));
    assert_eq!(world.ledger.image().next, 9);
}

#[test]
fn a_numbered_append_is_taken_once_in_its_streams_order_and_a_refused_one_may_come_again() {
    let mut world = World::new(2048);
    let numbered = |number, oldest| Append {
        origin: Some(Sequence { producer: 5, number, oldest }),
        ..one("a")
    };
    let second = world.publish(Append { stream: Some("b".into()), ..numbered(2, 1) }).unwrap();
    let large = Append { records: append("a", &[vec![0; 3000].into()]).records, ..numbered(1, 1) };
    assert_eq!(world.publish(large), Err(Refusal::TooLarge));
    assert!(!world.publish(numbered(1, 1)).unwrap().duplicate);
    world.fail_over(0);
    let again = world.publish(numbered(2, 1)).unwrap();
    assert_eq!((again.duplicate, again.position, again.seq), (true, second.position, second.seq));
    world.publish(numbered(4, 3)).unwrap();
    assert_eq!(world.publish(numbered(2, 1)), Err(Refusal::Stale));
    assert_eq!(world.publish(numbered(3, 3)), Err(Refusal::Overtaken));
}

#[test]
fn an_idempotency_key_holds_within_its_stream_and_its_window() {
    let mut world = World::new(1 << 30);
    let keyed = |stream| Append { idempotency_key: Some("k".into()), ..one(stream) };
    let duplicates = ["a", "a", "b"].map(|it| world.publish(keyed(it)).unwrap().duplicate);
    assert_eq!(duplicates, [false, true, false]);
    world.now += DEDUP_WINDOW;
    assert!(!world.publish(keyed("a")).unwrap().duplicate);
    world.now += PRODUCER_MEMORY;
    world.settle();
    assert!(world.ledger.image().seen.is_empty());
}

#[test]
fn a_binding_holds_its_records_against_age_and_size_unless_the_topic_drops() {
    let mut world = World::new(4096);
    world.leader.policy.expiry.needed = Some(1);
    let taken = (0..100).take_while(|_| world.publish(one("a")).is_ok()).count();
    assert!((20..30).contains(&taken));
    assert_eq!(world.publish(one("a")), Err(Refusal::Held));
    world.now += 7_200_000;
    world.settle();
    assert_eq!(world.ledger.image().first(), 1);

    world.leader.policy.expiry.drops = true;
    (0..5).for_each(|_| _ = world.publish(one("a")).unwrap());
    assert!((2..10).contains(&world.ledger.image().first()));
    world.leader.policy.expiry.needed = None;
    world.settle();
    assert_eq!(world.ledger.image().blocks.records(), 5);
}

#[test]
fn a_stream_that_was_forgotten_never_gives_a_number_twice() {
    let mut world = World::new(2048);
    (0..30).for_each(|_| _ = world.publish(one("old")));
    (0..5000).for_each(|n| _ = world.publish(one(&format!("s{n}"))));
    assert!(world.ledger.image().streams.len() < 2500);
    assert!(world.publish(one("old")).unwrap().seq > 30);
}

#[test]
fn records_from_the_future_age_from_when_the_clock_is_corrected() {
    let mut world = World::new(1 << 20);
    let keyed = || Append { idempotency_key: Some("k".into()), ..one("a") };
    world.now = 1 << 40;
    world.publish(keyed()).unwrap();
    world.now = 1000;
    assert!(world.leader.rewind(world.now, 60_000) && !world.leader.rewind(world.now, 60_000));
    world.publish(one("a")).unwrap();
    assert_eq!(world.page(Seek::Position(2), None, 1).unwrap().runs[0].time, 1000);
    assert!(world.publish(keyed()).unwrap().duplicate);

    world.now += DEDUP_WINDOW;
    assert!(!world.publish(keyed()).unwrap().duplicate);
    world.now = 1000 + world.leader.policy.expiry.retention;
    world.settle();
    assert_eq!(world.ledger.image().first(), 3);
}

#[test]
fn what_is_trimmed_behind_a_binding_is_behind_its_saved_progress_too() {
    let mut world = World::new(4096);
    world.leader.record(Command::Progress([(7, fila_core::Progress { next: 1, lost: 0 })].into()));
    for position in 1..100 {
        world.leader.policy.expiry.needed = Some(position);
        world.publish(one("a")).unwrap();
    }
    let image = world.ledger.image();
    assert!((2..=image.bindings[&7].next).contains(&image.first()), "{:?}", image.bindings);
}

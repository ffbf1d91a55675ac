//! One publisher against readers of seeded speeds, on a simulated clock.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use felix_core::{Hub, Item, Limits, Progress, Stream, Subscriber, WriteLimits};
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::control::{Origin, Pacing};
use felix_fila_wire::felix::delivery::Gap;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;

use crate::model::Task;
use crate::{roomy, seeds};

const TICK: Duration = Duration::from_millis(10);
const SECOND: usize = 100;
/// The credit that one event takes. Speeds are in events a second.
const EVENT: u64 = 2000;
const QUEUE_EVENTS: u64 = 200;
const MIN_SPEED: u64 = 20;
const PUBLISHER_SPEED: u64 = 800;
const STALL_TICKS: usize = 50;
const BUDGET_TICKS: usize = 15 * SECOND;

fn limits() -> Limits {
    Limits {
        queue_bytes: (QUEUE_EVENTS * EVENT) as usize,
        pacing: Pacing {
            ms_per_minute: 15_000,
            stall_ms: 500,
            min_bytes_per_sec: MIN_SPEED * EVENT,
        },
        ..roomy()
    }
}

struct Reader {
    subscriber: Arc<Subscriber>,
    speed: u64,
    /// Events received that the application has not read, and credit that it has earned.
    unread: u64,
    earned: u64,
    next: u64,
    missed: u64,
}

struct World {
    hub: Hub,
    stream: Arc<Stream>,
    readers: Vec<Reader>,
    publisher: Arc<Task>,
    /// The events in each publish, and whether it is acked.
    publish: (usize, bool),
    admitted: Option<Progress>,
    published: u64,
    /// For each tick, whether the publisher was kept from publishing anything.
    held: Vec<bool>,
}

impl World {
    fn new(limits: Limits, speeds: &[u64]) -> Self {
        let hub = Hub::new(limits, 0);
        let reader = |&speed| {
            let (subscriber, _) =
                hub.subscribe(Pattern::parse("s").unwrap(), Origin::Latest).unwrap();
            subscriber.grant(QUEUE_EVENTS / 8 * EVENT);
            Reader { subscriber, speed, unread: 0, earned: 0, next: 1, missed: 0 }
        };
        let (readers, stream) = (speeds.iter().map(reader).collect(), hub.stream("s").unwrap());
        let (publisher, admitted, held) = Default::default();
        Self { hub, stream, readers, publisher, publish: (1, true), admitted, published: 0, held }
    }

    fn now(&self) -> Duration {
        TICK * (self.held.len() as u32 + 1)
    }

    /// One tick, in which the publisher goes on toward `total` events.
    fn tick(&mut self, total: u64) {
        let (now, before) = (self.now(), self.published);
        let goal = total.min(before + PUBLISHER_SPEED / SECOND as u64);
        self.readers.iter_mut().for_each(|reader| reader.read(now));
        while self.published < goal && self.advance(now) {}
        self.held.push(self.published == before && before < total);
        let most = (QUEUE_EVENTS + 10) * EVENT;
        assert!(self.readers.iter().all(|it| it.subscriber.stats().backlog_bytes < most));
    }

    fn advance(&mut self, now: Duration) -> bool {
        let (stream, (events, acked)) = (&self.stream, self.publish);
        let Some(progress) = &mut self.admitted else {
            if acked && !self.publisher.step(now, |cx| stream.poll_headroom(cx, now)) {
                return false;
            }
            let (none, payload) = (Headers::default(), [0; EVENT as usize - 18]);
            let rest = Records::encode(std::iter::repeat_n((&none, &payload[..]), events));
            let paced_until = if acked { Duration::MAX } else { Duration::ZERO };
            self.admitted = Some(Progress { rest, ack: None, paced_until });
            return true;
        };
        let before = progress.rest.count();
        let is_ready = self.publisher.step(now, |cx| stream.poll_pass(cx, progress, now));
        self.published += (before - progress.rest.count()) as u64;
        self.admitted.take_if(|progress| progress.rest.count() == 0);
        is_ready
    }

    fn run(&mut self, ticks: usize) {
        (0..ticks).for_each(|_| self.tick(u64::MAX));
    }

    fn burst(&mut self, total: u64) {
        while self.published < total {
            self.tick(total);
            assert!(self.held.len() < 600 * SECOND, "the publisher is stuck");
        }
    }

    /// Lets every reader catch up, and gives what each has missed.
    fn missed(&mut self) -> Vec<u64> {
        self.readers.iter_mut().for_each(|reader| reader.speed = 10_000);
        (0..SECOND).for_each(|_| self.tick(0));
        assert!(self.readers.iter().all(|reader| reader.next == self.published + 1));
        self.readers.iter().map(|reader| reader.missed).collect()
    }

    /// The most ticks of any minute in which the publisher was held back.
    fn held_in_worst_minute(&self) -> usize {
        let count = |ticks: &[bool]| ticks.iter().filter(|&&held| held).count();
        let minutes = self.held.windows(self.held.len().min(60 * SECOND));
        minutes.step_by(SECOND / 2).map(count).max().unwrap()
    }
}

impl Reader {
    fn read(&mut self, now: Duration) {
        self.earned += self.speed;
        let read = (self.earned / SECOND as u64).min(self.unread);
        (self.earned, self.unread) = (self.earned % SECOND as u64, self.unread - read);
        if read > 0 {
            self.subscriber.confirm(read * EVENT, now);
        }
        let mut items = Vec::new();
        self.subscriber.take(WriteLimits { batches: 999, bytes: usize::MAX }, &mut items, now);
        for item in items {
            let (first, count, total) = match item {
                Item::Events(frame) => {
                    let events = frame.events();
                    (events.first, events.records.count() as u64, &mut self.unread)
                }
                Item::Gap(Gap::Counted { first, count, .. }) => (first, count, &mut self.missed),
                Item::Gap(Gap::Unknown) => panic!("a gap was not counted"),
            };
            assert_eq!(first.seq, self.next);
            (self.next, *total) = (self.next + count, *total + count);
        }
    }
}

fn for_each_seed(run: impl Fn(&mut Rng)) {
    for seed in 0..seeds() {
        println!("seed {seed}");
        run(&mut Rng::with_seed(seed));
    }
}

#[test]
fn readers_that_keep_reading_lose_none_of_a_burst_beside_one_that_does_not() {
    for_each_seed(|rng| {
        let speeds = [rng.u64(150..400), rng.u64(150..2000), 0, rng.u64(1..MIN_SPEED / 2)];
        let mut world = World::new(limits(), &speeds);
        // The largest publish is more than a queue holds.
        world.publish.0 = rng.choice([1, 4, 50, 500]).unwrap();
        world.burst(2000);
        let missed = world.missed();
        assert!(missed[..2] == [0, 0] && missed[2] > 1000 && missed[3] > 1000, "{missed:?}");
    });
}

#[test]
fn a_frozen_or_very_slow_reader_is_waited_for_once_and_briefly() {
    for_each_seed(|rng| {
        let mut world = World::new(limits(), &[0, rng.u64(1..MIN_SPEED / 2), 2 * PUBLISHER_SPEED]);
        world.run(70 * SECOND);
        assert!(world.held_in_worst_minute() <= STALL_TICKS, "{}", world.held_in_worst_minute());
        assert!(!world.held[2 * SECOND..].contains(&true));
        assert_eq!(world.missed()[2], 0);
    });
}

#[test]
fn a_pause_costs_a_reader_nothing_and_a_freeze_costs_the_publisher_the_stall_time() {
    for (pause, is_lossless) in [(STALL_TICKS - 10, true), (10 * SECOND, false)] {
        let mut world = World::new(limits(), &[PUBLISHER_SPEED / 2]);
        world.run(2 * SECOND);
        world.readers[0].speed = 0;
        world.run(pause);
        let held = world.held[2 * SECOND..].iter().filter(|&&held| held).count();
        assert!(held <= STALL_TICKS + 5, "held for {held} ticks");
        // Once it reads again, it is waited for again.
        world.readers[0].speed = PUBLISHER_SPEED / 2;
        world.run(SECOND);
        let dropped = world.hub.stats(0).dropped_at_queue;
        world.run(5 * SECOND);
        assert_eq!((world.missed(), dropped == 0), (vec![dropped], is_lossless));
    }
}

#[test]
fn a_somewhat_slow_reader_holds_the_publisher_for_its_part_of_any_minute() {
    for_each_seed(|rng| {
        let mut world =
            World::new(limits(), &[rng.u64(MIN_SPEED * 3 / 2..60), 2 * PUBLISHER_SPEED]);
        world.run(10 * SECOND);
        assert_eq!(world.hub.stats(0).dropped_at_queue, 0);
        world.run(120 * SECOND);
        let held = world.held_in_worst_minute();
        assert!((BUDGET_TICKS / 3..=BUDGET_TICKS).contains(&held), "held for {held} ticks");
        assert!(world.held[61 * SECOND..].contains(&true), "its time never came back");
        let missed = world.missed();
        assert!(missed[0] > 0 && missed[1] == 0, "{missed:?}");
    });
}

#[test]
fn slow_readers_in_turn_hold_a_stream_for_twice_that() {
    let mut world = World::new(limits(), &[2 * PUBLISHER_SPEED; 4]);
    for turn in 0..4 {
        world.readers[turn].speed = MIN_SPEED + 5;
        world.run(15 * SECOND);
    }
    let held = world.held_in_worst_minute();
    assert!((BUDGET_TICKS + 1..=2 * BUDGET_TICKS).contains(&held), "held for {held} ticks");
}

#[test]
fn only_an_acked_publish_under_drop_new_is_paced_and_not_for_a_client_that_drops() {
    let off = Limits { pacing: Pacing { ms_per_minute: 0, ..limits().pacing }, ..limits() };
    let drop_old = Limits { queue_policy: Policy::DropOld, ..limits() };
    for (limits, acked, drops) in [
        (limits(), false, false),
        (off, true, false),
        (drop_old, true, false),
        (limits(), true, true),
    ] {
        let mut world = World::new(limits, &[2 * MIN_SPEED]);
        world.publish.1 = acked;
        for _ in 0..3 * SECOND {
            if drops {
                world.readers[0].subscriber.suspend_pacing(world.now());
            }
            world.run(1);
        }
        assert!(world.held_in_worst_minute() == 0 && world.missed()[0] > 0);
    }
}

#[test]
fn a_distant_reader_is_given_longer_to_start() {
    for (rtt_ms, is_lossless) in [(0, false), (100, true)] {
        let mut world = World::new(limits(), &[0]);
        world.readers[0].subscriber.set_rtt(Duration::from_millis(rtt_ms));
        world.run(80);
        world.readers[0].speed = PUBLISHER_SPEED / 2;
        world.burst(2000);
        assert_eq!(world.missed() == [0], is_lossless);
    }
}

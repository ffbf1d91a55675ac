//! Publishers and subscribers in a random order, under every mix of policies.
//!
//! For each subscriber and stream, events received and events reported missed must be the events
//! sequenced, in order. `FELIX_TEST_SEEDS` runs more seeds than the default.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use felix_core::{Hub, Limits, Progress, Rule, Stream, WriteLimits};
use felix_fila_wire::felix::Policy::{self, Block, DropNew, DropOld};
use felix_fila_wire::felix::control::Pacing;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;

use crate::model::{Reader, Task};

const POLICIES: [Policy; 3] = [Block, DropNew, DropOld];
const STREAMS: [&str; 3] = ["a.x", "a.y", "b"];
const PATTERNS: [&str; 5] = ["a.x", "b", "a.*", ">", "*.y"];

struct Publisher {
    task: Arc<Task>,
    stream: Arc<Stream>,
    progress: Progress,
}

struct World {
    rng: Rng,
    now: Duration,
    limits: Limits,
    hub: Hub,
    client_policy: Option<Policy>,
    publishers: Vec<Publisher>,
    readers: Vec<Reader>,
    log: HashMap<String, Vec<Bytes>>,
}

impl World {
    fn new(seed: u64, queue_policy: Policy, lane_policy: Policy, client: Option<Policy>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let limits = Limits {
            batch_events: rng.usize(1..8),
            batch_bytes: rng.usize(1..200),
            pass_events: rng.usize(1..12),
            queue_batches: rng.usize(1..8),
            queue_bytes: rng.usize(1..8000),
            lane_batches: rng.usize(1..4),
            replay_events: rng.usize(0..40),
            replay_total_bytes: rng.usize(0..20_000),
            pacing: Pacing {
                ms_per_minute: rng.u32(0..400),
                stall_ms: rng.u32(1..100),
                min_bytes_per_sec: rng.u64(1..20_000),
            },
            queue_policy,
            lane_policy,
            ..crate::roomy()
        };
        let (publishers, readers, log) = Default::default();
        Self {
            rng,
            now: Duration::ZERO,
            limits,
            hub: Hub::new(limits, 0),
            client_policy: client,
            publishers,
            readers,
            log,
        }
    }

    fn start_publish(&mut self) {
        let rng = &mut self.rng;
        let payloads: Vec<Vec<u8>> =
            (0..rng.usize(1..20)).map(|_| vec![rng.u8(..); rng.usize(0..60)]).collect();
        let none = Headers::default();
        let rest = Records::encode(payloads.iter().map(|payload| (&none, &payload[..])));
        let stream = self.hub.stream(rng.choice(STREAMS).unwrap()).unwrap();
        let paced_until = self.now + Duration::from_millis(rng.u64(0..2) * 200);
        let progress = Progress { rest, ack: None, paced_until };
        self.publishers.push(Publisher { task: Arc::default(), stream, progress });
    }

    fn pass(&mut self, index: usize) -> bool {
        let Publisher { task, stream, progress } = &mut self.publishers[index];
        let mut before = progress.rest.clone();
        task.step(self.now, |cx| stream.poll_pass(cx, progress, self.now));
        let taken = before.count() - progress.rest.count();
        assert!(taken <= self.limits.pass_events);
        let log = self.log.entry(stream.name().into()).or_default();
        log.extend((0..taken).map(|_| before.pop().unwrap().1));
        if progress.rest.count() == 0 {
            self.publishers.swap_remove(index);
        }
        taken > 0
    }

    /// With `faults`, connections are lost and policies change too.
    fn step(&mut self, faults: bool) {
        let rng = &mut self.rng;
        self.now += Duration::from_millis(rng.u64(0..3));
        let limits = WriteLimits { batches: rng.usize(1..4), bytes: rng.usize(1..400) };
        let (action, pick) = (rng.u32(0..100), rng.usize(..));
        let count = self.readers.len();
        match (action, self.readers.get_mut(pick % count.max(1))) {
            (0..2, _) if count < 5 => {
                let pattern = rng.choice(PATTERNS).unwrap();
                self.readers.push(Reader::new(&self.hub, pattern, self.client_policy, rng));
            }
            (2..12, _) if self.publishers.len() < 4 => self.start_publish(),
            (12..40, _) if !self.publishers.is_empty() => {
                _ = self.pass(pick % self.publishers.len())
            }
            (40..60, Some(reader)) => _ = reader.write(limits, self.now),
            (60..80, Some(reader)) => _ = reader.arrive(self.now),
            (80..92, Some(reader)) => _ = reader.read(&self.log),
            (92..98, Some(reader)) => reader.subscriber.set_stalled(rng.bool()),
            (98, Some(reader)) if faults => reader.reconnect(&self.hub, rng.bool()),
            (99, _) if faults => {
                let pattern = Pattern::parse(rng.choice(PATTERNS).unwrap()).unwrap();
                let rule = Rule::Policy(rng.choice(POLICIES).unwrap());
                self.hub.set_rules([(pattern, rule)].into_iter().collect());
            }
            _ => {}
        }
        if !faults {
            let batches = self.limits.queue_batches + self.limits.lane_batches;
            for reader in &self.readers {
                let stats = reader.subscriber.stats();
                // Under `drop_new` a queue may go past its batches, for as many bytes as they hold.
                let frames = self.limits.lane_batches * self.limits.batch_events + 1;
                let bytes = self.limits.queue_batches * self.limits.batch_bytes + frames * 520;
                assert!(
                    stats.backlog as usize <= batches * self.limits.batch_events
                        || (self.limits.queue_policy == DropNew
                            && stats.backlog_bytes as usize <= bytes),
                    "a queue is over its limit"
                );
            }
        }
    }

    /// Runs until nothing can, checks that all is accounted for, and returns what was missed.
    fn settle(mut self) -> u64 {
        let limits = WriteLimits { batches: 1, bytes: 1 };
        let mut moved = true;
        while std::mem::take(&mut moved) {
            let now = self.now;
            for index in (0..self.publishers.len()).rev() {
                moved |= self.pass(index);
            }
            for reader in &mut self.readers {
                moved |= reader.write(limits, now) | reader.arrive(now) | reader.read(&self.log);
            }
        }
        assert!(self.publishers.is_empty(), "a publisher is stuck");
        for reader in &self.readers {
            let pattern = reader.subscriber.pattern();
            for (stream, events) in self.log.iter().filter(|(name, _)| pattern.matches(name)) {
                let accounted = reader.next.get(stream).map_or(0, |next| next - 1);
                assert_eq!(accounted, events.len() as u64, "{} on {stream}", pattern.as_str());
            }
        }
        self.hub.set_rules([(Pattern::parse(">").unwrap(), Rule::Replay(0))].into_iter().collect());
        assert_eq!(self.hub.stats(0).event_bytes, 0, "frames have leaked");
        self.readers.iter().map(|reader| reader.missed).sum()
    }
}

fn simulate(faults: bool, check: impl Fn(Policy, Policy, Option<Policy>, u64)) {
    for (queue, lane) in POLICIES.into_iter().flat_map(|queue| POLICIES.map(|lane| (queue, lane))) {
        for client in POLICIES.map(Some).into_iter().chain([None]) {
            let run = |seed| {
                println!("seed {seed}, queue {queue}, lane {lane}, client {client:?}");
                let mut world = World::new(seed, queue, lane, client);
                (0..1500).for_each(|_| world.step(faults));
                world.settle()
            };
            check(queue, lane, client, (0..crate::seeds()).map(run).sum());
        }
    }
}

#[test]
fn every_loss_is_reported_and_only_block_throughout_has_none() {
    simulate(false, |queue, lane, client, missed| {
        let lossless = [queue, lane, client.unwrap_or(queue)] == [Block; 3];
        assert_eq!(missed == 0, lossless, "{queue}, {lane}, {client:?} missed {missed}");
    });
}

#[test]
fn the_count_holds_across_reconnects_and_policy_changes() {
    simulate(true, |_, _, _, missed| assert!(missed > 0, "the faults cost nothing"));
}

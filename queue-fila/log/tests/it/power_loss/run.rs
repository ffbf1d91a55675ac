//! One seeded run: random traffic on three groups, through a dozen crashes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use fila_log::disk::Barrier;
use fila_log::sim::SimDisk;
use fila_log::{GroupId, Image, Move, Options, State, Vote};

use super::BARRIERS;
use super::history::{History, Version};
use crate::model::{Command, Node, Outcome, Queue, content, encode, id, message};

/// How often each kind of event happened.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Tally(pub(super) BTreeMap<&'static str, u64>);

impl Tally {
    fn count(&mut self, event: &'static str, times: u64) {
        if times > 0 {
            *self.0.entry(event).or_default() += times;
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(event, times)| self.count(event, times));
    }
}

/// What outlives the node's crashes.
struct World {
    rng: Rng,
    histories: BTreeMap<GroupId, History>,
    /// Numbers writes, terms, messages and groups alike.
    serial: u64,
    confirmed: Arc<AtomicU64>,
    tally: Tally,
}

pub(super) fn run(seed: u64, skip: Option<Barrier>) -> Outcome<Tally> {
    let disk = SimDisk::new(seed);
    skip.inspect(|barrier| disk.skip(*barrier));
    let mut rng = Rng::with_seed(!seed);
    let (segment_bytes, cache_bytes) = (2048 << rng.u8(..3), rng.usize(..3) * 2000);
    let options = Options { segment_bytes, cache_bytes, ..Options::default() };
    let (histories, confirmed, tally) = Default::default();
    let mut world = World { rng, histories, serial: 0, confirmed, tally };

    for _ in 0..12 {
        world.arm(&disk);
        let mut node = Node::open(&disk, options.clone());
        match &mut node {
            Ok(node) => {
                world.check(node)?;
                let mut life = Life { world: &mut world, node, installing: None, failure: None };
                (0..life.world.rng.usize(..80)).try_for_each(|_| life.step()).or_else(excuse)?;
            }
            Err(error) if is_injected(&**error) => world.tally.count("failed open", 1),
            Err(error) => return Err(error.to_string().into()),
        }
        world.tally.count("crash", 1);
        if world.rng.u8(..3) == 0 { disk.kill() } else { disk.power_loss() }
    }

    // A start and a clean stop leave nothing for the next start to mend.
    disk.power_loss();
    let node = Node::open(&disk, options)?;
    world.check(&node)?;
    node.log.close()?;
    disk.power_loss();
    let node = Node::open(&disk, Options { segment_bytes, ..Options::default() })?;
    world.check(&node)?;
    match (&node.recovery.rebuilt[..], &node.recovery.trimmed) {
        ([], None) => Ok(world.tally),
        flaws => Err(format!("a clean stop left {flaws:?}").into()),
    }
}

fn is_injected(error: &dyn std::error::Error) -> bool {
    error.to_string().contains("simulated")
}

fn excuse(error: Box<dyn std::error::Error>) -> Outcome {
    if is_injected(&*error) { Ok(()) } else { Err(error) }
}

impl World {
    fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn arm(&mut self, disk: &SimDisk) {
        let barrier = BARRIERS[self.rng.usize(..BARRIERS.len())];
        let ops = self.rng.u64(..[12, 200][self.serial as usize % 2]);
        match self.rng.u8(..10) {
            0..=2 => disk.halt_after(ops),
            3..=4 => disk.halt_at(barrier),
            5 => disk.fail_after(ops),
            6 => disk.fail_at(barrier),
            7 => disk.halt_at(Barrier::Append),
            _ => {}
        }
    }

    /// Checks what a node recovered. Once it has served that, it must never go back on it.
    fn check(&mut self, node: &Node) -> Outcome {
        node.queues.verify(&node.log)?;
        self.tally.count("torn tail", node.recovery.trimmed.is_some().into());
        for group in node.log.groups() {
            self.histories.entry(group).or_default();
        }
        for (group, history) in &mut self.histories {
            let found = node.queues.0.get(group).map_or_else(Version::default, |queue| {
                let messages = queue.messages.keys().copied().collect();
                Version { vote: node.log.group(*group).vote(), last: queue.applied, messages }
            });
            history.check(self.confirmed.load(Relaxed), &found)?;
            *history = History::settled(found);
        }
        Ok(())
    }

    /// Records the version that a write makes, and returns the write's callback.
    fn write(&mut self, group: GroupId, version: Version) -> impl FnOnce(io::Result<()>) + use<> {
        let (write, confirmed) = (self.next(), self.confirmed.clone());
        self.histories.entry(group).or_default().push(write, version);
        move |result| drop(result.map(|()| confirmed.store(write, Relaxed)))
    }

    fn new_message(&mut self) -> u64 {
        let longest = if self.rng.u8(..30) == 0 { 5000 } else { 300 };
        message(self.next(), self.rng.usize(..longest))
    }
}

/// One process, from its recovery to its crash.
struct Life<'a> {
    world: &'a mut World,
    node: &'a mut Node,
    /// The group that waits for its snapshot to be checkpointed.
    installing: Option<GroupId>,
    /// An error from the traffic in the middle of a checkpoint.
    failure: Option<Box<dyn std::error::Error>>,
}

impl Life<'_> {
    fn step(&mut self) -> Outcome {
        let outcome = match self.world.rng.u8(..41) {
            40 => {
                self.world.arm(&self.node.disk);
                Ok(())
            }
            0..=2 => self.checkpoint(),
            3 => self.install_snapshot(),
            _ => self.traffic(),
        };
        // A fault that the log survives does not end the process, unless it caught an install.
        outcome
            .or_else(|error| if self.installing.is_some() { Err(error) } else { excuse(error) })?;
        self.node.log.failure().map_or(Ok(()), |error| Err(error.into()))
    }

    fn pick_group(&mut self) -> GroupId {
        let queues = &mut self.node.queues.0;
        if queues.len() < 3 {
            queues.insert(self.world.next(), Queue::default());
        }
        let group = *self.world.rng.choice(queues.keys()).unwrap();
        self.world.histories.entry(group).or_default();
        group
    }

    fn traffic(&mut self) -> Outcome {
        let group = self.pick_group();
        if self.installing == Some(group) || self.node.log.failure().is_some() {
            return Ok(());
        }
        let (log, latest) = (self.node.log.clone(), self.world.histories[&group].latest());
        match self.world.rng.u8(..100) {
            0..=39 => self.append(group, latest),
            40..=59 => self.node.stepper.commit(),
            60..=79 => {
                let lag = self.world.rng.u64(..2);
                let end = latest.last.map_or(0, |id| (id.index + 1).saturating_sub(lag));
                self.node.queues.0.get_mut(&group).unwrap().catch_up(&log, group, end)?;
            }
            80..=88 => {
                let spares = log.usage().spare_bytes;
                self.node.stepper.tidy();
                self.world.tally.count("recycled", (log.usage().spare_bytes > spares).into());
            }
            89..=91 => self.node.stepper.mark_idle(),
            92..=93 => self.node.queues.0[&group].verify(&log)?,
            94..=96 => {
                let vote =
                    Vote { term: self.world.next(), node: 2, committed: self.world.rng.bool() };
                let done = self.world.write(group, Version { vote: Some(vote), ..latest });
                log.group(group).save_vote(vote, done);
            }
            97..=98 => self.drop_unapplied(group),
            _ => {
                drop(self.world.write(group, Version::default()));
                self.node.queues.0.remove(&group);
                log.remove_group(group);
            }
        }
        Ok(())
    }

    fn append(&mut self, group: GroupId, latest: Version) {
        let world = &mut *self.world;
        let commands: Vec<_> = (0..world.rng.usize(..5))
            .map(|_| match world.rng.choice(&latest.messages) {
                Some(message) if world.rng.usize(..12) < latest.messages.len() => {
                    Command::Ack(*message)
                }
                _ => Command::Enqueue(world.new_message()),
            })
            .collect();
        let id = id(world.next(), latest.last.map_or(0, |id| id.index + 1));
        let done = world.write(group, latest.with(id, &commands));
        self.node.log.group(group).append([(id, encode(&commands))], done);
    }

    /// As a follower does when a new leader has other entries.
    fn drop_unapplied(&mut self, group: GroupId) {
        let Queue { applied, messages } = &self.node.queues.0[&group];
        let vote = self.world.histories[&group].latest().vote;
        let messages = messages.keys().copied().collect();
        drop(self.world.write(group, Version { vote, last: *applied, messages }));
        self.node.log.group(group).truncate_after(applied.map(|id| id.index));
    }

    fn checkpoint(&mut self) -> Outcome {
        let log = self.node.log.clone();
        let pinned = self.world.rng.bool().then(|| (log.pin(), self.node.queues.clone()));
        let report = log.checkpoint(self);
        self.failure.take().map_or(Ok(()), excuse)?;
        let report = report?;
        self.world.tally.count("checkpoint", 1);
        self.world.tally.count("moved blob", report.moved_blobs);
        report.damaged.into_iter().try_for_each(|error| excuse(error.into()))?;
        // This purges beyond the checkpoint where traffic went on, which must be harmless.
        for (group, queue) in &self.node.queues.0 {
            queue.applied.inspect(|applied| log.group(*group).purge(*applied));
        }
        let Some((_pin, queues)) = pinned else { return Ok(()) };
        self.node.stepper.tidy();
        queues.verify(&log)
    }

    fn install_snapshot(&mut self) -> Outcome {
        let group = self.pick_group();
        self.drop_unapplied(group);
        self.node.log.flush()?;
        let mut import = self.node.log.import();
        let mut messages = BTreeMap::new();
        for _ in 0..self.world.rng.usize(..12) {
            let message = self.world.new_message();
            messages.insert(message, import.put(&content(message))?);
        }
        let imported = import.finish()?;
        if self.world.rng.u8(..4) == 0 {
            self.installing = Some(group);
            self.checkpoint()?;
        }

        let Version { vote, last, .. } = self.world.histories[&group].latest();
        let applied = Some(id(self.world.next(), last.map_or(0, |id| id.index) + 10));
        let version = Version { vote, last: applied, messages: messages.keys().copied().collect() };
        // No callback confirms it: only the checkpoint does.
        self.world.histories.get_mut(&group).unwrap().push(u64::MAX, version.clone());
        self.node.queues.0.insert(group, Queue { applied, messages });
        self.installing = Some(group);
        drop(imported);
        self.checkpoint()?;
        self.installing = None;
        self.world.histories.insert(group, History::settled(version));
        self.world.tally.count("snapshot", 1);
        Ok(())
    }

    fn traffic_beside_checkpoint(&mut self) {
        let outcome = (0..self.world.rng.usize(..6)).try_for_each(|_| self.traffic());
        self.failure = self.failure.take().or(outcome.err());
    }
}

impl State for Life<'_> {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        let mut images = self.node.queues.capture();
        images.retain(|(group, _)| self.installing == Some(*group) || self.world.rng.u8(..12) > 0);
        self.traffic_beside_checkpoint();
        images
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        self.traffic_beside_checkpoint();
        if let Some(queue) = self.node.queues.0.get_mut(&group) {
            queue.relocate(moves);
        }
    }
}

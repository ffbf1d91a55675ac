//! Real ledgers, entries and images on a disk that loses power.
//!
//! `POWER_LOSS_SEEDS` sets how many seeds run.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::mpsc,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use fila_core::{Body, Image, Ledger};
use fila_log::{
    EntryId, GroupId, Location, Log, Move, Options, State,
    disk::Barrier,
    sim::{SimDisk, Stepper},
};

use fila_replication::{Machine, View};

use super::{AT, arbitrary, content_in};
use crate::{
    format::{self, batch, content::Content},
    queue::QueueMachine,
};

const GROUPS: [GroupId; 2] = [1, 2];

/// All that was proposed to one queue. An entry's index is its place here.
#[derive(Default)]
struct History {
    entries: Vec<Bytes>,
    confirmed: usize,
    /// The ledger after all of them, as the leader sees it.
    ahead: Ledger,
}

/// A process: the log, and each queue with the last entry it applied.
struct Node {
    log: Log,
    stepper: Stepper,
    queues: Queues,
}

struct Queues(BTreeMap<GroupId, (QueueMachine, Option<EntryId>)>);

impl Node {
    fn open(disk: &SimDisk) -> Result<Self> {
        let options =
            Options { segment_bytes: 4 << 10, cache_bytes: 2 << 10, ..Options::default() };
        let (log, recovery, stepper) = Stepper::open(disk, options)?;
        let mut queues = BTreeMap::from(GROUPS.map(|id| (id, (QueueMachine::default(), None))));
        for group in recovery.groups {
            let (machine, applied) = queues.get_mut(&group.id).unwrap();
            group.state.map_or(Ok(()), |mut state| machine.load(&mut state))?;
            *applied = group.applied;
        }
        let mut node = Self { log, stepper, queues: Queues(queues) };
        GROUPS.into_iter().try_for_each(|id| node.apply(id, u64::MAX))?;
        Ok(node)
    }

    fn apply(&mut self, id: GroupId, end: u64) -> Result<()> {
        let (machine, applied) = self.queues.0.get_mut(&id).unwrap();
        let start = applied.map_or(0, |id| id.index + 1);
        for entry in self.log.group(id).entries(start..end.max(start), usize::MAX)? {
            ensure!(machine.apply(1, &entry.data, entry.location.at)?, "a batch does not follow");
            *applied = Some(entry.id);
        }
        Ok(())
    }

    /// Works until the disk halts it or the steps run out. Counts the blobs that it moves.
    fn work(&mut self, rng: &mut Rng, histories: &mut [History; 2], moved: &mut u64) -> Result<()> {
        let (done, confirmations) = mpsc::channel();
        for _ in 0..30 {
            match rng.u8(..10) {
                0 => {
                    *moved += self.log.checkpoint(&mut self.queues)?.moved_blobs;
                    for (id, (_, applied)) in &self.queues.0 {
                        applied.iter().for_each(|applied| self.log.group(*id).purge(*applied));
                    }
                }
                1 => self.stepper.tidy(),
                2 => self.stepper.mark_idle(),
                3..6 => self.stepper.commit(),
                _ => {
                    let (queue, done) = (rng.usize(..2), done.clone());
                    let History { entries, ahead, .. } = &mut histories[queue];
                    let entry =
                        batch::encode(1, fila_log::FORMAT, &arbitrary::batch(rng, ahead.image()));
                    assert!(ahead.apply(batch::decode(&entry, AT)?.1));
                    let id = EntryId { term: 1, node: 1, index: entries.len() as u64 };
                    entries.push(entry.clone());
                    let confirm = move |synced| drop(done.send((queue, id.index + 1, synced)));
                    self.log.group(GROUPS[queue]).append([(id, entry)], confirm);
                }
            }
            for (queue, end, synced) in confirmations.try_iter() {
                synced?;
                histories[queue].confirmed = end as usize;
                self.apply(GROUPS[queue], end)?;
            }
        }
        Ok(())
    }

    /// Checks that a queue is just as it was after some entry no older than the last confirmed one.
    fn check(&mut self, id: GroupId, history: &mut History) -> Result<()> {
        let mut found = self.queues.0[&id].0.ledger.image().clone();
        let kept = found.serial as usize;
        ensure!(kept >= history.confirmed, "{kept} of {} batches are left", history.confirmed);
        history.entries.truncate(kept);
        (history.confirmed, history.ahead) = (kept, Ledger::default());
        // The entry that enqueued a message is the first to reach its number.
        let mut origins = BTreeMap::new();
        for entry in &history.entries {
            assert!(history.ahead.apply(batch::decode(entry, AT)?.1));
            origins.entry(history.ahead.image().last_seq).or_insert(entry);
        }
        let expected: &Image = history.ahead.image();
        for (found, expected) in found.messages.iter_mut().zip(&expected.messages) {
            for (seq, message) in expected.iter() {
                let Some(found) = found.get_mut(seq) else { anyhow::bail!("{seq} is lost") };
                let content = Content::decode(&self.log.read(format::location(found.body))?)?;
                let origin = origins.range(seq..).next().unwrap().1;
                ensure!(content == content_in(origin, message.body), "{seq} has changed");
                found.body = message.body;
            }
        }
        let [found, expected] = [&found, expected].map(|image| {
            let mut bytes = Vec::new();
            format::image::write(image, &mut bytes, &|body| Body { at: 0, ..body }).map(|()| bytes)
        });
        ensure!(found? == expected?, "the state differs");
        let mut blobs = Vec::new();
        let view = self.queues.0.get_mut(&id).unwrap().0.capture();
        view.blobs(&mut |key, location| blobs.push((key, location)));
        for (key, location) in blobs {
            let is_result = Content::decode(&self.log.read(location)?)?.is_result();
            ensure!(is_result == (key & format::RESULT > 0), "blob {key} is another's");
        }
        Ok(())
    }
}

impl State for Queues {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn fila_log::Image>)> {
        let queues = self.0.iter_mut();
        queues.map(|(id, (queue, at))| (*id, Box::new(Still(queue.capture(), *at)) as _)).collect()
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        let (machine, _) = self.0.get_mut(&group).unwrap();
        moves.iter().for_each(|one| machine.relocate(one.key, one.from, one.to));
    }
}

struct Still(Box<dyn View>, Option<EntryId>);

impl fila_log::Image for Still {
    fn applied(&self) -> Option<EntryId> {
        self.1
    }

    fn blobs(&self, visit: &mut dyn FnMut(u64, Location)) {
        self.0.blobs(visit);
    }

    fn write(&self, out: &mut dyn Write, locate: &dyn Fn(Location) -> Location) -> io::Result<()> {
        self.0.write(out, locate)
    }
}

/// Crashes a node five times, and gives the number of blobs that compaction moved.
fn run(seed: u64, skipped: Option<Barrier>) -> Result<u64> {
    let (rng, disk) = (&mut Rng::with_seed(seed), SimDisk::new(seed));
    skipped.into_iter().for_each(|sync| disk.skip(sync));
    let (mut histories, mut moved) = (<[History; 2]>::default(), 0);
    let mut node = Node::open(&disk)?;
    for _ in 0..5 {
        let fault = rng.u8(..3);
        match fault {
            0 => disk.halt_after(rng.u64(..80)),
            1 => disk.fail_after(rng.u64(..80)),
            _ => {}
        }
        let outcome = node.work(rng, &mut histories, &mut moved);
        outcome.or_else(|error| if fault < 2 { Ok(()) } else { Err(error) })?;
        disk.power_loss();
        drop(node);
        node = Node::open(&disk)?;
        GROUPS.into_iter().zip(&mut histories).try_for_each(|(id, past)| node.check(id, past))?;
    }
    Ok(moved)
}

#[test]
fn no_confirmed_batch_is_lost_or_changed() {
    let seeds = std::env::var("POWER_LOSS_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let run = |seed| run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
    assert!((0..seeds).map(run).sum::<u64>() > seeds, "compaction hardly ran");
}

#[test]
fn leaving_out_a_sync_fails_a_run() {
    for sync in [Barrier::Append, Barrier::Cold, Barrier::Checkpoint] {
        assert!((0..200).any(|seed| run(seed, Some(sync)).is_err()), "no run needs {sync:?}");
    }
}

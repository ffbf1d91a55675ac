//! One checkpoint, from capture to retirement.

mod compaction;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use compaction::{Candidate, Live, Moves, Plan};

use crate::address::SegmentId;
use crate::checkpoint::{Draft, Image, Manifest, Report, SavedGroup, State, Stored};
use crate::cold::FRAME_BYTES;
use crate::segments::{Life, Segment};
use crate::shared::{Outcome, Shared};
use crate::{Error, GroupId, Result};

/// One cycle copies at most this many segments' worth, or a quarter of the live bytes.
const MAX_COPIED_SEGMENTS: u64 = 16;

pub(crate) fn run(shared: &Arc<Shared>, state: &mut dyn State) -> Result<Report> {
    let mut stored = shared.checkpoint.lock();
    let report = Cycle::capture(shared, &stored, state).and_then(|c| c.finish(&mut stored, state));
    let mut memory = shared.memory.lock();
    memory.space = None;
    report.inspect_err(|_| memory.schedule.back_off((shared.options.now)()))
}

struct Cycle<'a> {
    shared: &'a Arc<Shared>,
    /// On the segments' clock, just before the capture.
    began: u64,
    /// `Memory::appended` at `manifest.replay_from`.
    appended: u64,
    images: BTreeMap<GroupId, Box<dyn Image>>,
    manifest: Manifest,
    /// The groups that were removed before the point of replay.
    removed: BTreeSet<GroupId>,
}

impl<'a> Cycle<'a> {
    /// Takes the images, and then the log's side. In that order, each entry is in an image, in the
    /// manifest or after the point of replay.
    fn capture(shared: &'a Arc<Shared>, stored: &Stored, state: &mut dyn State) -> Result<Self> {
        let began = shared.memory.lock().segments.tick();
        let mut images: BTreeMap<_, _> = state.capture().into_iter().collect();
        let applied: BTreeMap<_, _> = images.iter().map(|(id, it)| (*id, it.applied())).collect();

        let mut memory = shared.memory.lock();
        for id in applied.keys() {
            memory.index.get_or_create(*id);
        }
        let mut manifest = Manifest { replay_from: memory.end, ..Manifest::default() };
        for (id, group) in memory.index.groups() {
            let applied = applied.get(&id).copied().unwrap_or(group.saved);
            if applied.map(|id| id.index) < group.saved.map(|id| id.index) {
                return Err(Error::Invalid(format!("group {id} is behind its last checkpoint")));
            }
            let entries: Vec<_> = group.after(applied).copied().collect();
            entries.iter().for_each(|slot| manifest.need(slot.location));
            let state = stored.manifest.groups.get(&id).and_then(|saved| saved.state.clone());
            manifest.groups.insert(id, SavedGroup { applied, vote: group.vote, state, entries });
        }
        let (appended, removed) = (memory.appended, memory.index.removed.clone());
        drop(memory);

        images.retain(|id, _| manifest.groups.contains_key(id));
        // Which blobs a state that is carried over names is unknown, so all that it could stay.
        if manifest.groups.iter().any(|(id, it)| it.state.is_some() && !images.contains_key(id)) {
            for (id, len) in &stored.manifest.segments {
                let needed = manifest.segments.entry(*id).or_default();
                *needed = (*len).max(*needed);
            }
        }
        shared.flush()?;
        Ok(Self { shared, began, appended, images, manifest, removed })
    }

    fn finish(mut self, stored: &mut Stored, state: &mut dyn State) -> Result<Report> {
        let shared = self.shared;
        let mut report = Report::default();
        let live = self.count_live();
        let short = shared.measure()?.room == 0 || shared.memory.lock().schedule.is_awaited();
        let held_back = self.holds_back(&live);
        let Plan { victims, partial } = self.plan(&live, short)?;

        for (id, live) in live.iter().filter(|(id, _)| !victims.contains(id)) {
            let needed = self.manifest.segments.entry(*id).or_default();
            *needed = live.end.max(*needed);
        }
        let mut moves = Moves::copy(shared, &self.images, victims, &mut report)?;
        moves.destinations().for_each(|location| self.manifest.need(location));

        let pause = |took| shared.pause(took);
        let sequence = stored.copies.header().sequence + 1;
        let mut draft = Draft::create(&shared.dir, shared.identity, sequence, &pause)?;
        for (id, group) in &mut self.manifest.groups {
            // An image is dropped as soon as it is written: while it lives, its group pays for
            // copies on write.
            if let Some(image) = self.images.remove(id) {
                let locate = |from| moves.locate(from);
                group.state = Some(draft.section(|out| image.write(out, &locate))?);
            } else if let Some(old) = group.state.take() {
                let mut old = stored.copies.reader(old);
                group.state = Some(draft.section(|out| io::copy(&mut old, out).map(drop))?);
            }
        }
        draft.finish(&self.manifest)?;
        shared.memory.lock().running()?;

        moves.copies.published = true;
        *stored = draft.install(self.manifest.clone()).inspect_err(|error| shared.fail(error))?;
        moves.announce(|group, moves| state.relocate(group, moves));

        shared.memory.lock().index.removed.retain(|id| !self.removed.contains(id));
        report.checkpoint_bytes = stored.copies.bytes();
        report.retired_segments = self.retire();
        let outcome = Outcome {
            appended: self.appended,
            checkpoint_bytes: report.checkpoint_bytes,
            live_bytes: self.manifest.live_bytes,
            captured_bytes: self.manifest.live_bytes,
            short,
            unfinished: partial && report.moved_blobs > 0,
            held_back: held_back || partial,
        };
        shared.memory.lock().note_checkpoint(outcome, (shared.options.now)());
        Ok(report)
    }

    fn count_live(&mut self) -> BTreeMap<SegmentId, Live> {
        let mut segments = BTreeMap::<_, Live>::new();
        for image in self.images.values() {
            image.blobs(&mut |_, location| {
                let live = segments.entry(location.segment()).or_default();
                live.bytes += u64::from(location.len) + FRAME_BYTES as u64;
                self.manifest.live_bytes += u64::from(location.len);
                live.blobs += 1;
                live.end = live.end.max(location.end_offset());
            });
        }
        segments
    }

    /// Whether the images name every blob in a segment that anyone needs, and replay skips it.
    fn covers(&self, id: SegmentId, segment: Segment) -> bool {
        matches!(segment.life, Life::Live { since } if since < self.began)
            && (!id.is_hot() || id < SegmentId::of(self.manifest.replay_from))
    }

    /// Whether a sparse segment stays only for entries that are yet to be applied.
    fn holds_back(&self, live: &BTreeMap<SegmentId, Live>) -> bool {
        let memory = self.shared.memory.lock();
        self.manifest.segments.keys().any(|id| {
            let live = live.get(id).map_or(0, |live| live.bytes);
            memory.segments.get(*id).is_some_and(|it| self.covers(*id, it) && live * 2 < it.bytes)
        })
    }

    fn plan(&self, live: &BTreeMap<SegmentId, Live>, short: bool) -> Result<Plan> {
        let Shared { memory, segment_bytes, .. } = &**self.shared;
        let mut candidates = Vec::new();
        let checkpoint_bytes = {
            let memory = memory.lock();
            for (&id, &live) in live {
                let usable =
                    |it: &Segment| live.end <= it.len && !matches!(it.life, Life::Retired { .. });
                let Some(segment) = memory.segments.get(id).filter(usable) else {
                    let message = format!("an image names a blob that segment {} lacks", id.0);
                    return Err(Error::Invalid(message));
                };
                if self.covers(id, segment) && !self.manifest.segments.contains_key(&id) {
                    candidates.push(Candidate { id, disk_bytes: segment.bytes, live });
                }
            }
            memory.schedule.next_checkpoint_bound(self.appended)
        };
        // The copies must leave space for the checkpoint and for the hot log.
        let others = checkpoint_bytes + 2 * segment_bytes;
        let free = self.shared.make_free(others + 2 * segment_bytes)?;
        let most = (MAX_COPIED_SEGMENTS * segment_bytes).max(self.manifest.live_bytes / 4);
        let budget = free.saturating_sub(others).min(most);
        Ok(compaction::plan(candidates, *segment_bytes, budget, short))
    }

    /// Runs after the moves were announced, so a pin taken from now on sees only new locations.
    fn retire(&self) -> usize {
        let mut memory = self.shared.memory.lock();
        for (id, saved) in &self.manifest.groups {
            memory.index.advance(*id, |group| group.saved = saved.applied);
        }
        let unneeded =
            |&(id, it): &_| self.covers(id, it) && !self.manifest.segments.contains_key(&id);
        let retired: Vec<_> = memory.segments.iter().filter(unneeded).collect();
        let at = memory.segments.tick();
        retired.iter().for_each(|(id, _)| memory.segments.set_life(*id, Life::Retired { at }));
        memory.stock.set_first_replayed(SegmentId::of(self.manifest.replay_from));
        self.shared.call_recycler(&mut memory);
        retired.len()
    }
}

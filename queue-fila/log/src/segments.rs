//! Which segments exist, and when each may go.
//!
//! A logical clock orders the three events that decide it: a checkpoint's capture, the release of
//! an import, and the taking of a pin.

use std::collections::{BTreeMap, BTreeSet};

use crate::address::SegmentId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    /// Its writer still holds it.
    Held,
    /// Images captured after this time name every blob in it that is needed.
    Live { since: u64 },
    /// No longer part of the stored checkpoint. Older pins and unpurged entries still read it.
    Retired { at: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    /// No location reaches beyond this.
    pub(crate) len: u64,
    /// The space that it takes on disk.
    pub(crate) bytes: u64,
    pub(crate) life: Life,
}

pub(crate) struct Segments {
    all: BTreeMap<SegmentId, Segment>,
    pins: BTreeSet<u64>,
    clock: u64,
    next_cold: SegmentId,
}

impl Segments {
    pub(crate) fn new(all: BTreeMap<SegmentId, Segment>) -> Self {
        let last_cold = all.keys().rfind(|id| !id.is_hot());
        let next_cold = last_cold.map_or(SegmentId::FIRST_COLD, |id| id.next());
        Self { all, pins: BTreeSet::new(), clock: 0, next_cold }
    }

    pub(crate) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(crate) fn get(&self, id: SegmentId) -> Option<Segment> {
        self.all.get(&id).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SegmentId, Segment)> {
        self.all.iter().map(|(id, segment)| (*id, *segment))
    }

    /// Notes that a segment, which may be new, has at least `len` bytes.
    pub(crate) fn grow(&mut self, id: SegmentId, len: u64) {
        let life = if id.is_hot() { Life::Live { since: 0 } } else { Life::Held };
        let segment = self.all.entry(id).or_insert(Segment { len, bytes: len, life });
        segment.len = segment.len.max(len);
        segment.bytes = segment.bytes.max(len);
    }

    pub(crate) fn add_cold(&mut self) -> SegmentId {
        let id = self.next_cold;
        self.next_cold = id.next();
        self.grow(id, 0);
        id
    }

    pub(crate) fn set_life(&mut self, id: SegmentId, life: Life) {
        self.all.entry(id).and_modify(|segment| segment.life = life);
    }

    pub(crate) fn pin(&mut self) -> u64 {
        let time = self.tick();
        self.pins.insert(time);
        time
    }

    pub(crate) fn unpin(&mut self, time: u64) {
        self.pins.remove(&time);
    }

    /// Takes out a retired segment that nobody can read any more.
    pub(crate) fn pop_unused(
        &mut self,
        has_entries: impl Fn(SegmentId) -> bool,
    ) -> Option<(SegmentId, Segment)> {
        let oldest_pin = self.pins.first().copied().unwrap_or(u64::MAX);
        let (id, _) = self.iter().find(|(id, segment)| {
            matches!(segment.life, Life::Retired { at } if at < oldest_pin) && !has_entries(*id)
        })?;
        self.all.remove_entry(&id)
    }
}

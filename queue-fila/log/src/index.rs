//! What each group's log holds, and where. Appends and replay change it through the same code.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::address::SegmentId;
use crate::record::Op;
use crate::{EntryId, GroupId, Location, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) id: EntryId,
    pub(crate) location: Location,
}

#[derive(Default)]
pub(crate) struct Index {
    groups: BTreeMap<GroupId, GroupIndex>,
    /// The groups whose removal a restart may still replay.
    pub(crate) removed: BTreeSet<GroupId>,
    /// The addresses of the entries that a start found damaged, and that have not been mended.
    pub(crate) damaged: BTreeSet<u64>,
    /// How many slots point into each segment.
    references: BTreeMap<SegmentId, usize>,
}

#[derive(Default)]
pub(crate) struct GroupIndex {
    pub(crate) vote: Option<Vote>,
    pub(crate) purged: Option<EntryId>,
    /// The last entry that the stored checkpoint covers.
    pub(crate) saved: Option<EntryId>,
    /// In order of index. A purged entry stays, hidden, until a checkpoint covers it, because a
    /// restart would need it.
    slots: VecDeque<Slot>,
}

impl GroupIndex {
    pub(crate) fn last(&self) -> Option<EntryId> {
        self.after(self.purged).next_back().map(|slot| slot.id).or(self.purged)
    }

    pub(crate) fn after(&self, id: Option<EntryId>) -> impl DoubleEndedIterator<Item = &Slot> {
        self.slots.range(self.count_through(id)..)
    }

    /// The unpurged entries in `range` that fit in `max_bytes`, and the first even if it does not.
    pub(crate) fn select(&self, range: Range<u64>, max_bytes: usize) -> Vec<Slot> {
        let first = self.count_below(range.start).max(self.count_through(self.purged));
        let mut selected = Vec::new();
        let mut bytes = 0;
        for slot in self.slots.range(first..).take_while(|slot| slot.id.index < range.end) {
            bytes += slot.location.len as usize;
            if bytes > max_bytes && !selected.is_empty() {
                break;
            }
            selected.push(*slot);
        }
        selected
    }

    fn count_below(&self, index: u64) -> usize {
        match self.slots.back() {
            Some(last) if last.id.index < index => self.slots.len(),
            _ => self.slots.partition_point(|slot| slot.id.index < index),
        }
    }

    fn count_through(&self, id: Option<EntryId>) -> usize {
        id.map_or(0, |id| self.slots.partition_point(|slot| slot.id.index <= id.index))
    }

    /// The last entry that neither a reader nor a restart can ask for.
    fn forgotten(&self) -> Option<EntryId> {
        std::cmp::min_by_key(self.purged, self.saved, |id| id.map(|id| id.index))
    }
}

impl Index {
    pub(crate) fn get(&self, id: GroupId) -> Option<&GroupIndex> {
        self.groups.get(&id)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (GroupId, &GroupIndex)> {
        self.groups.iter().map(|(id, group)| (*id, group))
    }

    /// `None` if the group was removed.
    pub(crate) fn get_or_create(&mut self, id: GroupId) -> Option<&mut GroupIndex> {
        (!self.removed.contains(&id)).then(|| self.groups.entry(id).or_default())
    }

    /// A group's entries that are damaged.
    pub(crate) fn damaged_in(&self, id: GroupId) -> Vec<Slot> {
        let group = self.groups.get(&id).filter(|_| !self.damaged.is_empty());
        let slots = group.into_iter().flat_map(|group| group.after(group.saved));
        slots.filter(|slot| self.damaged.contains(&slot.location.at)).copied().collect()
    }

    pub(crate) fn refers_to(&self, segment: SegmentId) -> bool {
        self.references.contains_key(&segment)
    }

    /// Takes in a record whose data is at `location`.
    pub(crate) fn apply(&mut self, id: GroupId, op: Op, location: Location) {
        if op == Op::Seal || self.removed.contains(&id) {
            return;
        }
        let group = self.groups.entry(id).or_default();
        let mut truncate = |group: &mut GroupIndex, from| {
            release(&mut self.references, group.slots.drain(group.count_below(from)..));
        };
        match op {
            Op::Entry(entry) => {
                truncate(group, entry.index);
                if group.forgotten().is_none_or(|forgotten| entry.index > forgotten.index) {
                    group.slots.push_back(Slot { id: entry, location });
                    *self.references.entry(location.segment()).or_default() += 1;
                }
            }
            Op::Vote(vote) => group.vote = Some(vote),
            Op::Truncate(from) => truncate(group, from),
            Op::RemoveGroup => {
                truncate(group, 0);
                self.groups.remove(&id);
                self.removed.insert(id);
            }
            Op::Seal => {}
        }
    }

    /// Takes one entry out, leaving a gap. False if it was not there.
    pub(crate) fn discard(&mut self, id: GroupId, slot: Slot) -> bool {
        let Some(group) = self.groups.get_mut(&id) else { return false };
        let position = group.count_below(slot.id.index);
        let present = group.slots.get(position) == Some(&slot);
        if present {
            release(&mut self.references, group.slots.remove(position).into_iter());
        }
        present
    }

    /// Lets `change` move a group's `purged` or `saved`, and drops the slots that this frees.
    /// True if some segment lost its last reference.
    pub(crate) fn advance(&mut self, id: GroupId, change: impl FnOnce(&mut GroupIndex)) -> bool {
        let Some(group) = self.groups.get_mut(&id) else { return false };
        change(group);
        let before = self.references.len();
        release(&mut self.references, group.slots.drain(..group.count_through(group.forgotten())));
        group.slots.shrink_to(group.slots.len() * 2);
        self.references.len() < before
    }
}

fn release(references: &mut BTreeMap<SegmentId, usize>, slots: impl Iterator<Item = Slot>) {
    let mut segments = slots.map(|slot| slot.location.segment()).peekable();
    while let Some(segment) = segments.next() {
        let run = 1 + std::iter::from_fn(|| segments.next_if_eq(&segment)).count();
        let count = references.get_mut(&segment).expect("every slot is counted");
        *count -= run;
        if *count == 0 {
            references.remove(&segment);
        }
    }
}

//! Ordering groups: one message of each is let out at a time, or one batch of them.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{Seq, table::trim};

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// The message of each group that is let out. It stays so through its retries.
    active: HashMap<u64, Seq>,
    /// Instead, the messages that went to one consumer together, until each is done or back.
    batches: HashMap<u64, Vec<Seq>>,
    /// The others, by group and age.
    behind: BTreeSet<(u64, Seq)>,
}

impl Groups {
    /// Adds a message that is new or back. Gives its group's active one, if that is this one or
    /// has only now become so.
    pub(super) fn enter(&mut self, group: u64, seq: Seq) -> Option<Seq> {
        if self.batches.contains_key(&group) {
            self.behind.insert((group, seq));
            return self.leave_batch(group, seq);
        }
        let is_active = *self.active.entry(group).or_insert(seq) == seq;
        if !is_active {
            self.behind.insert((group, seq));
        }
        is_active.then_some(seq)
    }

    /// Lets a message out, along with those of its group that already are.
    pub(super) fn add_to_batch(&mut self, group: u64, seq: Seq) {
        self.behind.remove(&(group, seq));
        let first = self.active.remove(&group);
        self.batches.entry(group).or_default().extend(first.into_iter().chain([seq]));
    }

    /// Takes a message out for good, and gives the one that becomes active in its place.
    pub(super) fn leave(&mut self, group: u64, seq: Seq) -> Option<Seq> {
        if self.behind.remove(&(group, seq)) {
            None
        } else if self.batches.contains_key(&group) {
            self.leave_batch(group, seq)
        } else {
            self.activate_next(group)
        }
    }

    /// The oldest message of a group that is not let out.
    pub(super) fn next_behind(&self, group: u64) -> Option<Seq> {
        self.behind.range((group, 0)..=(group, Seq::MAX)).next().map(|(_, seq)| *seq)
    }

    pub(super) fn is_behind(&self, group: u64, seq: Seq) -> bool {
        self.behind.contains(&(group, seq))
    }

    pub(super) fn behind(&self) -> impl ExactSizeIterator<Item = Seq> {
        self.behind.iter().map(|(_, seq)| *seq)
    }

    fn leave_batch(&mut self, group: u64, seq: Seq) -> Option<Seq> {
        let batch = self.batches.get_mut(&group)?;
        batch.retain(|member| *member != seq);
        if !batch.is_empty() {
            return None;
        }
        self.batches.remove(&group);
        trim(&mut self.batches);
        self.activate_next(group)
    }

    fn activate_next(&mut self, group: u64) -> Option<Seq> {
        let Some(next) = self.next_behind(group) else {
            self.active.remove(&group);
            trim(&mut self.active);
            return None;
        };
        self.behind.remove(&(group, next));
        self.active.insert(group, next);
        Some(next)
    }
}

//! Ordering groups: one message of each is let out at a time.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{Seq, table::trim};

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// The message of each group that is let out. It stays so through its retries.
    active: HashMap<u64, Seq>,
    /// The others, by group and age.
    behind: BTreeSet<(u64, Seq)>,
}

impl Groups {
    /// Adds a message, and says whether it is its group's active one.
    pub(super) fn enter(&mut self, group: u64, seq: Seq) -> bool {
        let active = *self.active.entry(group).or_insert(seq) == seq;
        if !active {
            self.behind.insert((group, seq));
        }
        active
    }

    /// Takes a message out for good, and gives the one that becomes active in its place.
    pub(super) fn leave(&mut self, group: u64, seq: Seq) -> Option<Seq> {
        if self.behind.remove(&(group, seq)) {
            return None;
        }
        let Some(&(_, next)) = self.behind.range((group, 0)..=(group, Seq::MAX)).next() else {
            self.active.remove(&group);
            trim(&mut self.active);
            return None;
        };
        self.behind.remove(&(group, next));
        self.active.insert(group, next);
        Some(next)
    }

    pub(super) fn behind(&self) -> impl ExactSizeIterator<Item = Seq> {
        self.behind.iter().map(|(_, seq)| *seq)
    }
}

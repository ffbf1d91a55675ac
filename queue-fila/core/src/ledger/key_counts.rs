//! How many messages each fairness key has.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::footprint;
use crate::{Key, table::trim};

#[derive(Debug, Default)]
pub(super) struct KeyCounts {
    counts: HashMap<Key, u64>,
    footprint: u64,
}

impl KeyCounts {
    /// Counts one more message, and gives the copy of the key that all its messages share.
    pub(super) fn add(&mut self, key: Key) -> Key {
        let entry = match self.counts.entry(key) {
            Entry::Vacant(entry) => {
                self.footprint += footprint::of_key(entry.key());
                entry.insert_entry(1)
            }
            Entry::Occupied(mut entry) => {
                *entry.get_mut() += 1;
                entry
            }
        };
        entry.key().clone()
    }

    pub(super) fn remove(&mut self, key: &Key) {
        match self.counts.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.footprint -= self.counts.remove(key).map_or(0, |_| footprint::of_key(key));
                trim(&mut self.counts);
            }
        }
    }

    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    pub(super) fn count(&self, key: &Key) -> u64 {
        self.counts.get(key).copied().unwrap_or(0)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, u64)> {
        self.counts.iter().map(|(key, count)| (key, *count))
    }
}

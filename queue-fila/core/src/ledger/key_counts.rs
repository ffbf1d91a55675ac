//! How many messages each fairness key has.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{Key, table::trim};

#[derive(Debug, Default)]
pub(super) struct KeyCounts(HashMap<Key, u64>);

impl KeyCounts {
    /// Counts one more message, and gives the copy of the key that all its messages share.
    pub(super) fn add(&mut self, key: Key) -> Key {
        let entry = match self.0.entry(key) {
            Entry::Vacant(entry) => entry.insert_entry(1),
            Entry::Occupied(mut entry) => {
                *entry.get_mut() += 1;
                entry
            }
        };
        entry.key().clone()
    }

    pub(super) fn remove(&mut self, key: &Key) {
        match self.0.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.0.remove(key);
                trim(&mut self.0);
            }
        }
    }

    pub(super) fn count(&self, key: &Key) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, u64)> {
        self.0.iter().map(|(key, count)| (key, *count))
    }
}

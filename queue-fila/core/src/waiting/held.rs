//! The keys that workers have asked not to be given for a while.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Key, Millis};

#[derive(Debug, Default)]
pub(super) struct HeldKeys {
    until: BTreeMap<Key, Millis>,
    ends: BTreeSet<(Millis, Key)>,
}

impl HeldKeys {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.until.contains_key(key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.until.keys()
    }

    /// Holds a key, and says whether that is for longer than it was held.
    pub(super) fn hold(&mut self, key: &Key, until: Millis) -> bool {
        if self.until.get(key).is_some_and(|old| until <= *old) {
            return false;
        }
        self.until.insert(key.clone(), until).map(|old| self.ends.remove(&(old, key.clone())));
        self.ends.insert((until, key.clone()))
    }

    pub(super) fn next_end(&self) -> Option<Millis> {
        self.ends.first().map(|(at, _)| *at)
    }

    /// Takes out a key whose hold is over.
    pub(super) fn pop_ended(&mut self, time: Millis) -> Option<Key> {
        self.next_end().filter(|end| *end <= time)?;
        self.until.remove_entry(&self.ends.pop_first()?.1).map(|(key, _)| key)
    }
}

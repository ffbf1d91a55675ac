//! The store's contents at one moment.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::Refused;
use crate::limits::{MAX_KEYS, MAX_TOTAL_BYTES, check_entry};

/// The store's contents at one moment. Cloning is cheap, but a change made while a clone is held
/// copies the index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    entries: Arc<BTreeMap<Arc<str>, Arc<str>>>,
    bytes: usize,
}

impl Snapshot {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.shared(key).map(|value| &**value)
    }

    /// The entries whose keys start with `prefix`, in key order.
    pub fn list<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.list_after(prefix, "")
    }

    /// The next page of a [`list`](Self::list) whose last key was `after`.
    pub fn list_after<'a>(
        &'a self,
        prefix: &'a str,
        after: &str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        (self.entries.range::<str, _>((start, Bound::Unbounded)))
            .map(|(key, value)| (&**key, &**value))
            .take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn check_set(&self, key: &str, value: &str) -> Result<(), Refused> {
        check_entry(key, value)?;
        let (keys, bytes) = match self.get(key) {
            Some(old) => (self.len(), self.bytes - old.len() + value.len()),
            None => (self.len() + 1, self.bytes + key.len() + value.len()),
        };
        if keys > MAX_KEYS || bytes > MAX_TOTAL_BYTES { Err(Refused::Full) } else { Ok(()) }
    }

    pub(crate) fn shared(&self, key: &str) -> Option<&Arc<str>> {
        self.entries.get(key)
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) {
        self.remove(key);
        Arc::make_mut(&mut self.entries).insert(key.into(), value.into());
        self.bytes += key.len() + value.len();
    }

    pub(crate) fn remove(&mut self, key: &str) {
        if let Some(old) = Arc::make_mut(&mut self.entries).remove(key) {
            self.bytes -= key.len() + old.len();
        }
    }
}

//! The subscribers with wildcards, found by the names of new streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use felix_fila_wire::felix::name::Pattern;

use crate::Subscriber;

/// Subscribers by the text before their first wildcard, so that a new stream is tested only
/// against patterns that start as it does, and then by the epoch of their positions.
#[derive(Debug, Default)]
pub(crate) struct Patterns(BTreeMap<Box<str>, BTreeMap<u64, Arc<Subscriber>>>);

impl Patterns {
    pub(crate) fn insert(&mut self, subscriber: Arc<Subscriber>) {
        let group = self.0.entry(subscriber.pattern().prefix().into()).or_default();
        group.insert(subscriber.epoch(), subscriber);
    }

    pub(crate) fn remove(&mut self, subscriber: &Subscriber) {
        let prefix = subscriber.pattern().prefix();
        if let Some(group) = self.0.get_mut(prefix) {
            group.remove(&subscriber.epoch());
            if group.is_empty() {
                self.0.remove(prefix);
            }
        }
    }

    /// The subscriber to `pattern` whose positions have `epoch`.
    pub(crate) fn find(&self, pattern: &Pattern, epoch: u64) -> Option<&Arc<Subscriber>> {
        self.0.get(pattern.prefix())?.get(&epoch).filter(|found| found.pattern() == pattern)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Subscriber>> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn matching<'a>(
        &'a self,
        stream: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Subscriber>> {
        let prefixes = stream.match_indices('.').map(|(dot, _)| &stream[..=dot]).chain([""]);
        prefixes
            .filter_map(|prefix| self.0.get(prefix))
            .flat_map(BTreeMap::values)
            .filter(|subscriber| subscriber.pattern().matches(stream))
    }
}

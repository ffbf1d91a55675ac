//! The data of the latest entries, oldest first.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::Location;

/// What an entry costs beyond its data: a slot here, and the header of its allocation.
const ENTRY_OVERHEAD: usize = 96;

#[derive(Default)]
pub(crate) struct Cache {
    entries: VecDeque<(u64, Bytes)>,
    bytes: usize,
}

impl Cache {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of the oldest entry.
    pub(crate) fn oldest(&self) -> Option<u64> {
        self.entries.front().map(|(at, _)| *at)
    }

    /// `at` must be above every earlier one.
    pub(crate) fn push(&mut self, at: u64, data: Bytes) {
        self.bytes += data.len() + ENTRY_OVERHEAD;
        self.entries.push_back((at, data));
    }

    pub(crate) fn get(&self, location: Location) -> Option<Bytes> {
        let after = self.entries.partition_point(|(at, _)| *at <= location.at);
        let (at, data) = self.entries.get(after.checked_sub(1)?)?;
        let start = usize::try_from(location.at - at).ok()?;
        let end = start.checked_add(location.len as usize)?;
        (end <= data.len()).then(|| data.slice(start..end))
    }

    /// Shrinks toward `limit`, but keeps what is not yet on disk: the entries above `synced`.
    /// Returns the evicted data, for the caller to free outside its lock.
    pub(crate) fn evict(&mut self, limit: usize, synced: u64) -> Vec<Bytes> {
        let mut evicted = Vec::new();
        while self.bytes > limit
            && let Some((_, data)) = self.entries.pop_front_if(|(at, _)| *at <= synced)
        {
            self.bytes -= data.len() + ENTRY_OVERHEAD;
            evicted.push(data);
        }
        evicted
    }
}

//! The cache: values with lifetimes, under a byte cap.

use std::collections::BTreeSet;

use bytes::Bytes;
use felix_fila_wire::felix::stats::CacheStats;
use hashlink::LinkedHashMap;

use crate::{Handover, Share};

/// What holding an entry costs in memory, on top of its key and value.
const ENTRY_OVERHEAD: usize = 256;

/// Keys and values. When it is full, the entry used longest ago makes room.
#[derive(Debug)]
pub struct Cache {
    max_bytes: usize,
    /// Least recently used first.
    entries: LinkedHashMap<Bytes, Entry>,
    deadlines: BTreeSet<(u64, Bytes)>,
    stats: CacheStats,
    share: Share,
}

#[derive(Debug)]
struct Entry {
    value: Bytes,
    expires_ms: Option<u64>,
}

impl Entry {
    fn is_live(&self, now_ms: u64) -> bool {
        self.expires_ms.is_none_or(|deadline| now_ms < deadline)
    }
}

impl Cache {
    /// An empty cache.
    pub fn new(max_bytes: usize) -> Self {
        let (entries, deadlines, stats, share) = Default::default();
        Self { max_bytes, entries, deadlines, stats, share }
    }

    /// Whether `key` is this broker's. No other may be used.
    #[inline]
    pub fn owns(&self, key: &[u8]) -> bool {
        self.share.covers(key)
    }

    /// Takes on `share`, and forgets every value that another broker may since have replaced.
    pub fn reassign(&mut self, share: Share, handover: Handover) {
        let is_stale = |key: &&Bytes| handover == Handover::Afresh || !share.covers(key);
        let stale: Vec<_> = self.entries.keys().filter(is_stale).cloned().collect();
        stale.iter().for_each(|key| drop(self.remove(key)));
        self.share = share;
    }

    /// The bytes that an entry counts for. One that is over the cap cannot be stored.
    pub fn weight(key: &[u8], value: &[u8]) -> usize {
        key.len() + value.len() + ENTRY_OVERHEAD
    }

    /// Stores `value`, replacing the key's value and lifetime.
    pub fn put(&mut self, key: Bytes, value: Bytes, ttl_ms: Option<u64>, now_ms: u64) {
        self.remove(&key);
        self.stats.bytes += Self::weight(&key, &value) as u64;
        let expires_ms = ttl_ms.map(|ttl| now_ms.saturating_add(ttl));
        self.deadlines.extend(expires_ms.map(|deadline| (deadline, key.clone())));
        self.entries.insert(key, Entry { value, expires_ms });
        while self.stats.bytes > self.max_bytes as u64 {
            if self.expire_one(now_ms) {
                continue;
            }
            let Some(coldest) = self.entries.front().map(|(key, _)| key.clone()) else { break };
            self.remove(&coldest);
            self.stats.evicted += 1;
        }
    }

    /// The key's value, unless it has expired.
    pub fn get(&mut self, key: &[u8], now_ms: u64) -> Option<Bytes> {
        let entry = self.entries.to_back(key).filter(|entry| entry.is_live(now_ms));
        let value = entry.map(|entry| entry.value.clone());
        *if value.is_some() { &mut self.stats.hits } else { &mut self.stats.misses } += 1;
        value
    }

    /// Removes the key, and tells whether it had a value.
    pub fn delete(&mut self, key: &[u8], now_ms: u64) -> bool {
        self.remove(key).is_some_and(|entry| entry.is_live(now_ms))
    }

    /// Frees up to `limit` expired entries, and tells whether there may be more.
    pub fn sweep(&mut self, now_ms: u64, limit: usize) -> bool {
        let more = (0..limit).all(|_| self.expire_one(now_ms));
        if !more && self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
        more
    }

    /// Its size and counts.
    pub fn stats(&self) -> CacheStats {
        let mut stats = self.stats;
        stats.entries = self.entries.len() as u64;
        stats
    }

    fn expire_one(&mut self, now_ms: u64) -> bool {
        let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= now_ms).cloned();
        due.is_some_and(|(_, key)| self.remove(&key).is_some())
    }

    fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let (key, entry) = self.entries.remove_entry(key)?;
        self.stats.bytes -= Self::weight(&key, &entry.value) as u64;
        if let Some(deadline) = entry.expires_ms {
            self.deadlines.remove(&(deadline, key));
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(entries: usize) -> Cache {
        Cache::new(entries * Cache::weight(b"k", b"v"))
    }

    fn keys(cache: &Cache) -> Vec<u8> {
        cache.entries.keys().map(|key| key[0]).collect()
    }

    #[test]
    fn a_value_lives_for_exactly_its_ttl() {
        let mut cache = holding(9);
        cache.put("a".into(), "v".into(), Some(10), 100);
        assert_eq!((cache.get(b"a", 109), cache.get(b"a", 110)), (Some("v".into()), None));
        assert!(!cache.delete(b"a", 110));
    }

    #[test]
    fn a_put_replaces_the_lifetime() {
        let mut cache = holding(9);
        cache.put("a".into(), "v".into(), Some(10), 0);
        cache.put("a".into(), "w".into(), None, 5);
        cache.sweep(1000, 9);
        assert_eq!(cache.get(b"a", 1000), Some("w".into()));
    }

    #[test]
    fn expired_entries_make_room_first_and_then_the_coldest() {
        let mut cache = holding(3);
        for (key, ttl) in [("a", None), ("b", None), ("c", Some(1))] {
            cache.put(key.into(), "v".into(), ttl, 0);
        }
        cache.put("d".into(), "v".into(), None, 1);
        assert_eq!(keys(&cache), b"abd");
        cache.get(b"a", 1);
        cache.put("e".into(), "v".into(), None, 1);
        assert_eq!((keys(&cache), cache.stats().evicted), (b"dae".to_vec(), 1));
    }

    #[test]
    fn a_sweep_frees_what_nobody_reads() {
        let mut cache = Cache::new(usize::MAX);
        (0..1000).for_each(|key| cache.put(key.to_string().into(), "v".into(), Some(5), 0));
        assert!(cache.sweep(5, 600));
        assert!(!cache.sweep(5, 600));
        assert_eq!((cache.stats().bytes, cache.entries.capacity()), (0, 0));
    }
}

//! The cache, divided by key so that I/O threads seldom wait for each other.

use std::hash::{BuildHasher, RandomState};

use felix_core::Cache;
use felix_fila_wire::felix::cache::MAX_KEY_BYTES;
use felix_fila_wire::felix::stats::CacheStats;
use parking_lot::Mutex;

use crate::Config;

/// Equal parts of `cache_max_bytes`, each with its own lock and its own order of eviction.
pub(crate) struct Shelves {
    shelves: Vec<Shelf>,
    hasher: RandomState,
}

/// Aligned so that no two locks share a cache line.
#[repr(align(128))]
struct Shelf(Mutex<Cache>);

impl Shelves {
    /// One for each of `threads`, as far as that leaves each room for the largest request.
    pub(crate) fn new(config: &Config, threads: usize) -> Self {
        let largest = config.max_frame_bytes + Cache::weight(&[0; MAX_KEY_BYTES], &[]);
        let count = threads.min(config.cache_max_bytes / largest).max(1);
        let shelf = |_| Shelf(Mutex::new(Cache::new(config.cache_max_bytes / count)));
        Self { shelves: (0..count).map(shelf).collect(), hasher: RandomState::new() }
    }

    pub(crate) fn of(&self, key: &[u8]) -> &Mutex<Cache> {
        match &self.shelves[..] {
            [only] => &only.0,
            all => &all[self.hasher.hash_one(key) as usize % all.len()].0,
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Mutex<Cache>> + Send {
        self.shelves.iter().map(|shelf| &shelf.0)
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let mut total = CacheStats::default();
        for stats in self.all().map(|shelf| shelf.lock().stats()) {
            total.entries += stats.entries;
            total.bytes += stats.bytes;
            total.hits += stats.hits;
            total.misses += stats.misses;
            total.evicted += stats.evicted;
        }
        total
    }
}

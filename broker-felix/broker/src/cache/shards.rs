//! The cache, divided by key so that I/O threads seldom wait for each other.

use std::hash::{BuildHasher, RandomState};

use felix_core::Cache;
use felix_fila_wire::felix::cache::MAX_KEY_BYTES;
use felix_fila_wire::felix::stats::CacheStats;
use parking_lot::Mutex;

/// The size of the cache.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// `cache_max_bytes`.
    pub max_bytes: usize,
    /// The largest value that a request can carry.
    pub max_value_bytes: usize,
}

/// Equal parts of `cache_max_bytes`, each with its own lock and its own order of eviction.
pub(crate) struct Shards {
    shards: Vec<Shard>,
    hasher: RandomState,
}

/// Aligned so that no two locks share a cache line.
#[repr(align(128))]
struct Shard(Mutex<Cache>);

impl Shards {
    /// One for each of `threads`, as far as that leaves each room for the largest request.
    pub(crate) fn new(settings: Settings, threads: usize) -> Self {
        let largest = settings.max_value_bytes + Cache::weight(&[0; MAX_KEY_BYTES], &[]);
        let count = threads.min(settings.max_bytes / largest).max(1);
        let shard = |_| Shard(Mutex::new(Cache::new(settings.max_bytes / count)));
        Self { shards: (0..count).map(shard).collect(), hasher: RandomState::new() }
    }

    pub(crate) fn of(&self, key: &[u8]) -> &Mutex<Cache> {
        match &self.shards[..] {
            [only] => &only.0,
            all => &all[self.hasher.hash_one(key) as usize % all.len()].0,
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Mutex<Cache>> + Send {
        self.shards.iter().map(|shard| &shard.0)
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let mut total = CacheStats::default();
        for stats in self.all().map(|shard| shard.lock().stats()) {
            total.entries += stats.entries;
            total.bytes += stats.bytes;
            total.hits += stats.hits;
            total.misses += stats.misses;
            total.evicted += stats.evicted;
        }
        total
    }
}

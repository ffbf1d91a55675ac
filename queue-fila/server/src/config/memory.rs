//! The budgets that follow from the memory limit.

use felix_fila_config::{Loaded, Size};
use felix_fila_host::memory::Limit;

use super::Config;

/// The program, its threads, and the buffers of its connections.
const BASE_BYTES: u64 = 64 << 20;
/// `server.max_inflight` must have room for two of the largest frames.
const LEAST_INFLIGHT: u64 = 32 << 20;

/// Lowers the defaults that would not fit, and warns if what was set leaves too little.
pub(super) fn fit(loaded: &mut Loaded<Config>) {
    let limit = loaded.config.memory();
    loaded.config.server.memory_limit = Some(Size(limit.0));
    loaded.fit("server.max_inflight", Size((limit.0 / 8).max(LEAST_INFLIGHT)));
    loaded.fit("storage.cache_size", Size(limit.0 / 16));
    loaded.fit("server.max_connections", limit.over(512 << 10));
    loaded.fit("http.max_connections", limit.over(256 << 10));
    if loaded.config.beside_index() > limit.0 {
        loaded.warnings.push(format!(
            "server.max_inflight and storage.cache_size need {} MiB under load, and the memory limit \
             is {} MiB",
            loaded.config.beside_index() >> 20,
            limit.0 >> 20
        ));
    }
}

impl Config {
    /// `server.memory_limit`, or else what the host allows.
    pub(crate) fn memory(&self) -> Limit {
        self.server.memory_limit.map_or_else(Limit::of_process, |size| Limit(size.0))
    }

    /// The memory for queues and their backlogs. A quarter of what is left stays free for the
    /// copies that a checkpoint makes.
    pub(super) fn max_index_bytes(&self) -> u64 {
        let limit = self.memory().0;
        (limit.saturating_sub(self.beside_index()) / 4 * 3).max(limit / 8)
    }

    /// An enqueue is held as it came and as an entry, and there are three pools of buffers.
    fn beside_index(&self) -> u64 {
        let buffers = self.memory().buffers() as u64;
        BASE_BYTES + 2 * self.server.max_inflight.0 + self.storage.cache_size.0 + 3 * buffers
    }
}

//! Freeing what has expired.

use std::sync::Arc;

use felix_core::Hub;

use crate::cache::Shards;
use crate::clock::Clock;
use crate::limits::EXPIRIES_AT_ONCE;

/// Frees idle streams and expired cache entries.
pub struct Sweeper {
    pub(crate) hub: Arc<Hub>,
    pub(crate) cache: Arc<Shards>,
    pub(crate) clock: Clock,
}

impl Sweeper {
    /// Makes one pass. Cancel safe.
    pub async fn sweep(&self) {
        self.hub.sweep(self.clock.now_ms());
        for shard in self.cache.all() {
            while shard.lock().sweep(self.clock.now_ms(), EXPIRIES_AT_ONCE) {
                tokio::task::yield_now().await;
            }
        }
    }
}

//! Freeing what has expired.

use std::sync::Arc;

use felix_core::Hub;

use crate::cache::Shards;
use crate::clock::Clock;
use crate::limits::EXPIRIES_AT_ONCE;
use crate::subscribe::Lanes;

/// Frees idle streams, expired cache entries and, when it must, what stalled subscribers hold.
pub struct Sweeper {
    pub(crate) hub: Arc<Hub>,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) cache: Arc<Shards>,
    pub(crate) clock: Clock,
}

impl Sweeper {
    /// Makes one pass. Cancel safe.
    pub async fn sweep(&self) {
        self.hub.sweep(self.clock.now_ms());
        if self.hub.is_overrun() {
            self.lanes.subscribers().iter().for_each(|subscriber| subscriber.shed_if_stalled());
        }
        for shard in self.cache.all() {
            while shard.lock().sweep(self.clock.now_ms(), EXPIRIES_AT_ONCE) {
                tokio::task::yield_now().await;
            }
        }
    }
}

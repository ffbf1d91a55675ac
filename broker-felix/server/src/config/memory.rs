//! The budgets that follow from the memory limit.

use felix_fila_config::Loaded;
use felix_fila_host::memory::Limit;

use super::keys::Config;

/// Two of the largest frames that the defaults allow.
const TWO_FRAMES: usize = 32 << 20;

/// Lowers the defaults that would not fit, and warns if what was set does not.
pub(super) fn fit(loaded: &mut Loaded<Config>) {
    let limit = loaded.config.memory();
    loaded.config.memory_limit_bytes = Some(limit.0);
    for (key, most) in [
        ("pub_inflight_bytes", limit.over(16).max(TWO_FRAMES)),
        // Large events can overrun it by two frames and more.
        ("subscriber_total_bytes", limit.over(7).saturating_sub(TWO_FRAMES).max(limit.over(16))),
        ("cache_max_bytes", limit.over(8)),
        ("replay_total_bytes", limit.over(16)),
        ("pattern_resume_bytes", limit.over(64)),
        ("max_streams", limit.over(16 << 10)),
        ("max_subscriptions", limit.over(32 << 10)),
        ("max_connections", limit.over(512 << 10)),
        ("http_max_connections", limit.over(256 << 10)),
    ] {
        loaded.fit(key, most);
    }
    let config = &loaded.config;
    let budgets = [
        config.pub_inflight_bytes,
        config.subscriber_total_bytes,
        config.cache_max_bytes,
        config.replay_total_bytes,
    ];
    let total = budgets.into_iter().fold(0, usize::saturating_add) as u64;
    if total > limit.0 {
        loaded.warnings.push(format!(
            "the budgets for publishes, subscribers, replay and the cache come to {} MiB, and the \
             memory limit is {} MiB",
            total >> 20,
            limit.0 >> 20
        ));
    }
}

impl Config {
    /// `memory_limit_bytes`, or else what the host allows.
    pub fn memory(&self) -> Limit {
        self.memory_limit_bytes.map_or_else(Limit::of_process, Limit)
    }
}

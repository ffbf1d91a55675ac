//! The time as the hub and the cache count it.

use std::time::{Duration, UNIX_EPOCH};

use tokio::time::Instant;

/// The time since the broker started.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Duration {
        self.0.elapsed()
    }

    pub(crate) fn now_ms(self) -> u64 {
        self.now().as_millis() as u64
    }

    /// When this clock shows `time`.
    pub(crate) fn instant(self, time: Duration) -> Instant {
        self.0 + time
    }
}

/// The Unix time in microseconds. Streams are made far less often than once a microsecond, so no
/// epoch from before a restart, or from a stream's last owner, is this high. It stays exact in
/// JSON.
pub fn first_epoch() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

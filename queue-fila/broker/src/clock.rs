//! The clocks that the core is told about.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use fila_core::{Micros, Millis, Now};
use tokio::time::Instant;

/// tokio's monotonic clock, and a wall clock. Clones read the same.
#[derive(Clone)]
pub struct Clock {
    start: Instant,
    wall: Arc<dyn Fn() -> Millis + Send + Sync>,
}

impl Clock {
    /// `wall` gives the milliseconds since 1970, as [`system_time`] does.
    pub fn new(wall: impl Fn() -> Millis + Send + Sync + 'static) -> Self {
        Self { start: Instant::now(), wall: Arc::new(wall) }
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: (self.wall)(), mono: self.mono() }
    }

    pub(crate) fn mono(&self) -> Micros {
        self.start.elapsed().as_micros() as Micros
    }

    /// The instant at which [`mono`](Self::mono) reads `at`.
    pub(crate) fn instant(&self, at: Micros) -> Instant {
        self.start + Duration::from_micros(at)
    }
}

/// The system's wall clock.
pub fn system_time() -> Millis {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn millis(span: Duration) -> Millis {
    span.as_millis() as Millis
}

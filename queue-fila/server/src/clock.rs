//! Reads the clocks that the core is told about.

use std::{
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use fila_core::{Micros, Millis, Now};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn now() -> Now {
    Now { wall: millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()), mono: mono() }
}

pub(crate) fn mono() -> Micros {
    START.elapsed().as_micros() as Micros
}

/// The instant at which [`mono`] reads `at`.
pub(crate) fn instant(at: Micros) -> tokio::time::Instant {
    (*START + Duration::from_micros(at)).into()
}

pub(crate) fn millis(span: Duration) -> Millis {
    span.as_millis() as Millis
}

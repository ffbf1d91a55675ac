//! The clocks that the core is told about.
//!
//! A node's time is its system's for as long as that runs evenly. When the system's clock steps,
//! the node's time goes on by the monotonic one, until the `keeper` follows the step.

mod keeper;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use fila_core::{Micros, Millis, Now};
use fila_replication::transport::Clocks;
use tokio::{sync::watch, time::Instant};

pub(crate) use self::keeper::keep_time;

/// How long a step of the system's clock must last to be followed. A start that finds a longer
/// absence cannot tell it from a wrong clock, and so deletes nothing by age for as long again.
pub const HOLD: Duration = Duration::from_secs(300);
/// What is stored under a time further ahead than this is moved back, once the clock is confirmed.
pub(crate) const FUTURE: Millis = 60_000;
/// A smaller step is followed at once.
const TOLERANCE: Millis = 1000;

/// tokio's monotonic clock, and a wall clock. Clones read the same.
#[derive(Clone)]
pub struct Clock(Arc<Inner>);

struct Inner {
    start: Instant,
    wall: Box<dyn Fn() -> Millis + Send + Sync>,
    /// The node's time when the monotonic clock read 0.
    offset: AtomicI64,
    /// Whether the time is confirmed. It also tells its watchers of each step.
    is_confirmed: watch::Sender<bool>,
}

impl Clock {
    /// `wall` gives the milliseconds since 1970, as [`system_time`] does.
    pub fn new(wall: impl Fn() -> Millis + Send + Sync + 'static) -> Self {
        let (start, offset) = (Instant::now(), AtomicI64::new(wall() as i64));
        Self(Arc::new(Inner {
            start,
            wall: Box::new(wall),
            offset,
            is_confirmed: Default::default(),
        }))
    }

    pub(crate) fn now(&self) -> Now {
        let mono = self.mono();
        Now { wall: self.time_at(mono, (self.0.wall)()), mono }
    }

    pub(crate) fn mono(&self) -> Micros {
        self.0.start.elapsed().as_micros() as Micros
    }

    /// The instant at which [`mono`](Self::mono) reads `at`.
    pub(crate) fn instant(&self, at: Micros) -> Instant {
        self.0.start + Duration::from_micros(at)
    }

    /// Whether the system has shown this time for [`HOLD`], on this node or on another.
    pub(crate) fn is_confirmed(&self) -> bool {
        *self.0.is_confirmed.borrow()
    }

    /// Changes when the time is confirmed, and when it steps.
    pub(crate) fn watch(&self) -> watch::Receiver<bool> {
        self.0.is_confirmed.subscribe()
    }

    pub(crate) fn read(&self) -> Clocks {
        let wall = (self.0.wall)();
        Clocks { wall, time: self.time_at(self.mono(), wall), is_confirmed: self.is_confirmed() }
    }

    fn time_at(&self, mono: Micros, wall: Millis) -> Millis {
        let even = (mono / 1000).saturating_add_signed(self.0.offset.load(Relaxed));
        if wall.abs_diff(even) <= TOLERANCE { wall } else { even }
    }

    fn set(&self, time: Millis) {
        self.0.offset.store(time as i64 - (self.mono() / 1000) as i64, Relaxed);
    }
}

/// The system's wall clock.
pub fn system_time() -> Millis {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn millis(span: Duration) -> Millis {
    span.as_millis() as Millis
}

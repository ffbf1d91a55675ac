//! Time as an argument.

/// Unix milliseconds, or a span of milliseconds. Delays, TTLs and dedup windows use it.
pub type Millis = u64;
/// Microseconds of a monotonic clock. Leases and throttle tokens use it.
pub type Micros = u64;

/// One reading of both clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// The system's clock, which may jump.
    pub wall: Millis,
    /// The monotonic clock.
    pub mono: Micros,
}

/// A leader's time: the system's, except that it never goes back.
///
/// After the system's clock steps back, this one keeps running, a little slow, until they meet.
/// Standing still instead would freeze every delay and backoff for the length of the step.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    anchor: Now,
}

impl Clock {
    /// A clock that reads at least `floor`.
    pub fn new(floor: Millis, now: Now) -> Self {
        Self { anchor: Now { wall: floor.max(now.wall), mono: now.mono } }
    }

    /// The time now.
    pub fn read(&mut self, now: Now) -> Millis {
        let elapsed = now.mono.saturating_sub(self.anchor.mono);
        let own = self.anchor.wall + (elapsed - elapsed / 16) / 1000;
        if now.wall < own {
            return own;
        }
        if now.wall > self.anchor.wall {
            self.anchor = now;
        }
        now.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_running_after_a_step_back_and_rejoins_the_system() {
        let at = |wall, seconds: u64| Now { wall, mono: seconds * 1_000_000 };
        let mut clock = Clock::new(0, at(100_000, 0));
        assert_eq!(clock.read(at(101_000, 1)), 101_000);
        assert_eq!(clock.read(at(107_000, 17)), 116_000);
        assert_eq!(clock.read(at(290_000, 200)), 290_000);
    }
}

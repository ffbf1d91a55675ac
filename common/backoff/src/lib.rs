//! How long to wait before trying a connection or a request again.
//!
//! The caller counts its failures and supplies the randomness, so a seeded run repeats exactly.

#![warn(missing_docs)]

use std::time::Duration;

/// A wait that doubles with each failure in a row, up to a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    /// The wait after the first failure.
    pub first: Duration,
    /// The longest wait.
    pub longest: Duration,
}

impl Backoff {
    /// The wait after `failures` in a row. With none, there is no wait.
    pub fn delay(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(1 << doublings.min(31)).min(self.longest)
    }

    /// Some part of [`delay`](Self::delay), so that clients that failed together do not come back
    /// together. `random` is drawn evenly from 0 to 1.
    pub fn jittered(self, failures: u32, random: f64) -> Duration {
        let delay = self.delay(failures);
        Duration::try_from_secs_f64(delay.as_secs_f64() * random).unwrap_or(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        let backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };
        let delays = [0, 1, 2, 7, 8, u32::MAX].map(|failures| backoff.delay(failures).as_millis());
        assert_eq!(delays, [0, 10, 20, 640, 1000, 1000]);
        assert_eq!(backoff.jittered(8, 0.25), Duration::from_millis(250));
    }

    #[test]
    fn no_setting_overflows() {
        let backoff = Backoff { first: Duration::MAX, longest: Duration::MAX };
        assert_eq!(backoff.jittered(u32::MAX, 1.0), Duration::MAX);
    }
}

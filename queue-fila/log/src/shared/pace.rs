//! How long commits take, which tells a slow disk from a hung one.

use std::time::{Duration, Instant};

/// A commit may take this long, or three times what commits lately took, before the disk is hung.
const PATIENCE: Duration = Duration::from_millis(2500);
/// A longer commit counts as this long, so that one hang does not hide the next.
const SLOWEST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Pace {
    /// Since when a record has waited without any commit ending.
    waiting_since: Option<Instant>,
    /// The longest of the latest commits. It falls by a quarter with each quicker one.
    usual: Duration,
}

impl Pace {
    pub(crate) fn note_write(&mut self, now: fn() -> Instant) {
        self.waiting_since.get_or_insert_with(now);
    }

    pub(crate) fn note_commit(&mut self, now: Instant, more_wait: bool) {
        if let Some(since) = std::mem::replace(&mut self.waiting_since, more_wait.then_some(now)) {
            self.usual = (now - since).min(SLOWEST).max(self.usual * 3 / 4);
        }
    }

    pub(crate) fn usual(&self) -> Duration {
        self.usual
    }

    pub(crate) fn is_hung(&self, now: Instant) -> bool {
        self.waiting_since.is_some_and(|since| now - since > PATIENCE.max(3 * self.usual))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_is_always_slow_is_not_hung() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(!pace.is_hung(after(100)), "nothing waits");
        pace.note_commit(start, true);
        assert!(!pace.is_hung(after(2)) && pace.is_hung(after(3)));
        pace.note_commit(after(4), true);
        assert!(!pace.is_hung(after(4 + 12)) && pace.is_hung(after(4 + 13)));
    }
}

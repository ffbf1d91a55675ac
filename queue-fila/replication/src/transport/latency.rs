//! How long a peer takes to answer, and so how long to wait for it.

use std::time::Duration;

/// The least that a peer may be silent before it is down, and the most.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Latency {
    /// It falls at once and rises slowly, so it is the network's and not that of a busy moment.
    pub(super) usual: Duration,
    /// It rises at once, and halves in some four seconds.
    pub(super) slowest: Duration,
}

impl Latency {
    pub(super) fn note_answer(&mut self, took: Duration) {
        let risen = self.usual + self.usual / 8 + Duration::from_micros(100);
        self.usual = if self.slowest.is_zero() { took } else { took.min(risen) };
        self.slowest = took.max(self.slowest - self.slowest / 64);
    }

    /// The peer may only have been slow, so the next wait is twice as long.
    pub(super) fn note_silence(&mut self) {
        self.slowest = self.patience() / 2;
    }

    pub(super) fn patience(&self) -> Duration {
        (4 * self.slowest).clamp(PATIENCE, MOST_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_grows_for_a_slow_peer_and_comes_back_for_a_quick_one() {
        let (mut latency, millis) = (Latency::default(), Duration::from_millis);
        latency.note_answer(millis(20));
        assert_eq!(latency.patience(), PATIENCE);
        latency.note_answer(millis(900));
        assert_eq!(latency.patience(), millis(3600));
        assert!(latency.usual < millis(25));
        let waits = [(); 3].map(|()| {
            latency.note_silence();
            latency.patience()
        });
        assert_eq!(waits, [millis(7200), MOST_PATIENCE, MOST_PATIENCE]);
        (0..200).for_each(|_| latency.note_answer(millis(20)));
        assert_eq!(latency.patience(), PATIENCE);
    }
}

//! How fast consumers finish messages, which decides how long a round may be.

use crate::Micros;

/// How long a round of all keys' turns should take.
pub(super) const ROUND: Micros = 100_000;
/// The rate is that of the last one or two such spans.
const SPAN: Micros = 1_000_000;
/// The most that each finished message adds to a round, since a few quick ones say little.
const GROWTH: u64 = 8;

/// It counts ends of leases, not their beginnings: filling a large prefetch is fast however slow
/// the jobs are.
#[derive(Debug)]
pub(super) struct Rate {
    /// When the previous span and this one began, and how many messages each has finished.
    spans: [(Micros, u64); 2],
}

impl Rate {
    pub(super) fn new(now: Micros) -> Self {
        Self { spans: [(now, 0); 2] }
    }

    /// Only a finished message ends a span, so the silence before it counts in full.
    pub(super) fn finished(&mut self, now: Micros) {
        if now >= self.spans[1].0 + SPAN {
            self.spans = [self.spans[1], (now, 0)];
        }
        self.spans[1].1 += 1;
    }

    /// How many messages fit in a [`ROUND`].
    pub(super) fn per_round(&self, now: Micros) -> u64 {
        let [(since, earlier), (_, latest)] = self.spans;
        let (finished, elapsed) = (earlier + latest, now.saturating_sub(since));
        (finished * ROUND / elapsed.max(1)).min(GROWTH * finished)
    }

    /// Whether it is too early to tell that deliveries are slow.
    pub(super) fn is_new(&self, now: Micros) -> bool {
        now < self.spans[0].0 + ROUND
    }
}

//! Charging a key by the amount, and outside its turn.
//!
//! Where deliveries count for their cost or their time, there are no head starts, and each turn is
//! one delivery. A key that was idle starts level with the first in line, which makes it next.

use super::{FairQueue, Standing, Tag, Ticket, Tier, Turns};
use crate::Key;

impl Turns {
    pub(in crate::waiting) fn new(is_metered: bool) -> Self {
        Self { is_metered, ..Self::default() }
    }

    /// Moves a key back by `units`, or forward.
    pub(in crate::waiting) fn adjust(&mut self, lane: usize, standing: &mut Standing, units: i128) {
        if units > 0 && !self.is_metered {
            standing.earned_at = standing.earned_at.max(self.clock(Tier::Round));
        }
        self.shift(lane, standing, units, FairQueue::push_back);
    }

    /// The same for a key that has nothing waiting.
    pub(in crate::waiting) fn adjust_idle(&mut self, key: &Key, weight: u16, units: i128) {
        let mut standing = self.begin_burst(key, weight);
        if standing.is_backlogged() && units > 0 {
            standing.tag = standing.tag.max(self.clock(Tier::Round));
        }
        self.adjust(usize::MAX, &mut standing, units);
        self.end_burst(key.clone(), &standing);
    }

    pub(super) fn shift(
        &mut self,
        lane: usize,
        standing: &mut Standing,
        units: i128,
        push: fn(&mut FairQueue, Tag, usize) -> Ticket,
    ) {
        let span = i128::from(standing.stride) * units;
        standing.earned_at = standing.earned_at.saturating_add_signed(span);
        if standing.is_backlogged() {
            let had_place = self.leave(lane, standing);
            standing.tag = standing.tag.saturating_add_signed(span);
            if self.is_metered {
                standing.earned_at = standing.tag;
            }
            if had_place {
                self.enter(lane, standing, push);
            }
        }
    }
}

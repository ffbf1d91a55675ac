//! A worker that was told to slow down passes that on to all others.

use super::{Leader, hold::Hold};
use crate::{Command, Correction, Fields, Ledger, Millis, Room, Seq};

impl<B: Fields> Leader<B> {
    /// Holds a delivered message's bucket of `throttle` for `span`. Without a bucket that is known,
    /// it holds its key.
    pub(super) fn back_off(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        span: Millis,
        throttle: Option<&str>,
    ) {
        let Some(Hold { side, key, class, .. }) = self.holds.get(&seq) else { return };
        let (side, key, waiting) = (*side, key.clone(), &mut self.waiting[*side as usize]);
        let rule = waiting.policy().throttles.iter().find(|rule| Some(&*rule.name) == throttle);
        match rule.and_then(|rule| rule.bucket_among(class)) {
            Some(bucket) => {
                let is_shared = waiting.shared().buckets().contains(&bucket);
                let draws_from = |hold: &Hold| is_shared || hold.class.buckets().contains(&bucket);
                self.give_back_undelivered(ledger, side, draws_from);
                let closed = Room { count: 1, wait: span * 1000 };
                self.waiting[side as usize].hear(&bucket, closed, self.now.mono);
                self.draws[side as usize].corrections.push((bucket, Correction::Hold(span)));
            }
            None => {
                // Times are rounded down.
                let until = self.time + span + 1;
                if waiting.hold_key(&key, until) {
                    self.commands.push(Command::HoldKey(side, key.clone(), until));
                }
                self.give_back_undelivered(ledger, side, |hold| hold.key == key);
            }
        }
    }
}

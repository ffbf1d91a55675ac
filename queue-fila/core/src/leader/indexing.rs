//! Finding the throttle buckets of messages that were not just enqueued.
//!
//! Headers and attributes live on disk, so the driver reads them in the background.

use super::Leader;
use crate::{Body, Fields, Ledger, Now, Seq, Side, waiting::Waiting};

impl<B: Fields> Leader<B> {
    /// Up to `most` messages of each side, oldest first, that wait for [`index`](Self::index).
    pub fn unindexed(&self, ledger: &Ledger, most: usize) -> Vec<(Seq, Body)> {
        let waiting = self.waiting.iter().filter(|waiting| waiting.reads_bodies());
        let on_disk = |seq: &Seq| *seq <= self.pending.confirmed();
        let seqs = waiting.flat_map(|waiting| waiting.unindexed().take_while(on_disk).take(most));
        seqs.filter_map(|seq| Some((seq, ledger.message(seq)?.body))).collect()
    }

    /// Gives it the headers and attributes of a message, which may have moved on meanwhile.
    pub fn index(&mut self, ledger: &Ledger, seq: Seq, fields: &dyn Fields, now: Now) {
        self.observe(now);
        if self.waiting.iter_mut().any(|waiting| waiting.claim_unindexed(seq)) {
            self.add_waiting(ledger, seq, Some(fields), Waiting::advance);
        }
    }

    /// Indexes a slice of the messages whose buckets need nothing from disk.
    pub(super) fn index_from_memory(&mut self, ledger: &Ledger, side: Side) {
        if !self.waiting[side as usize].reads_bodies() {
            self.in_slices(|leader| {
                let next = leader.waiting[side as usize].unindexed().next();
                next.map(|seq| leader.index(ledger, seq, &(), leader.now)).is_some()
            });
        }
    }
}

//! Finding the throttle buckets of messages that were not just enqueued.
//!
//! Headers and attributes live on disk, so the driver reads them in the background.

use super::Leader;
use crate::{Body, Fields, Ledger, Now, Seq, Side, line::Line};

impl<B: Fields> Leader<B> {
    /// Up to `most` messages of each side, oldest first, that wait for [`index`](Self::index).
    pub fn unindexed(&self, ledger: &Ledger, most: usize) -> Vec<(Seq, Body)> {
        let lines = self.lines.iter().filter(|line| line.reads_bodies());
        let on_disk = |seq: &Seq| *seq <= self.pending.confirmed();
        let seqs = lines.flat_map(|line| line.unindexed().take_while(on_disk).take(most));
        seqs.filter_map(|seq| Some((seq, ledger.message(seq)?.body))).collect()
    }

    /// Gives it the headers and attributes of a message, which may have moved on meanwhile.
    pub fn index(&mut self, ledger: &Ledger, seq: Seq, fields: &dyn Fields, now: Now) {
        self.observe(now);
        if self.lines.iter_mut().any(|line| line.claim_unindexed(seq)) {
            self.line_up(ledger, seq, Some(fields), Line::advance);
        }
    }

    /// Indexes a slice of the messages whose buckets need nothing from disk.
    pub(super) fn index_from_memory(&mut self, ledger: &Ledger, side: Side) {
        if !self.lines[side as usize].reads_bodies() {
            self.in_slices(|leader| {
                let next = leader.lines[side as usize].unindexed().next();
                next.map(|seq| leader.index(ledger, seq, &(), leader.now)).is_some()
            });
        }
    }
}

//! Deleting a message without the consent of whoever has it: retention, and late acks.

use super::{Leader, SLICE, hold::Stage};
use crate::{Fields, JobState, Ledger, Millis, Seq, Side, Token, message::TOKEN_COUNT_BITS};

impl<B: Fields> Leader<B> {
    /// Deletes a slice of the messages that are older than the retention. Those are the first of
    /// their side, so retention needs no timer for each message.
    pub(super) fn end_retention(&mut self, ledger: &Ledger, side: Side) {
        let Some(retention) = self.waiting[side as usize].policy().retention else { return };
        let messages = ledger.messages(side).iter();
        let old = messages.take_while(|(_, message)| message.enqueued_at + retention <= self.time);
        let at_rest = old.map(|(seq, _)| seq).filter(|seq| !self.moving.contains_key(seq));
        let slice: Vec<Seq> = at_rest.take(SLICE).collect();
        self.unfinished |= slice.len() == SLICE;
        slice.into_iter().for_each(|seq| self.evict(ledger, seq, JobState::Expired));
    }

    /// When the oldest message's retention ends. If it has ended, a command about the message is
    /// under way, and its commit brings the next step.
    pub(super) fn retirement(&self, ledger: &Ledger, side: Side) -> Option<Millis> {
        let retention = self.waiting[side as usize].policy().retention?;
        let (_, oldest) = ledger.messages(side).first()?;
        Some(oldest.enqueued_at + retention).filter(|at| *at > self.time)
    }

    /// Deletes a message whose attempt under `token` has failed, unless a consumer has it again.
    pub(super) fn discard(&mut self, ledger: &Ledger, seq: Seq, token: Token) -> bool {
        let Some(message) = ledger.message(seq) else { return false };
        let is_free = match self.holds.get(&seq).map(|hold| (hold.stage, hold.lease.token)) {
            Some((Stage::Delivered { .. }, _)) => false,
            Some((Stage::Judging, judged)) if judged == token => true,
            _ => message.first_leased_at().is_some_and(|first| first <= token >> TOKEN_COUNT_BITS),
        };
        let is_due = is_free && !self.moving.contains_key(&seq);
        if is_due {
            self.outputs.counters[message.side() as usize].acked += 1;
            self.evict(ledger, seq, JobState::Succeeded);
        }
        is_due
    }

    /// Ends the hold, if there is one, of a message that is about to be deleted.
    pub(super) fn revoke(&mut self, seq: Seq) {
        let Some(hold) = self.end_hold(seq) else { return };
        match hold.stage {
            Stage::Delivered { abandoned, .. } => self.outlast(hold.lease, abandoned),
            Stage::Judging => {}
            _ => self.free_slot(hold.lease.holder, hold.lease.token, true),
        }
    }

    pub(super) fn evict(&mut self, ledger: &Ledger, seq: Seq, state: JobState) {
        self.revoke(seq);
        self.end(ledger, seq, state);
    }
}

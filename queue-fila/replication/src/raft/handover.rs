//! Giving up the lead of a group by choice, without leaving a call unsure of its outcome.

use super::group::{Consensus, Deposed, deposed};
use crate::transport::MemberId;

/// Puts off a handover for as long as it lives.
pub struct Hold<'a>(&'a Consensus);

impl Consensus {
    /// For a call that its client cannot repeat. It is refused once a handover has begun.
    pub fn hold_lead(&self) -> Result<Hold<'_>, Deposed> {
        let (term, _) = self.term();
        let mut is_held = false;
        self.standing.send_if_modified(|standing| {
            is_held = !standing.retiring && standing.yielded != Some(term);
            standing.holds += usize::from(is_held);
            false
        });
        is_held.then(|| Hold(self)).ok_or_else(|| deposed("this node is handing over"))
    }

    /// Refuses holds from now on, so that calls which overlap cannot put a handover off for good.
    pub(crate) fn retire(&self) {
        self.standing.send_if_modified(|standing| {
            standing.retiring = true;
            false
        });
    }

    /// Gives up the lead for good in `term`, and asks `successor` to take it. While the lead is
    /// held, this does nothing.
    pub(crate) async fn hand_over(&self, term: u64, successor: MemberId) {
        let Ok(raft) = self.raft() else { return };
        let yields = self.standing.send_if_modified(|standing| {
            if standing.holds == 0 {
                standing.yielded = Some(term);
            }
            standing.holds == 0
        });
        if yields {
            _ = raft.trigger().transfer_leader(successor).await;
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.standing.send_if_modified(|standing| {
            standing.holds -= 1;
            false
        });
    }
}

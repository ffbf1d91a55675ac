//! No lease is granted after a confirmed ack, and once a newer one is, an older token changes
//! nothing.
//!
//! The answer to an old nack or release shows nothing, since the SDK calls a resent one done when
//! its lease is gone. The workload gives such a nack a day's delay instead, which no drain survives.

use super::{Lives, Rule, Violations};
use crate::history::{Action, Outcome};

pub(super) fn check(lives: &Lives, found: &mut Violations) {
    for (id, life) in lives {
        for pair in life.leases.windows(2).filter(|pair| pair[0].1.token == pair[1].1.token) {
            found.add(Rule::OldToken, format!("{id:?} came twice with token {}", pair[0].1.token));
        }
        for done in life.settlements.iter().filter(|one| *one.outcome == Outcome::Done) {
            // An ack of a message that is gone succeeds, whatever its token.
            let is_wrong = match done.action {
                Action::Ack => !life.may_be_acked_before(done.end),
                Action::Extend => life.was_superseded(done),
                Action::Nack | Action::Release => false,
            };
            let (action, token) = (done.action, done.token);
            if is_wrong && life.was_superseded(done) {
                let what = format!("{action:?} of {id:?} succeeded with the old token {token}");
                found.add(Rule::OldToken, what);
            } else if is_wrong {
                let what = format!("{id:?} was acked with token {token}, and has a later lease");
                found.add(Rule::LeaseAfterAck, what);
            }
        }
    }
}

//! Admitting the records of a binding, of which none may be refused.

use foldhash::HashMap;

use super::{Candidate, Leader};
use crate::{Admission, Cause, Command, Fields, Key, Ledger, Now, Reason, Side};

const KEY_FULL: &str = "its fairness key had as many messages as max_backlog_per_key allows";

impl<B: Fields> Leader<B> {
    /// Admits records in order until the queue is full, and says how many. One that comes with a
    /// fault, or is over its key's cap, becomes a dead letter.
    ///
    /// Dead letters count toward no cap here. Otherwise one key's excess would stall all others.
    pub fn feed(
        &mut self,
        ledger: &Ledger,
        records: impl IntoIterator<Item = (Candidate<B>, Option<String>)>,
        now: Now,
    ) -> usize {
        self.observe(now);
        self.pending.confirm_messages(ledger, &mut self.waiting[Side::Main as usize]);
        let policy = self.waiting[Side::Main as usize].policy();
        let (cap, key_cap) = (policy.max_backlog, policy.max_backlog_per_key);
        let (mut taken, mut dead, mut dead_by_key) = (0, 0, HashMap::<Key, u64>::default());
        for (candidate, fault) in records {
            let (key, backlog) =
                (candidate.key.clone(), |key| self.pending.backlog(ledger, &[Side::Main], key));
            let is_over = |cap| backlog(Some(&key)) - dead_by_key.get(&key).unwrap_or(&0) >= cap;
            let fault = fault.or_else(|| key_cap.is_some_and(is_over).then(|| KEY_FULL.into()));
            if fault.is_none() && cap.is_some_and(|cap| backlog(None) - dead >= cap) {
                break;
            }
            let uncapped = Candidate { redriven: true, ..candidate };
            let Ok(Admission::Added(seq)) = self.admit(ledger, uncapped) else { break };
            taken += 1;
            if fault.is_some() {
                let cause =
                    Cause { reason: Reason::Nack, attempts: 0, at: self.time, error: fault };
                self.discharge(ledger, seq, |_| Command::Bury(seq, cause.into()));
                dead += 1;
                *dead_by_key.entry(key).or_default() += 1;
            }
        }
        self.outputs.counters[Side::Main as usize].enqueued += taken as u64;
        taken
    }
}

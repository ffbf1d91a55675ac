//! Leading on a clock that may be far ahead: nothing is deleted or forgotten by age, and a message
//! that looks expired is withheld.

use super::Leader;
use crate::{Command, Fields, Ledger, Millis, Now, Side, waiting::Waiting};

impl<B: Fields> Leader<B> {
    /// The time that its batches carry.
    pub fn time(&self) -> Millis {
        self.time
    }

    /// Says, before it [loads](Self::load), that time is only known to have come as far as
    /// `trusted`, or with `None` that its clock is right.
    pub fn doubt_time(&mut self, ledger: &Ledger, trusted: Option<Millis>) {
        self.trusted_time = trusted;
        if trusted != ledger.image().trusted_time {
            self.commands.push(Command::Doubt(trusted));
        }
    }

    /// Ends the doubt, if there is one. The withheld messages then expire.
    pub fn trust_time(&mut self, ledger: &Ledger, now: Now) {
        self.observe(now);
        if self.trusted_time.take().is_some() {
            self.commands.push(Command::Doubt(None));
            for side in Side::BOTH {
                for seq in self.waiting[side as usize].take_withheld() {
                    self.add_waiting(ledger, seq, None, Waiting::advance);
                }
            }
        }
    }
}

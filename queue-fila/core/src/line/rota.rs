//! Whose turn it is: weighted deficit round robin, with quiet keys served in between.

use super::fifo::{Fifo, Ticket};

/// A key with more than this waiting is backlogged.
pub(super) const QUIET_LIMIT: u64 = 32;

/// The keys that have something to deliver.
///
/// Backlogged keys take turns of `weight × quantum` messages. A newcomer would wait out all those
/// turns, so quiet keys get one message each in rotation, alternating with the round. They never
/// get more than half, however many arrive.
#[derive(Debug, Default)]
pub(super) struct Rota {
    quiet: Fifo,
    round: Fifo,
    quiet_went_last: bool,
    round_number: u64,
    last_in_round: Ticket,
}

/// One key's standing in the rota, from when it was last idle.
#[derive(Debug, Default)]
pub(super) struct Standing {
    backlogged: bool,
    ticket: Option<Ticket>,
    /// Deliveries in this turn, or for a quiet key in `round_number`.
    served: u64,
    round_number: u64,
}

impl Standing {
    pub(super) fn is_backlogged(&self) -> bool {
        self.backlogged
    }
}

impl Rota {
    /// The key to serve next.
    pub(super) fn front(&self) -> Option<usize> {
        let (quiet, round) = (self.quiet.front(), self.round.front());
        let next = if self.quiet_went_last { round.or(quiet) } else { quiet.or(round) };
        next.map(|(_, lane)| lane)
    }

    /// Puts a key at the back, unless it has a place.
    pub(super) fn join(&mut self, lane: usize, standing: &mut Standing) {
        if standing.ticket.is_none() {
            standing.ticket = Some(self.list(standing).push_back(lane));
        }
    }

    /// Takes a key out. What was left of its turn is not kept.
    pub(super) fn leave(&mut self, standing: &mut Standing) {
        if let Some(ticket) = standing.ticket.take() {
            self.list(standing).remove(ticket);
        }
        if standing.backlogged {
            standing.served = 0;
        }
    }

    /// Moves a key to the round, where it stays until it is next idle.
    pub(super) fn mark_backlogged(&mut self, lane: usize, standing: &mut Standing) {
        if standing.backlogged {
            return;
        }
        let had_place = standing.ticket.is_some();
        self.leave(standing);
        (standing.backlogged, standing.served) = (true, 0);
        if had_place {
            self.join(lane, standing);
        }
    }

    /// Counts one delivery of the key at the front, whose turn has `turn` of them.
    pub(super) fn charge(&mut self, lane: usize, standing: &mut Standing, turn: u64) {
        self.quiet_went_last = !standing.backlogged;
        if standing.backlogged && standing.ticket > Some(self.last_in_round) {
            self.round_number += 1;
            self.last_in_round = self.round.issued();
        } else if !standing.backlogged && standing.round_number != self.round_number {
            (standing.round_number, standing.served) = (self.round_number, 0);
        }
        standing.served += 1;
        let spent = standing.served >= turn;
        if spent || !standing.backlogged {
            self.leave(standing);
            self.join(lane, standing);
        }
        if spent {
            self.mark_backlogged(lane, standing);
        }
    }

    /// Takes back the charge for a delivery that a throttle then denied.
    pub(super) fn refund(standing: &mut Standing) {
        standing.served = standing.served.saturating_sub(1);
    }

    fn list(&mut self, standing: &Standing) -> &mut Fifo {
        if standing.backlogged { &mut self.round } else { &mut self.quiet }
    }
}

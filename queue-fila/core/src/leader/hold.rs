//! A message that is set aside for a consumer, from its pick until its lease ends.

use super::Leader;
use crate::{
    Class, Command, Fields, Key, Lease, Ledger, Micros, Seq, Side, Stamp, line::Line, table::trim,
};

#[derive(Debug)]
pub(super) struct Hold {
    pub(super) side: Side,
    pub(super) key: Key,
    /// Its ordering group.
    pub(super) group: Option<u64>,
    pub(super) lease: Lease,
    pub(super) class: Class,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It waits for throttle tokens. The log knows nothing of it.
    Drawing,
    /// Its lease is being committed. Its tokens, if it needs any, last until the given time.
    Leasing(Option<(Micros, Stamp)>),
    /// Its tokens ran out before its lease committed, and are being replaced.
    Redrawing(Stamp),
    /// The consumer has it. If the lease is abandoned, the consumer's slot frees when it ends.
    Delivered { ends: Micros, abandoned: bool },
    /// The attempt failed, and the driver owes a verdict.
    Judging,
}

impl Stage {
    pub(super) fn is_undelivered(self) -> bool {
        matches!(self, Self::Drawing | Self::Leasing(_) | Self::Redrawing(_))
    }
}

impl<B: Fields> Leader<B> {
    pub(super) fn begin_hold(&mut self, seq: Seq, hold: Hold) {
        self.lines[hold.side as usize].lease_began(seq, &hold.key);
        self.holds.insert(seq, hold);
    }

    /// Moves a hold to another stage, and keeps its timer in step.
    pub(super) fn set_stage(&mut self, seq: Seq, stage: Stage) {
        let Some(hold) = self.holds.get_mut(&seq) else { return };
        if let Stage::Delivered { ends, .. } = std::mem::replace(&mut hold.stage, stage) {
            self.lease_ends.remove(&(ends, seq));
        }
        if let Stage::Delivered { ends, .. } = stage {
            self.lease_ends.insert((ends, seq));
        }
    }

    /// Ends a hold. The consumer's slot is the caller's concern.
    pub(super) fn end_hold(&mut self, seq: Seq) -> Option<Hold> {
        let hold = self.holds.remove(&seq)?;
        trim(&mut self.holds);
        if let Stage::Delivered { ends, .. } = hold.stage {
            self.lease_ends.remove(&(ends, seq));
        }
        self.lines[hold.side as usize].lease_ended(seq, &hold.key);
        Some(hold)
    }

    /// Ends a hold at no attempt's cost, and frees its slot.
    pub(super) fn give_back(&mut self, ledger: &Ledger, seq: Seq) {
        let Some(hold) = self.end_hold(seq) else { return };
        self.free_slot(hold.lease.holder, hold.lease.token, hold.stage.is_undelivered());
        if let Stage::Leasing(Some(_)) = hold.stage {
            self.waste(hold.side, &hold.class, 1);
        }
        if hold.stage == Stage::Drawing {
            let put_back = |line: &mut Line, arrival: crate::line::Arrival, _| {
                line.put_back(arrival, hold.class)
            };
            self.line_up(ledger, seq, None, put_back);
        } else {
            self.set_moving(seq, Command::Return(seq));
        }
    }
}

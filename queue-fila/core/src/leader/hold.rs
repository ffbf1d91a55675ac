//! A message that is set aside for a consumer, from its pick until its lease ends.

use std::collections::BTreeSet;

use super::Leader;
use crate::{
    Class, Command, Fields, Key, Lease, Ledger, Message, Micros, Seq, ShareBy, Side, Stamp,
    table::trim,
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
    pub(super) meter: Option<Box<Meter>>,
    /// Its job is over, however its lease ends.
    pub(super) is_cancelled: bool,
}

/// What a hold takes from its message.
pub(super) struct Pick {
    side: Side,
    key: Key,
    group: Option<u64>,
    pub(super) class: Class,
    meter: Option<Box<Meter>>,
    is_cancelled: bool,
}

impl Pick {
    pub(super) fn of(message: &Message, class: Class, meter: Option<Box<Meter>>) -> Self {
        let (side, key, group) = (message.side(), message.key.clone(), message.group());
        Self { side, key, group, class, meter, is_cancelled: message.cancelled_at().is_some() }
    }
}

impl Hold {
    pub(super) fn new(pick: Pick, lease: Lease, stage: Stage) -> Self {
        let Pick { side, key, group, class, meter, is_cancelled } = pick;
        Self { side, key, group, lease, class, stage, meter, is_cancelled }
    }

    /// The tokens that it takes of a throttle that counts costs.
    pub(super) fn cost(&self) -> u32 {
        self.meter.as_ref().map_or(1, |meter| meter.cost)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It waits for throttle tokens. The log knows nothing of it.
    Drawing,
    /// Its lease is being committed. It has its tokens, if it needs any.
    Leasing(Option<Tokens>),
    /// Its lease is committed, and its tokens have yet to come free.
    Early(Tokens),
    /// Its tokens ran out before its release, and are being replaced. They are named until the draw
    /// that gives them back is sent.
    Redrawing(Option<Stamp>),
    /// The consumer has it. If the lease is abandoned, the consumer's slot frees when it ends.
    Delivered { ends: Micros, abandoned: bool },
    /// The attempt failed, and the driver owes a verdict.
    Judging,
}

/// One message's tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tokens {
    /// The earliest that the grantor can have decided on them.
    pub(super) asked_at: Micros,
    /// They may be spent from the first time until the second.
    pub(super) valid: (Micros, Micros),
    pub(super) stamp: Stamp,
}

impl Stage {
    pub(super) fn is_undelivered(self) -> bool {
        !matches!(self, Self::Delivered { .. } | Self::Judging)
    }
}

impl<B: Fields> Leader<B> {
    pub(super) fn begin_hold(&mut self, seq: Seq, hold: Hold) {
        self.waiting[hold.side as usize].lease_began(seq, &hold.key);
        self.holds.insert(seq, hold);
    }

    /// Moves a hold to another stage, and keeps its timer in step.
    pub(super) fn set_stage(&mut self, seq: Seq, stage: Stage) {
        let Some(hold) = self.holds.get_mut(&seq) else { return };
        let old = std::mem::replace(&mut hold.stage, stage);
        self.timer_of(old).map(|(timers, at)| timers.remove(&(at, seq)));
        self.timer_of(stage).map(|(timers, at)| timers.insert((at, seq)));
    }

    /// Ends a hold, and gives back any tokens that it has not spent. The consumer's slot is the
    /// caller's concern.
    pub(super) fn end_hold(&mut self, seq: Seq) -> Option<Hold> {
        let hold = self.holds.remove(&seq)?;
        trim(&mut self.holds);
        self.timer_of(hold.stage).map(|(timers, at)| timers.remove(&(at, seq)));
        self.forget_receive(seq, hold.lease);
        self.close_meter(seq, &hold);
        let waiting = &mut self.waiting[hold.side as usize];
        waiting.lease_ended(seq, &hold.key);
        match hold.stage {
            Stage::Delivered { .. } | Stage::Judging => waiting.finished(self.now.mono),
            _ => self.refund_hold(&hold),
        }
        Some(hold)
    }

    /// Ends holds at no attempt's cost, and frees their slots. They come in the order of their picks.
    pub(super) fn give_back(&mut self, ledger: &Ledger, seqs: impl IntoIterator<Item = Seq>) {
        let mut picked = Vec::new();
        for seq in seqs {
            let Some(hold) = self.end_hold(seq) else { continue };
            self.free_slot(hold.lease.holder, hold.lease.token, hold.stage.is_undelivered());
            match hold.stage {
                Stage::Drawing => picked.push((seq, hold.class, Meter::units_of(&hold.meter))),
                _ if hold.is_cancelled => self.end_cancelled(ledger, seq),
                _ => self.set_moving(seq, Command::Return(seq)),
            }
        }
        for (seq, class, units) in picked.into_iter().rev() {
            self.add_waiting(ledger, seq, None, |waiting, arrival, _| {
                waiting.put_back(arrival, class, units)
            });
        }
    }

    /// Gives back those of a side's holds that have not been delivered, and that `pick` picks.
    pub(super) fn give_back_undelivered(
        &mut self,
        ledger: &Ledger,
        side: Side,
        pick: impl Fn(&Hold) -> bool,
    ) {
        let is_due = |hold: &Hold| hold.side == side && hold.stage.is_undelivered() && pick(hold);
        let due = self.holds.iter().filter(|(_, hold)| is_due(hold));
        let by_pick: BTreeSet<_> = due.map(|(seq, hold)| (hold.lease.token, *seq)).collect();
        self.give_back(ledger, by_pick.into_iter().map(|(_, seq)| seq));
    }

    fn timer_of(&mut self, stage: Stage) -> Option<(&mut BTreeSet<(Micros, Seq)>, Micros)> {
        match stage {
            Stage::Early(tokens) => Some((&mut self.releases, tokens.valid.0)),
            Stage::Delivered { ends, .. } => Some((&mut self.lease_ends, ends)),
            _ => None,
        }
    }
}

/// The account of one hold.
#[derive(Debug, Clone, Copy)]
pub(super) struct Meter {
    /// What its key shared in when it was picked. With `Messages` nothing more is charged.
    pub(super) share_by: ShareBy,
    pub(super) weight: u16,
    /// What its key has been charged.
    pub(super) units: u64,
    /// Its cost, as declared or as corrected.
    pub(super) cost: u32,
    /// When it was delivered.
    pub(super) since: Option<Micros>,
    /// The grant that it was delivered under, unless another leader drew that.
    pub(super) stamp: Option<Stamp>,
}

impl Meter {
    /// What the key of a hold with or without a meter has been charged.
    pub(super) fn units_of(meter: &Option<Box<Self>>) -> u64 {
        meter.as_ref().map_or(1, |meter| meter.units)
    }

    /// When it will have used the time that it has been charged.
    pub(super) fn overrun_at(&self) -> Option<Micros> {
        self.since.filter(|_| self.share_by == ShareBy::Time).map(|since| since + self.units)
    }
}

//! What is particular to a [`LeaseKind::Receive`]: several messages of one ordering group, repeats,
//! and tokens that outlive their lease.

use super::{
    Action, Consumer, Delivery, Leader,
    dispatch::unfit,
    enqueue::after,
    hold::{Hold, Meter, Pick, Stage},
};
use crate::{
    ConsumerId, Fields, Lease, LeaseKind, Ledger, Millis, Seq, Token, message::TOKEN_COUNT_BITS,
};

/// For how long a receive can be repeated.
const REPEATS: Millis = 5 * 60_000;

impl<B: Fields> Leader<B> {
    /// Takes out the next message of the group of `first`, which has just been picked, if it can go
    /// along with that.
    pub(super) fn take_follower(&mut self, ledger: &Ledger, first: Seq) -> Option<(Seq, Pick)> {
        let Hold { side, key, group, class, .. } = self.holds.get(&first)?;
        let waiting = &mut self.waiting[*side as usize];
        let seq = waiting.next_behind((*group)?).filter(|seq| !self.moving.contains_key(seq))?;
        let message = self.pending.message(ledger, seq)?;
        let may_follow = message.key == *key
            && message.due().is_none_or(|due| due <= self.time)
            && unfit(message, waiting, || class.clone(), self.time).is_none()
            && waiting.can_deliver_more(key, class);
        may_follow.then(|| {
            let weight = self.pending.weight(ledger, key);
            let meter = self.meters.open(waiting.policy(), message, || weight);
            waiting.take_follower(seq, message, class);
            waiting.adjust(key, weight, Meter::units_of(&meter).into());
            (seq, Pick::of(message, class.clone(), meter))
        })
    }

    pub(super) fn note_receive(&mut self, seq: Seq, lease: Lease) {
        if let LeaseKind::Receive(name @ 1..) = lease.kind {
            self.receives.insert((name, seq));
        }
    }

    pub(super) fn forget_receive(&mut self, seq: Seq, lease: Lease) {
        if let LeaseKind::Receive(name @ 1..) = lease.kind {
            self.receives.remove(&(name, seq));
        }
    }

    /// Gives a new consumer the live leases of the receive that it repeats, each for its whole
    /// length again. If there are any, it gets no others.
    pub(super) fn repeat_receive(&mut self, ledger: &Ledger, id: ConsumerId, wants: Consumer) {
        let LeaseKind::Receive(name @ 1..) = wants.kind else { return };
        let earlier = self.receives.range((name, 0)..=(name, Seq::MAX)).filter_map(|&(_, seq)| {
            let hold = self.holds.get(&seq).filter(|hold| hold.side == wants.side)?;
            let is_live = !matches!(hold.stage, Stage::Judging) && !hold.is_cancelled;
            (is_live && self.time < hold.lease.given_at() + REPEATS).then_some((seq, hold.lease))
        });
        let mut earlier: Vec<(Seq, Lease)> = earlier.collect();
        earlier.sort_by_key(|(_, lease)| lease.token);
        for (seq, old) in earlier {
            let Some(message) = ledger.message(seq).cloned() else { continue };
            let lease = Lease { holder: id, length: wants.lease.unwrap_or(old.length), ..old };
            self.free_slot(old.holder, old.token, false);
            self.holds.entry(seq).and_modify(|hold| hold.lease = lease);
            self.sessions.entry(id).and_modify(|session| {
                session.slots.insert(lease.token, seq);
                session.wants.limit = Some(0);
            });
            self.settle(ledger, seq, lease.token, Action::Extend(lease.length), self.now);
            self.outputs.deliveries.push(Delivery { seq, lease, message, at: self.now.wall });
        }
    }

    /// [`Action::Hide`] under a token whose lease has ended. Says whether the message is still on
    /// the side where it had that lease.
    pub(super) fn hide_late(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        token: Token,
        span: Millis,
    ) -> bool {
        let Some(message) = ledger.message(seq).filter(|_| !self.is_deleted(ledger, seq)) else {
            return false;
        };
        let is_ending = ledger.image().leases.get(&seq).is_some_and(|it| it.token == token);
        let has_failed =
            message.first_leased_at().is_some_and(|at| at <= token >> TOKEN_COUNT_BITS);
        if !is_ending && !has_failed {
            return false;
        }
        match self.holds.get(&seq) {
            Some(&Hold { lease, stage: Stage::Delivered { .. }, .. })
                if lease.kind.is_receive() =>
            {
                self.settle(ledger, seq, lease.token, Action::Hide(span), self.now);
            }
            None if !self.moving.contains_key(&seq) && (span > 0 || message.due().is_some()) => {
                self.reschedule(seq, message, after(self.time, span));
            }
            _ => {}
        }
        true
    }
}

//! Drawing throttle tokens, and giving back those that are not spent.
//!
//! Tokens are drawn for messages that have been picked, not ahead of them. So few go unused, and the
//! order of deliveries is the scheduler's whether or not a throttle covers them.

use std::mem::take;

use super::{
    Leader,
    hold::{Hold, Stage, Tokens},
};
use crate::{
    Bucket, ByThrottle, Class, Correction, Draw, Fields, Grant, Ledger, Micros, Now, Refund, Seq,
    Side, Stamp, Token, Want, counters,
};

/// The draws of one side.
#[derive(Debug, Default)]
pub(super) struct Draws {
    /// The holds that the next one is for.
    pub(super) next: Vec<(Seq, Token)>,
    refunds: Vec<Refund>,
    pub(super) corrections: Vec<(Bucket, Correction)>,
    /// When to send those again, if nothing else is sent before.
    pub(super) retry_at: Option<Micros>,
    /// The one that the grantor has not answered. There is one at a time, so that what the answer
    /// says of a bucket's room is not already out of date.
    sent: Option<Sent>,
}

#[derive(Debug)]
struct Sent {
    draw: Draw,
    at: Micros,
    holds: Vec<(Seq, Token)>,
}

impl<B: Fields> Leader<B> {
    /// Whether a draw of this side waits for its answer.
    pub fn is_drawing(&self, side: Side) -> bool {
        self.draws[side as usize].sent.is_some()
    }

    /// Takes the grantor's answer to this side's draw.
    pub fn granted(&mut self, ledger: &Ledger, side: Side, grant: &Grant, now: Now) {
        self.observe(now);
        let Some(Sent { draw, at, holds }) = self.draws[side as usize].sent.take() else { return };
        let asked_at = at.saturating_add(grant.queued).min(now.mono);
        if let Some(wait) = grant.retry_after.filter(|_| !draw.corrections.is_empty()) {
            let draws = &mut self.draws[side as usize];
            draws.corrections.extend(draw.corrections.iter().cloned());
            draws.retry_at = Some(now.mono + wait);
        }
        if grant.lease > 0 {
            self.token_lease.answered(asked_at, now.mono);
        }
        // The next draw takes as long to get there as this one did. It is sent a little late, since
        // one that comes early is a round trip lost.
        let waits_from = at + (now.mono - at) / 8;
        let (mut holds, mut rooms, mut denied) =
            (holds.into_iter(), grant.rooms.iter(), Vec::new());
        for (index, (want, granted)) in draw.wants.iter().zip(&grant.granted).enumerate() {
            for (bucket, room) in draw.buckets(want).zip(&mut rooms) {
                self.waiting[side as usize].hear(bucket, *room, waits_from);
            }
            let wait = grant.waits.get(index).copied().unwrap_or(0);
            let valid = (now.mono.saturating_add(wait), asked_at.saturating_add(grant.lease));
            let tokens = Tokens { asked_at, valid, stamp: grant.stamp };
            for (place, (seq, token)) in (0..want.count).zip(&mut holds) {
                match (self.stage(seq, token), place < *granted) {
                    (None, false) => {}
                    (None, true) => {
                        waste(&mut self.outputs.wasted, draw.buckets(want));
                        self.refund(
                            side,
                            draw.buckets(want).cloned().collect(),
                            want.cost,
                            grant.stamp,
                        );
                    }
                    (Some(_), false) => denied.push(seq),
                    (Some(Stage::Redrawing(_)), true) => {
                        // Its lease is committed already, so this draw says nothing of commits.
                        self.set_stage(seq, Stage::Early(Tokens { asked_at: 0, ..tokens }));
                        self.leased(ledger, seq, token);
                    }
                    (Some(_), true) => {
                        self.set_stage(seq, Stage::Leasing(Some(tokens)));
                        self.commit_lease(seq);
                    }
                }
            }
        }
        self.give_back(ledger, denied);
        self.close_takes(side);
    }

    /// Sends a draw, if there is anything to ask for or give back.
    pub(super) fn draw(&mut self, side: Side) {
        let mut holds = take(&mut self.draws[side as usize].next);
        holds.retain(|(seq, token)| self.stage(*seq, *token).is_some());
        let mut wants: Vec<Want> = Vec::new();
        for (seq, _) in &holds {
            let Some(hold) = self.holds.get_mut(seq) else { continue };
            let unused =
                if let Stage::Redrawing(old) = &mut hold.stage { old.take() } else { None };
            let want = Want { class: hold.class.clone(), count: 1, cost: hold.cost(), unused };
            let is_alike = |last: &&mut Want| {
                (&last.class, last.cost, last.unused) == (&want.class, want.cost, unused)
            };
            match wants.last_mut().filter(is_alike) {
                Some(last) => last.count += 1,
                None => wants.push(want),
            }
        }
        let draws = &mut self.draws[side as usize];
        let must_correct =
            !draws.corrections.is_empty() && draws.retry_at.is_none_or(|at| at <= self.now.mono);
        if wants.is_empty() && draws.refunds.is_empty() && !must_correct {
            return;
        }
        draws.retry_at = None;
        let (refunds, corrections) = (take(&mut draws.refunds), take(&mut draws.corrections));
        let waiting = &self.waiting[side as usize];
        let (lease, ahead) = self.token_lease.plan(waiting.policy());
        let draw =
            Draw { shared: waiting.shared().clone(), wants, refunds, corrections, lease, ahead };
        self.outputs.token_lease = self.token_lease.better_bound(waiting.policy(), self.now.mono);
        self.outputs.draws.push((side, draw.clone()));
        self.draws[side as usize].sent = Some(Sent { draw, at: self.now.mono, holds });
    }

    /// Has the next draw replace a hold's tokens, which have run out.
    pub(super) fn redraw(&mut self, seq: Seq, stamp: Stamp) {
        self.set_stage(seq, Stage::Redrawing(Some(stamp)));
        let Some(hold) = self.holds.get(&seq) else { return };
        self.draws[hold.side as usize].next.push((seq, hold.lease.token));
        let shared = self.waiting[hold.side as usize].shared();
        waste(&mut self.outputs.wasted, shared.buckets().iter().chain(hold.class.buckets()));
    }

    /// Has the next draw give back the tokens of a hold that has ended, if it had any.
    pub(super) fn refund_hold(&mut self, hold: &Hold) {
        let buckets = self.waiting[hold.side as usize].shared().buckets().iter();
        let buckets = buckets.chain(hold.class.buckets());
        let stamp = match hold.stage {
            Stage::Leasing(Some(tokens)) | Stage::Early(tokens) => {
                waste(&mut self.outputs.wasted, buckets.clone());
                tokens.stamp
            }
            Stage::Redrawing(Some(stamp)) => stamp,
            _ => return,
        };
        self.refund(hold.side, buckets.cloned().collect(), hold.cost(), stamp);
    }

    fn refund(&mut self, side: Side, buckets: Class, cost: u32, stamp: Stamp) {
        let refunds = &mut self.draws[side as usize].refunds;
        let same = refunds
            .pop_if(|last| (last.stamp, last.cost, &last.buckets) == (stamp, cost, &buckets));
        let count = same.map_or(1, |same| same.count + 1);
        for bucket in buckets.buckets() {
            self.waiting[side as usize].reopen(bucket, count, self.now.mono);
        }
        refunds.push(Refund { buckets, count, cost, stamp });
    }
}

fn waste<'a>(wasted: &mut ByThrottle, buckets: impl Iterator<Item = &'a Bucket>) {
    buckets.for_each(|bucket| counters::add(wasted, &bucket.throttle, 1));
}

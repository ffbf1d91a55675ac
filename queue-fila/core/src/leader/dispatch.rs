//! From a consumer's credit to a delivery: pick, draw tokens, commit the lease, release.
//!
//! Tokens are drawn for messages that have been picked, not ahead of them. So none goes to waste,
//! and the order of deliveries is the scheduler's whether or not a throttle covers them.

use std::collections::VecDeque;

use super::{
    Leader, SLICE, Sequel,
    hold::{Hold, Stage},
};
use crate::{
    Class, Command, ConsumerId, Draw, Fields, Grant, Lease, Ledger, Message, Micros, Millis, Now,
    Seq, Side, Token, Want, message::TOKEN_COUNT_BITS, tally,
};

/// A leased message, released to its consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// Its number.
    pub seq: Seq,
    /// Its lease.
    pub lease: Lease,
    /// The message.
    pub message: Message,
    /// The system's time of the release.
    pub at: Millis,
}

/// The deliveries under way on one side.
#[derive(Debug, Default)]
pub(super) struct Desk {
    /// The consumers with credit, served one message each in rotation.
    pub(super) hungry: VecDeque<ConsumerId>,
    /// The detached consumers that have just had leases committed, and so get no more.
    served: Vec<ConsumerId>,
    /// The holds that the next draw is for.
    to_draw: Vec<(Seq, Token)>,
    /// The draw that the grantor has not answered. There is one at a time, so that what the answer
    /// says of a bucket's room is not already out of date.
    asked: Option<Asked>,
}

#[derive(Debug)]
struct Asked {
    draw: Draw,
    at: Micros,
    holds: Vec<(Seq, Token)>,
}

impl<B: Fields> Leader<B> {
    /// Whether a draw of this side waits for its answer.
    pub fn is_drawing(&self, side: Side) -> bool {
        self.desks[side as usize].asked.is_some()
    }

    /// Takes the grantor's answer to this side's draw.
    pub fn granted(&mut self, ledger: &Ledger, side: Side, grant: &Grant, now: Now) {
        self.observe(now);
        let Some(Asked { draw, at, holds }) = self.desks[side as usize].asked.take() else {
            return;
        };
        let tokens = (at.saturating_add(grant.lease), grant.stamp);
        let (mut holds, mut rooms) = (holds.into_iter(), grant.rooms.iter());
        for (want, granted) in draw.wants.iter().zip(&grant.granted) {
            for (bucket, room) in draw.buckets(want).zip(&mut rooms) {
                self.lines[side as usize].hear(bucket, *room, now.mono);
            }
            for (place, (seq, token)) in (0..want.count).zip(&mut holds) {
                let Some(stage) = self.stage(seq, token) else {
                    self.waste(side, &want.class, usize::from(place < *granted));
                    continue;
                };
                if place >= *granted {
                    self.give_back(ledger, seq);
                    continue;
                }
                self.set_stage(seq, Stage::Leasing(Some(tokens)));
                match stage {
                    Stage::Redrawing(_) => self.leased(ledger, seq, token),
                    _ => self.commit_lease(seq),
                }
            }
        }
        self.close_takes(side);
    }

    pub(super) fn dispatch(&mut self, ledger: &Ledger, side: Side) {
        if !self.is_drawing(side) {
            self.unfinished |= (0..4 * SLICE).all(|picked| {
                // Not before the first few, since most steps pick no more than those.
                if picked % Ledger::WARMED == 4 {
                    ledger.warm(self.lines[side as usize].upcoming().take(Ledger::WARMED));
                }
                self.pick(ledger, side)
            });
            self.close_takes(side);
            self.draw(side);
        }
    }

    fn close_takes(&mut self, side: Side) {
        let desk = &mut self.desks[side as usize];
        let mut any_hungry = false;
        for id in desk.served.drain(..) {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            session.wants.limit = Some(0);
            any_hungry |= std::mem::take(&mut session.queued);
        }
        if any_hungry {
            desk.hungry.retain(|id| self.sessions.get(id).is_some_and(|session| session.queued));
        }
    }

    /// Releases a message whose lease has committed, if its tokens still hold.
    pub(super) fn leased(&mut self, ledger: &Ledger, seq: Seq, token: Token) {
        let Some(hold) = self.holds.get_mut(&seq).filter(|hold| hold.lease.token == token) else {
            return;
        };
        let (Stage::Leasing(tokens), Some(message)) = (hold.stage, ledger.message(seq)) else {
            return;
        };
        if let Some((_, stamp)) = tokens.filter(|(until, _)| *until <= self.now.mono) {
            hold.stage = Stage::Redrawing(stamp);
            self.desks[hold.side as usize].to_draw.push((seq, token));
            let (side, class) = (hold.side, hold.class.clone());
            return self.waste(side, &class, 1);
        }
        let (lease, ends) = (hold.lease, self.now.mono + hold.lease.length * 1000);
        self.set_stage(seq, Stage::Delivered { ends, abandoned: false });
        self.outputs.deliveries.push(Delivery {
            seq,
            lease,
            message: message.clone(),
            at: self.now.wall,
        });
    }

    /// Counts the tokens of `count` messages as never spent.
    pub(super) fn waste(&mut self, side: Side, class: &Class, count: usize) {
        for bucket in self.lines[side as usize].shared().buckets().iter().chain(class.buckets()) {
            tally::add(&mut self.outputs.wasted, &bucket.throttle, count);
        }
    }

    /// Sets the next message aside for the next consumer, if there are both.
    fn pick(&mut self, ledger: &Ledger, side: Side) -> bool {
        let (line, desk) = (&mut self.lines[side as usize], &mut self.desks[side as usize]);
        let Some(&holder) = desk.hungry.front() else { return false };
        let Some(seq) = line.peek() else { return false };
        let (Some(message), Some(session)) =
            (self.pending.message(ledger, seq), self.sessions.get_mut(&holder))
        else {
            unreachable!("waiting messages exist, and hungry consumers have sessions");
        };
        if message.expires().is_some_and(|expires| expires <= self.time) {
            self.expire(ledger, seq);
            return true;
        }

        self.last_token = (self.last_token + 1).max(self.time << TOKEN_COUNT_BITS);
        let length = session.wants.lease.unwrap_or(line.policy().visibility_timeout);
        let lease =
            Lease { token: self.last_token, holder, length, detached: session.wants.detached };
        session.slots.insert(lease.token, seq);
        session.wants.limit = session.wants.limit.map(|limit| limit - 1);
        session.queued = session.has_credit();
        desk.hungry.pop_front();
        desk.hungry.extend(session.queued.then_some(holder));

        let class = line.take(seq, message);
        let throttled = !class.buckets().is_empty() || !line.shared().buckets().is_empty();
        desk.to_draw.extend(throttled.then_some((seq, lease.token)));
        let stage = if throttled { Stage::Drawing } else { Stage::Leasing(None) };
        let (key, group) = (message.key.clone(), message.group());
        self.begin_hold(seq, Hold { side, key, group, lease, class, stage });
        if !throttled {
            self.commit_lease(seq);
        }
        true
    }

    fn draw(&mut self, side: Side) {
        let mut holds = std::mem::take(&mut self.desks[side as usize].to_draw);
        holds.retain(|(seq, token)| self.stage(*seq, *token).is_some());
        let mut wants: Vec<Want> = Vec::new();
        for hold in holds.iter().filter_map(|(seq, _)| self.holds.get(seq)) {
            let unused = if let Stage::Redrawing(stamp) = hold.stage { Some(stamp) } else { None };
            match wants.last_mut().filter(|last| last.class == hold.class && last.unused == unused)
            {
                Some(last) => last.count += 1,
                None => wants.push(Want { class: hold.class.clone(), count: 1, unused }),
            }
        }
        if !wants.is_empty() {
            let draw = Draw { shared: self.lines[side as usize].shared().clone(), wants };
            self.outputs.draws.push((side, draw.clone()));
            self.desks[side as usize].asked = Some(Asked { draw, at: self.now.mono, holds });
        }
    }

    fn commit_lease(&mut self, seq: Seq) {
        let Some(hold) = self.holds.get(&seq) else { return };
        if hold.lease.detached {
            self.desks[hold.side as usize].served.push(hold.lease.holder);
        }
        self.commands.push(Command::Lease(seq, hold.lease));
        self.sequels.push(Sequel::Leased(seq, hold.lease.token));
    }

    fn stage(&self, seq: Seq, token: Token) -> Option<Stage> {
        self.holds.get(&seq).filter(|hold| hold.lease.token == token).map(|hold| hold.stage)
    }
}

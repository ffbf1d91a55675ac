//! From a consumer's credit to a delivery: pick, draw tokens, commit the lease, release.

use std::collections::VecDeque;

use super::{
    Leader, SLICE, Sequel,
    doubt::is_past_retention,
    hold::{Hold, Stage},
};
use crate::{
    Command, ConsumerId, Fields, Lease, Ledger, Message, Micros, Millis, Now, Seq, Side, Token,
    message::TOKEN_COUNT_BITS,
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
pub(super) struct Dispatcher {
    /// The consumers with credit, served one message each in rotation.
    pub(super) hungry: VecDeque<ConsumerId>,
    /// The detached consumers that have just had leases committed, and so get no more.
    served: Vec<ConsumerId>,
}

impl<B: Fields> Leader<B> {
    /// Releases the messages whose tokens have come free, and says when the next do. Call it before
    /// each [`step`](Self::step), and also while the log has no room for one.
    pub fn release(&mut self, ledger: &Ledger, now: Now) -> Option<Micros> {
        self.observe(now);
        while self.releases.first()?.0 <= now.mono {
            let (_, seq) = self.releases.pop_first()?;
            self.leased(ledger, seq, self.holds.get(&seq)?.lease.token);
        }
        self.releases.first().map(|(at, _)| *at)
    }

    pub(super) fn dispatch(&mut self, ledger: &Ledger, side: Side) {
        if !self.is_drawing(side) {
            self.unfinished |= (0..4 * SLICE).all(|picked| {
                // Not before the first few, since most steps pick no more than those.
                if picked % Ledger::WARMED == 4 {
                    ledger.warm(self.waiting[side as usize].upcoming().take(Ledger::WARMED));
                }
                self.pick(ledger, side)
            });
            self.close_takes(side);
            self.draw(side);
        }
    }

    pub(super) fn close_takes(&mut self, side: Side) {
        let dispatcher = &mut self.dispatchers[side as usize];
        let mut any_hungry = false;
        for id in dispatcher.served.drain(..) {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            session.wants.limit = Some(0);
            any_hungry |= std::mem::take(&mut session.queued);
        }
        if any_hungry {
            dispatcher
                .hungry
                .retain(|id| self.sessions.get(id).is_some_and(|session| session.queued));
        }
    }

    /// Releases a message whose lease has committed, if its tokens are valid.
    pub(super) fn leased(&mut self, ledger: &Ledger, seq: Seq, token: Token) {
        let Some(hold) = self.holds.get(&seq).filter(|hold| hold.lease.token == token) else {
            return;
        };
        let Some(message) = ledger.message(seq) else { return };
        let tokens = match hold.stage {
            Stage::Leasing(tokens) => tokens,
            Stage::Early(tokens) => Some(tokens),
            _ => return,
        };
        if let Some(tokens) = tokens {
            self.token_lease.committed(tokens.asked_at, self.now.mono);
            if tokens.valid.1 <= self.now.mono.max(tokens.valid.0) {
                return self.redraw(seq, tokens.stamp);
            } else if self.now.mono < tokens.valid.0 {
                return self.set_stage(seq, Stage::Early(tokens));
            }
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

    /// Sets the next message aside for the next consumer, if there are both.
    fn pick(&mut self, ledger: &Ledger, side: Side) -> bool {
        let (waiting, dispatcher) =
            (&mut self.waiting[side as usize], &mut self.dispatchers[side as usize]);
        let Some(&holder) = dispatcher.hungry.front() else { return false };
        let Some(seq) = waiting.peek() else { return false };
        let (Some(message), Some(session)) =
            (self.pending.message(ledger, seq), self.sessions.get_mut(&holder))
        else {
            unreachable!("waiting messages exist, and hungry consumers have sessions");
        };
        let is_expired = message.expires().is_some_and(|expires| expires <= self.time);
        if is_expired || is_past_retention(message, waiting, self.time) {
            match self.trusted_time {
                Some(_) => waiting.withhold(seq),
                None if is_expired => self.expire(ledger, seq),
                None => self.discharge(ledger, seq, |_| Command::Remove(seq)),
            }
            return true;
        }

        self.last_token = (self.last_token + 1).max(self.time << TOKEN_COUNT_BITS);
        let length = session.wants.lease.unwrap_or(waiting.policy().visibility_timeout);
        let lease =
            Lease { token: self.last_token, holder, length, detached: session.wants.detached };
        session.slots.insert(lease.token, seq);
        session.wants.limit = session.wants.limit.map(|limit| limit - 1);
        session.queued = session.has_credit();
        dispatcher.hungry.pop_front();
        dispatcher.hungry.extend(session.queued.then_some(holder));

        let class = waiting.take(seq, message, self.now.mono);
        let throttled = !class.buckets().is_empty() || !waiting.shared().buckets().is_empty();
        self.draws[side as usize].next.extend(throttled.then_some((seq, lease.token)));
        let stage = if throttled { Stage::Drawing } else { Stage::Leasing(None) };
        let (key, group) = (message.key.clone(), message.group());
        self.begin_hold(seq, Hold { side, key, group, lease, class, stage });
        if !throttled {
            self.commit_lease(seq);
        }
        true
    }

    pub(super) fn commit_lease(&mut self, seq: Seq) {
        let Some(hold) = self.holds.get(&seq) else { return };
        if hold.lease.detached {
            self.dispatchers[hold.side as usize].served.push(hold.lease.holder);
        }
        self.commands.push(Command::Lease(seq, hold.lease));
        self.sequels.push(Sequel::Leased(seq, hold.lease.token));
    }

    pub(super) fn stage(&self, seq: Seq, token: Token) -> Option<Stage> {
        self.holds.get(&seq).filter(|hold| hold.lease.token == token).map(|hold| hold.stage)
    }
}

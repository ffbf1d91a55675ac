//! From a consumer's credit to a delivery: pick, draw tokens, commit the lease, release.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Consumer, Leader, SLICE, Sequel,
    hold::{Hold, Meter, Pick, Stage},
};
use crate::{
    Cause, Class, Command, ConsumerId, Fields, JobState, Lease, LeaseKind, Ledger, Message, Micros,
    Millis, Now, Reason, Seq, Side, Token, message::TOKEN_COUNT_BITS, waiting::Waiting,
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
        if hold.meter.is_some() {
            self.start_meter(seq, tokens.map(|tokens| tokens.stamp));
        }
        self.set_stage(seq, Stage::Delivered { ends, abandoned: false });
        self.note_receive(seq, lease);
        self.outputs.deliveries.push(Delivery {
            seq,
            lease,
            message: message.clone(),
            at: self.now.wall,
        });
    }

    /// Sets the next message aside for the next consumer, if there are both.
    fn pick(&mut self, ledger: &Ledger, side: Side) -> bool {
        let Some(&holder) = self.dispatchers[side as usize].hungry.front() else { return false };
        let Some(seq) = self.waiting[side as usize].peek() else { return false };
        let message = self.pending.message(ledger, seq).expect("waiting messages exist");
        let waiting = &mut self.waiting[side as usize];
        match unfit(message, waiting, || waiting.class_of(seq), self.time) {
            None => {}
            // Its age counts from the time of its batch, which may be later than its admission.
            Some(Unfit::PastRetention) if seq > self.pending.confirmed() => {}
            Some(Unfit::Expired | Unfit::PastRetention) if self.trusted_time.is_some() => {
                waiting.withhold(seq, message, None);
                return true;
            }
            Some(Unfit::TooCostlyFor(throttle)) => {
                waiting.withhold(seq, message, Some(throttle));
                return true;
            }
            Some(why) => {
                self.retire(ledger, seq, why);
                return true;
            }
        }
        let weight = || self.pending.weight(ledger, &message.key);
        let meter = self.meters.open(waiting.policy(), message, weight);
        let class = waiting.take(seq, message, Meter::units_of(&meter), self.now.mono);
        let (kind, mut has_credit) = self.set_aside(holder, seq, Pick::of(message, class, meter));
        while has_credit
            && kind.is_receive()
            && let Some((next, pick)) = self.take_follower(ledger, seq)
        {
            (_, has_credit) = self.set_aside(holder, next, pick);
        }
        let hungry = &mut self.dispatchers[side as usize].hungry;
        hungry.pop_front();
        hungry.extend(has_credit.then_some(holder));
        true
    }

    /// Begins a hold, and says of what kind, and whether its consumer can take more.
    fn set_aside(&mut self, holder: ConsumerId, seq: Seq, pick: Pick) -> (LeaseKind, bool) {
        let session = self.sessions.get_mut(&holder).expect("hungry consumers have sessions");
        let Consumer { side, kind, lease: length, .. } = session.wants;
        let waiting = &self.waiting[side as usize];
        self.last_token = (self.last_token + 1).max(self.time << TOKEN_COUNT_BITS);
        let length = length.unwrap_or(waiting.policy().visibility_timeout);
        let lease = Lease { token: self.last_token, holder, length, kind };
        session.slots.insert(lease.token, seq);
        session.wants.limit = session.wants.limit.map(|limit| limit - 1);
        session.queued = session.has_credit();
        let has_credit = session.queued;

        let throttled = !pick.class.buckets().is_empty() || !waiting.shared().buckets().is_empty();
        self.draws[side as usize].next.extend(throttled.then_some((seq, lease.token)));
        let stage = if throttled { Stage::Drawing } else { Stage::Leasing(None) };
        self.begin_hold(seq, Hold::new(pick, lease, stage));
        if !throttled {
            self.commit_lease(seq);
        }
        (kind, has_credit)
    }

    /// Takes a waiting message off its side, instead of delivering it.
    fn retire(&mut self, ledger: &Ledger, seq: Seq, why: Unfit) {
        let (at, refusal) = match why {
            Unfit::Expired => return self.expire(ledger, seq),
            Unfit::PastRetention => return self.end(ledger, seq, JobState::Expired),
            Unfit::TooCostly(why) => (self.time, Some(why)),
            Unfit::Spent | Unfit::TooCostlyFor(_) => (self.time, None),
        };
        self.discharge(ledger, seq, |message| {
            let error = refusal.or_else(|| message.last_error().map(str::to_owned));
            let reason = if error.is_some() { Reason::Nack } else { Reason::LeaseExpired };
            Command::Bury(seq, Box::new(Cause { reason, attempts: message.attempts, at, error }))
        });
    }

    pub(super) fn commit_lease(&mut self, seq: Seq) {
        let Some(hold) = self.holds.get(&seq) else { return };
        if hold.lease.kind.is_detached() {
            self.dispatchers[hold.side as usize].served.push(hold.lease.holder);
        }
        self.commands.push(Command::Lease(seq, hold.lease));
        self.sequels.push(Sequel::Leased(seq, hold.lease.token));
    }

    pub(super) fn stage(&self, seq: Seq, token: Token) -> Option<Stage> {
        self.holds.get(&seq).filter(|hold| hold.lease.token == token).map(|hold| hold.stage)
    }
}

/// Why a message whose turn has come is not delivered.
#[derive(Debug)]
pub(super) enum Unfit {
    Expired,
    PastRetention,
    /// It has had all its attempts.
    Spent,
    /// It can never fit an operator's throttle, as this text says.
    TooCostly(String),
    /// It cannot fit this throttle while consumers declare it.
    TooCostlyFor(Arc<str>),
}

pub(super) fn unfit(
    message: &Message,
    waiting: &Waiting,
    class: impl FnOnce() -> Class,
    time: Millis,
) -> Option<Unfit> {
    let (policy, is_main) = (waiting.policy(), message.side() == Side::Main);
    if message.expires().is_some_and(|expires| expires <= time) {
        return Some(Unfit::Expired);
    }
    if policy.retention.is_some_and(|retention| message.enqueued_at + retention <= time) {
        return Some(Unfit::PastRetention);
    }
    // A hook may grant more attempts than the policy does.
    if is_main && policy.retry.is_spent(message.attempts) && !policy.ask_on_failure {
        return Some(Unfit::Spent);
    }
    let (cost, class) = (Some(message.cost()).filter(|cost| *cost > 1)?, class());
    let refusal = policy.exceeded_by(cost, &class).find_map(|rule| rule.refusal(cost));
    let declared = policy.exceeded_by(cost, &class).next().map(|rule| rule.name.clone());
    refusal.filter(|_| is_main).map(Unfit::TooCostly).or(declared.map(Unfit::TooCostlyFor))
}

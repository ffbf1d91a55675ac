//! How a lease ends, and what follows a failed attempt.

use super::{Fate, Leader, enqueue::after, hold::Stage};
use crate::{
    Cause, Command, Fields, JobState, Ledger, Millis, Note, Now, Policy, Reason, Seq, Side, Token,
    waiting::Waiting,
};

/// What a consumer can do with a lease. `B` is a result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action<B> {
    /// Delete the message.
    Ack,
    /// The same, and say more of how it went.
    Complete {
        /// What it gave.
        result: Option<Box<B>>,
        /// What it really cost.
        cost: Option<u32>,
    },
    /// The attempt failed.
    Nack {
        /// The wait before the next, if not the policy's.
        delay: Option<Millis>,
        /// What went wrong.
        error: Option<String>,
    },
    /// Make the lease end this long from now.
    Extend(Millis),
    /// The same, and note that this many millionths are done.
    Progress(Millis, u32),
    /// Return the message at no attempt's cost, and for this long hold its bucket of the named
    /// throttle, or else its key.
    BackOff(Millis, Option<String>),
    /// Return the message at no attempt's cost.
    Release,
    /// The same for a delivery that was never sent, and so does not count against a limit.
    Unsent,
    /// Let the lease run out, and free the consumer's slot when it has.
    Abandon,
    /// Delete the message, even if the lease has ended, unless another has been delivered.
    Discard,
    /// Keep the message from consumers for this long from now, also if the token is that of an
    /// earlier receive. It does not touch a lease of another kind.
    Hide(Millis),
    /// The attempt failed, and no other could succeed: make it a dead letter at once.
    Reject(Option<String>),
    /// The same for a delivery that was never sent.
    Bury(String),
}

impl<B> Action<B> {
    /// Whether its consumer is still at work on the message.
    fn renews(&self) -> bool {
        matches!(self, Self::Extend(_) | Self::Progress(..))
    }
}

/// A failed attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedAttempt {
    /// The message.
    pub seq: Seq,
    /// The lease that it failed under.
    pub token: Token,
    /// How many attempts have failed, this one included.
    pub attempts: u32,
    /// How it failed.
    pub reason: Reason,
    /// The nack's text.
    pub error: Option<String>,
    /// The wait that the nack asked for.
    pub delay: Option<Millis>,
}

/// What follows a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Another attempt, after this wait or else the usual one.
    Retry(Option<Millis>),
    /// The dead-letter queue.
    Bury,
}

impl<B: Fields> Leader<B> {
    /// Acts on a lease, and says whether that succeeded. It does not if the job is cancelled, or if
    /// the lease is lost, except for an ack of a message that no longer exists.
    pub fn settle(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        token: Token,
        action: Action<B>,
        now: Now,
    ) -> bool {
        self.observe(now);
        let Some(hold) = self.delivered(seq, token) else {
            self.settle_lapsed(token, &action);
            return match action {
                _ if self.is_cancelled(ledger, seq) => false,
                Action::Ack | Action::Complete { .. } => self.is_deleted(ledger, seq),
                Action::Discard => self.is_deleted(ledger, seq) || self.discard(ledger, seq, token),
                Action::Hide(span) => self.hide_late(ledger, seq, token, span),
                _ => false,
            };
        };
        let (lease, stage, side, group) = (hold.lease, hold.stage, hold.side, hold.group);
        if hold.is_cancelled && !matches!(action, Action::Abandon) {
            // What it says of a rate limit holds for the other jobs all the same.
            match &action {
                Action::Complete { cost: Some(cost), .. } => self.correct_cost(seq, *cost),
                Action::BackOff(span, name) => self.back_off(ledger, seq, *span, name.as_deref()),
                _ => {}
            }
            if !action.renews() && !matches!(action, Action::Hide(1..)) {
                self.free_slot(lease.holder, token, matches!(action, Action::Unsent));
                self.end_cancelled(ledger, seq);
            }
            return false;
        }
        match action {
            Action::Ack | Action::Discard | Action::Complete { .. } => {
                let mut kept = None;
                if let Action::Complete { result, cost } = action {
                    cost.into_iter().for_each(|cost| self.correct_cost(seq, cost));
                    kept = result;
                }
                self.outputs.counters[side as usize].acked += 1;
                self.end_hold(seq);
                self.free_slot(lease.holder, token, false);
                // Only its ordering group still refers to a leased message, so it is not looked up.
                let command = match self.waiting[Side::Main as usize].policy().keep_results {
                    0 if kept.is_none() => Command::Remove(seq),
                    keep => Command::End(seq, JobState::Succeeded, keep, kept),
                };
                self.set_moving(seq, command);
                if let Some(next) = self.waiting[side as usize].leave_group(seq, group) {
                    self.add_waiting(ledger, next, None, Waiting::advance);
                }
            }
            Action::Progress(length, done) => {
                self.commands.push(Command::Note(seq, Note::Progress(done)));
                self.settle(ledger, seq, token, Action::Extend(length), now);
            }
            Action::BackOff(span, throttle) => {
                self.back_off(ledger, seq, span, throttle.as_deref());
                self.give_back(ledger, [seq]);
            }
            // A dead letter has nowhere further to go.
            Action::Reject(error) if side == Side::Dead => {
                self.settle(ledger, seq, token, Action::Nack { delay: None, error }, now);
            }
            Action::Reject(error) => {
                self.outputs.counters[side as usize].nacked += 1;
                self.free_slot(lease.holder, token, false);
                self.bury(ledger, seq, token, 1, error);
            }
            Action::Nack { delay, error } => {
                self.free_slot(lease.holder, token, false);
                self.fail(ledger, seq, Reason::Nack, error, delay);
            }
            Action::Hide(0) => {
                self.free_slot(lease.holder, token, false);
                self.fail(ledger, seq, Reason::Nack, None, Some(0));
            }
            Action::Extend(length) | Action::Hide(length) => {
                self.set_stage(
                    seq,
                    Stage::Delivered { ends: now.mono + length * 1000, abandoned: false },
                );
                self.holds.entry(seq).and_modify(|hold| hold.lease.length = length);
                self.commands.push(Command::Lease(seq, crate::Lease { length, ..lease }));
            }
            Action::Bury(error) => {
                self.free_slot(lease.holder, token, true);
                self.bury(ledger, seq, token, 0, Some(error));
            }
            Action::Release => self.give_back(ledger, [seq]),
            Action::Unsent => {
                self.free_slot(lease.holder, token, true);
                self.give_back(ledger, [seq]);
            }
            Action::Abandon => {
                if let Stage::Delivered { ends, .. } = stage {
                    self.set_stage(seq, Stage::Delivered { ends, abandoned: true });
                }
            }
        }
        true
    }

    /// Frees the slot of a lost lease if `action` shows that its consumer is done with it. The lease
    /// may be from an earlier queue of the same name, and listed by a consumer that resumed.
    pub fn settle_lapsed(&mut self, token: Token, action: &Action<B>) {
        if !action.renews()
            && let Some(holder) = self.lapsed.remove(&token)
        {
            self.free_slot(holder, token, matches!(action, Action::Unsent));
        }
    }

    /// Ends a failed attempt as a hook decided or, without a verdict, as the retry policy does.
    pub fn judge(
        &mut self,
        ledger: &Ledger,
        failure: FailedAttempt,
        verdict: Option<Verdict>,
        now: Now,
    ) {
        self.observe(now);
        let FailedAttempt { seq, token, attempts, reason, error, delay } = failure;
        let Some(hold) = self.holds.get(&seq).filter(|hold| hold.lease.token == token) else {
            return;
        };
        let &Policy { retry, ask_on_failure, .. } = self.waiting[hold.side as usize].policy();
        let usual = match hold.side == Side::Main && retry.is_spent(attempts) {
            // A dead letter has nowhere further to go.
            false => Verdict::Retry(None),
            // A late delete can still save it. It dies when its turn comes.
            true if hold.lease.kind.is_receive() && !ask_on_failure => Verdict::Retry(Some(0)),
            true => Verdict::Bury,
        };
        // A dead letter's cause stays as it is.
        let error = error.filter(|text| !text.is_empty() && hold.side == Side::Main);
        self.end_hold(seq);
        match verdict.unwrap_or(usual) {
            Verdict::Retry(wait) => {
                let wait = wait.or(delay).unwrap_or_else(|| retry.wait(attempts, &mut self.rng));
                self.set_moving(
                    seq,
                    Command::Retry(seq, after(self.time, wait), error.map(Into::into)),
                );
            }
            Verdict::Bury => {
                let at = self.time;
                self.discharge(ledger, seq, |message| {
                    let error = error.or_else(|| message.last_error().map(str::to_owned));
                    Command::Bury(seq, Box::new(Cause { reason, attempts, at, error }))
                });
            }
        }
    }

    /// Makes a delivered message a dead letter, with `more` failed attempts than it has had.
    fn bury(&mut self, ledger: &Ledger, seq: Seq, token: Token, more: u32, error: Option<String>) {
        let attempts = ledger.message(seq).map_or(0, |one| one.attempts).saturating_add(more);
        let failure =
            FailedAttempt { seq, token, attempts, reason: Reason::Nack, error, delay: None };
        self.judge(ledger, failure, Some(Verdict::Bury), self.now);
    }

    /// Counts a delivered lease as a failed attempt.
    pub(super) fn fail(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        reason: Reason,
        error: Option<String>,
        delay: Option<Millis>,
    ) {
        let (Some(hold), Some(message)) = (self.holds.get(&seq), ledger.message(seq)) else {
            unreachable!("a delivered message is held, and is in the ledger");
        };
        let counters = &mut self.outputs.counters[hold.side as usize];
        *(if reason == Reason::Nack { &mut counters.nacked } else { &mut counters.expired }) += 1;
        let attempts = message.attempts.saturating_add(1);
        let failure =
            FailedAttempt { seq, token: hold.lease.token, attempts, reason, error, delay };
        if self.waiting[hold.side as usize].policy().ask_on_failure {
            self.set_stage(seq, Stage::Judging);
            self.outputs.failures.push(failure);
        } else {
            self.judge(ledger, failure, None, self.now);
        }
    }

    /// Ends the wait of a message whose TTL has run out.
    pub(super) fn expire(&mut self, ledger: &Ledger, seq: Seq) {
        if self.waiting[Side::Main as usize].policy().delete_expired {
            return self.end(ledger, seq, JobState::Expired);
        }
        let at = self.time;
        self.discharge(ledger, seq, |message| {
            let (attempts, error) = (message.attempts, message.last_error().map(str::to_owned));
            Command::Bury(seq, Box::new(Cause { reason: Reason::TtlExpired, attempts, at, error }))
        });
    }

    pub(super) fn is_deleted(&self, ledger: &Ledger, seq: Seq) -> bool {
        let gone = seq <= self.pending.confirmed() && ledger.message(seq).is_none();
        gone || self.moving.get(&seq).is_some_and(|fate| *fate != Fate::Waiting)
    }
}

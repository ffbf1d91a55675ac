//! Acting on one job by its number.

use super::{Fate, Leader, enqueue::after, hold::Stage};
use crate::{Command, Fields, JobState, Ledger, Message, Millis, Note, Now, Seq, Side};

/// What can be done to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Steer {
    /// Keep its outcome for this long, unless it is to be kept already.
    Keep(Millis),
    /// End it, and keep that outcome likewise.
    Cancel(Millis),
    /// Move it back from the dead side.
    Redrive,
    /// Make it wait until this time.
    Reschedule(Millis),
}

/// Why that was not done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unsteerable {
    /// A command about it has not been applied. Ask again once it is put out as moved.
    Moving,
    /// Its message is gone.
    Gone,
    /// Its state does not allow it.
    Is(JobState),
    /// A consumer of the dead letters has it.
    Leased,
    /// It would not live until that time, for this reason.
    Outlived(String),
}

/// An outcome that is kept for less could be gone before its waiter has found a new leader.
const LEAST_KEEP: Millis = 60_000;

impl<B: Fields> Leader<B> {
    /// Acts on a job. That has taken effect once the open batch is applied.
    pub fn steer(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        steer: Steer,
        now: Now,
    ) -> Result<(), Unsteerable> {
        self.observe(now);
        if self.moving.contains_key(&seq) {
            return Err(Unsteerable::Moving);
        }
        let message = ledger.message(seq).ok_or(Unsteerable::Gone)?;
        let hold = self.holds.get(&seq).filter(|hold| hold.stage != Stage::Drawing);
        let state = match hold {
            _ if message.side() == Side::Dead => JobState::Dead,
            Some(hold) if hold.is_cancelled => JobState::Cancelled,
            Some(_) => JobState::Running,
            None => JobState::Waiting,
        };
        match (steer, state) {
            (Steer::Keep(span), _) => self.keep(seq, message, span),
            (Steer::Cancel(_), JobState::Cancelled) => {}
            (Steer::Cancel(span), JobState::Waiting | JobState::Running) => {
                self.keep(seq, message, span);
                self.cancel_job(ledger, seq);
            }
            (Steer::Redrive, JobState::Dead) if hold.is_some() => return Err(Unsteerable::Leased),
            (Steer::Redrive, JobState::Dead) => {
                self.give_back(ledger, [seq]);
                self.redrive(ledger, seq);
            }
            (Steer::Reschedule(due), JobState::Waiting) => {
                self.check_life(message, due).map_err(Unsteerable::Outlived)?;
                self.give_back(ledger, [seq]);
                self.reschedule(seq, message, Some(due).filter(|due| self.time < *due));
            }
            (_, state) => return Err(Unsteerable::Is(state)),
        }
        Ok(())
    }

    /// Whether a job has yet to end, once all that has been decided is applied.
    pub fn is_unfinished(&self, ledger: &Ledger, seq: Seq) -> bool {
        let is_open = |message: &Message| message.side() == Side::Main;
        self.pending.message(ledger, seq).is_some_and(is_open) && !self.is_deleted(ledger, seq)
    }

    /// Whether a job is known to have been cancelled.
    pub fn is_cancelled(&self, ledger: &Ledger, seq: Seq) -> bool {
        ledger.image().outcomes.get(seq).is_some_and(|it| it.state == JobState::Cancelled)
            || self.holds.get(&seq).is_some_and(|hold| hold.is_cancelled)
            || self.moving.get(&seq) == Some(&Fate::Cancelled)
    }

    /// Deletes a message that was cancelled while it ran. The consumer's slot is the caller's concern.
    pub(super) fn end_cancelled(&mut self, ledger: &Ledger, seq: Seq) {
        self.end_hold(seq);
        self.end(ledger, seq, JobState::Cancelled);
    }

    /// Moves a dead letter that no consumer has back to the main side.
    pub(super) fn redrive(&mut self, ledger: &Ledger, seq: Seq) {
        let ttl = self.waiting[Side::Main as usize].policy().ttl;
        let expires = ttl.and_then(|ttl| after(self.time, ttl));
        self.discharge(ledger, seq, |_| Command::Redrive(seq, expires));
    }

    /// Gives a waiting message another time.
    pub(super) fn reschedule(&mut self, seq: Seq, message: &Message, due: Option<Millis>) {
        self.waiting[message.side() as usize].withdraw(seq, message);
        self.set_moving(seq, Command::Reschedule(seq, due));
    }

    fn keep(&mut self, seq: Seq, message: &Message, span: Millis) {
        let kept = self.waiting[Side::Main as usize].policy().keep_results;
        if message.job().map_or(kept, |job| job.keep.max(kept)) < span.min(LEAST_KEEP) {
            self.commands.push(Command::Note(seq, Note::Keep(span)));
        }
    }

    fn cancel_job(&mut self, ledger: &Ledger, seq: Seq) {
        self.outputs.counters[Side::Main as usize].cancelled += 1;
        match self.holds.get_mut(&seq) {
            Some(hold) if matches!(hold.stage, Stage::Delivered { .. }) => {
                hold.is_cancelled = true;
                self.commands.push(Command::Note(seq, Note::Cancel));
                self.outputs.cancelled.push(hold.lease);
            }
            _ => self.evict(ledger, seq, JobState::Cancelled),
        }
    }

    fn check_life(&self, message: &Message, due: Millis) -> Result<(), String> {
        let retention = self.waiting[Side::Main as usize].policy().retention;
        let retired = retention.map(|retention| message.enqueued_at + retention);
        for (what, end) in [("its TTL", message.expires()), ("the queue's retention", retired)] {
            if end.is_some_and(|end| end <= due) {
                return Err(format!("{what} ends before then, so it would never be delivered"));
            }
        }
        Ok(())
    }
}

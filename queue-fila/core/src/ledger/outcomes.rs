//! The outcomes of messages that were deleted, within their bounds, and looking jobs up.

use std::collections::BTreeSet;

use super::{Image, Ledger, footprint};
use crate::{JobState, JobStatus, Millis, Outcome, Seq, Side};

/// The most outcomes of one queue, and the most bytes of their messages and results. Past either,
/// the earliest are forgotten before their time.
const MOST: (u64, u64) = (1_000_000, 1 << 30);
/// How many one batch forgets beyond what it adds.
const SLICE: usize = 4096;

/// The indexes into an image's `outcomes`.
#[derive(Debug, Default)]
pub(super) struct Outcomes {
    by_deletion: BTreeSet<(Millis, Seq)>,
    by_expiry: BTreeSet<(Millis, Seq)>,
    pub(super) body_bytes: u64,
    pub(super) footprint: u64,
}

impl Outcomes {
    pub(super) fn of(image: &Image) -> Self {
        let mut outcomes = Self::default();
        image.outcomes.iter().for_each(|(seq, outcome)| outcomes.index(seq, outcome));
        outcomes
    }

    pub(super) fn insert(&mut self, image: &mut Image, seq: Seq, outcome: Outcome) {
        self.remove(image, seq);
        self.index(seq, &outcome);
        image.outcomes.insert(seq, outcome);
        while (image.outcomes.len() > MOST.0 || self.body_bytes > MOST.1)
            && let Some(&(_, earliest)) = self.by_deletion.first()
        {
            self.remove(image, earliest);
        }
    }

    pub(super) fn remove(&mut self, image: &mut Image, seq: Seq) {
        let Some(outcome) = image.outcomes.remove(seq) else { return };
        self.by_deletion.remove(&(outcome.deleted_at, seq));
        self.by_expiry.remove(&(outcome.until, seq));
        self.body_bytes -= body_bytes(&outcome);
        self.footprint -= footprint::of_message(&outcome.message);
    }

    /// Forgets a slice of those that are past their time, ahead of a batch of `commands`.
    pub(super) fn forget_old(&mut self, image: &mut Image, commands: usize) {
        let time = image.trusted_time.unwrap_or(image.time);
        for _ in 0..SLICE + commands {
            let Some(&(_, seq)) = self.by_expiry.first().filter(|(at, _)| *at <= time) else {
                break;
            };
            self.remove(image, seq);
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Millis> {
        self.by_expiry.first().map(|(at, _)| *at)
    }

    fn index(&mut self, seq: Seq, outcome: &Outcome) {
        self.by_deletion.insert((outcome.deleted_at, seq));
        self.by_expiry.insert((outcome.until, seq));
        self.body_bytes += body_bytes(outcome);
        self.footprint += footprint::of_message(&outcome.message);
    }
}

fn body_bytes(outcome: &Outcome) -> u64 {
    outcome.result.iter().chain([&outcome.message.body]).map(|body| u64::from(body.len)).sum()
}

impl Ledger {
    /// A job as it stands at `time`, unless it is unknown or its outcome is not kept.
    pub fn job(&self, seq: Seq, time: Millis) -> Option<JobStatus> {
        let Some(message) = self.message(seq) else {
            let time = self.image.trusted_time.unwrap_or(time);
            let outcome = self.image.outcomes.get(seq).filter(|outcome| time < outcome.until);
            return outcome.map(JobStatus::of_outcome);
        };
        let leased_at = self.image.leases.get(&seq).map(|lease| lease.given_at());
        Some(JobStatus::of_message(message, leased_at, time))
    }

    /// The `most` lowest numbers from `first` on of the jobs that may be in `state`.
    pub fn job_numbers(&self, state: Option<JobState>, first: Seq, most: usize) -> Vec<Seq> {
        use JobState::{Cancelled, Dead, Delayed, Running, Waiting};
        let may_be = |states: &[JobState]| state.is_none_or(|state| states.contains(&state));
        let mut seqs = Vec::new();
        for (side, states) in [(Side::Main, &[Delayed, Waiting][..]), (Side::Dead, &[Dead])] {
            let messages = self.messages(side).from(first).map(|(seq, _)| seq);
            seqs.extend(messages.take(if may_be(states) { most } else { 0 }));
        }
        if matches!(state, Some(Running | Cancelled)) {
            seqs.extend(self.image.leases.keys().filter(|seq| **seq >= first));
        }
        if state.is_none_or(JobState::has_ended) {
            seqs.extend(self.image.outcomes.from(first).take(most).map(|(seq, _)| seq));
        }
        seqs.sort();
        seqs.dedup();
        seqs.truncate(most);
        seqs
    }
}

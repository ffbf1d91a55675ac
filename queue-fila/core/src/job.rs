//! A message seen as a job: what can be asked of it, and what became of it.

use crate::{Body, Message, Millis};

/// A change to a message's [`JobFields`](crate::JobFields).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Note {
    /// Its outcome is to be kept for at least this long.
    Keep(Millis),
    /// This many millionths are done.
    Progress(u32),
    /// It is cancelled.
    Cancel,
}

/// Where a job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// Its delay or backoff is not over.
    Delayed,
    /// It is due.
    Waiting,
    /// It is leased.
    Running,
    /// It was acked.
    Succeeded,
    /// It became a dead letter.
    Dead,
    /// It was cancelled.
    Cancelled,
    /// A later message took its place.
    Replaced,
    /// It was deleted for its TTL or its queue's retention.
    Expired,
    /// It was purged.
    Purged,
}

impl JobState {
    /// Whether only a redrive can change it.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Delayed | Self::Waiting | Self::Running)
    }
}

/// What is kept of a message that was deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub state: JobState,
    /// The message as it then was, whose contents are kept too.
    pub message: Message,
    /// When the lease was given that it then had.
    pub leased_at: Option<Millis>,
    /// When it was deleted.
    pub deleted_at: Millis,
    /// When it is forgotten.
    pub until: Millis,
    /// Where its result is.
    pub result: Option<Body>,
}

/// A job, whether its message is there or only its outcome.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobStatus {
    /// Where it stands.
    pub state: JobState,
    /// Its message.
    pub message: Message,
    /// How many attempts have begun.
    pub attempt: u32,
    /// When the attempt began that is running, or that it ended in.
    pub started_at: Option<Millis>,
    /// When it ended.
    pub ended_at: Option<Millis>,
    /// When its outcome is forgotten.
    pub kept_until: Option<Millis>,
    /// Where its result is.
    pub result: Option<Body>,
}

impl JobStatus {
    pub(crate) fn of_message(message: &Message, leased_at: Option<Millis>, time: Millis) -> Self {
        let (cause, cancelled_at) = (message.cause(), message.cancelled_at());
        let started_at = leased_at.filter(|_| cause.is_none());
        let state = match message.due() {
            _ if cause.is_some() => JobState::Dead,
            _ if cancelled_at.is_some() => JobState::Cancelled,
            _ if started_at.is_some() => JobState::Running,
            Some(due) if time < due => JobState::Delayed,
            _ => JobState::Waiting,
        };
        let begun = message.attempts.saturating_add(started_at.is_some().into());
        Self {
            state,
            message: message.clone(),
            attempt: cause.map_or(begun, |cause| cause.attempts),
            started_at,
            ended_at: cause.map(|cause| cause.at).or(cancelled_at),
            kept_until: None,
            result: None,
        }
    }

    pub(crate) fn of_outcome(outcome: &Outcome) -> Self {
        let last = Self::of_message(&outcome.message, outcome.leased_at, outcome.deleted_at);
        Self {
            state: outcome.state,
            ended_at: last.ended_at.or(Some(outcome.deleted_at)),
            kept_until: Some(outcome.until),
            result: outcome.result,
            ..last
        }
    }
}

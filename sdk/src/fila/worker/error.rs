//! The error by which a handler chooses what becomes of its job.

use std::fmt::Display;
use std::time::Duration;

use felix_fila_wire::fila::{Action, limits};

use crate::fila::consume::error_text;
use crate::fila::time::millis;

/// Why a handler failed, and what is to become of its job.
///
/// | To | Return | Costs an attempt |
/// |---|---|---|
/// | retry after the queue's backoff | [`retry`](Self::retry), or any other error through `?` | Yes |
/// | retry after a time of your choice | [`retry_after`](Self::retry_after) | Yes |
/// | make the job's whole tenant wait | [`hold_key`](Self::hold_key) | No |
/// | make all who share a rate limit wait | [`hold_throttle`](Self::hold_throttle) | No |
/// | give up now | [`dead_letter`](Self::dead_letter) | Yes |
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn post(_: &[u8]) -> std::io::Result<u16> { Ok(200) }
/// use felix_fila::{Job, JobError};
///
/// async fn deliver(job: Job) -> Result<(), JobError> {
///     match post(job.payload()).await? {
///         200..300 => Ok(()),
///         410 => Err(JobError::dead_letter("the endpoint is gone")),
///         429 => Err(JobError::hold_key(Duration::from_secs(30), "rate limited")),
///         status => Err(JobError::retry(format!("HTTP {status}"))),
///     }
/// }
/// ```
///
/// Whatever implements [`Display`] converts into a plain retry, `anyhow::Error` and
/// `Box<dyn Error>` among them. `JobError` itself implements neither `Display` nor `Error`, so it
/// cannot be wrapped in one of those, where the worker would not see its choice:
///
/// ```compile_fail,E0277
/// async fn deliver(_: felix_fila::Job) -> Result<(), Box<dyn std::error::Error>> {
///     Err(felix_fila::JobError::dead_letter("the endpoint is gone"))?
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "it has no effect unless the handler returns it"]
pub struct JobError {
    reason: String,
    next: Next,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Next {
    Retry { delay_ms: Option<u64> },
    Hold { hold_ms: u64, throttle: Option<String> },
    DeadLetter,
}

impl JobError {
    /// The attempt failed. The queue retries the job after its backoff, or makes it a dead letter
    /// if that was the last attempt.
    ///
    /// ```
    /// # use felix_fila::JobError;
    /// let error = JobError::retry("the database is down");
    /// assert_eq!(error, JobError::from("the database is down")); // which is what `?` does
    /// ```
    pub fn retry(reason: impl Display) -> Self {
        Self::new(Next::Retry { delay_ms: None }, reason)
    }

    /// As [`retry`](Self::retry), after `delay` instead of the queue's backoff. More than 365 days
    /// counts as that. An `on_failure` hook may overrule it.
    ///
    /// ```no_run
    /// # use {felix_fila::{Job, JobError}, std::time::Duration};
    /// # async fn handler(job: Job) -> Result<(), JobError> {
    /// let delay = Duration::from_secs(60) * job.attempt();
    /// Err(JobError::retry_after(delay, "the report is not ready"))
    /// # }
    /// ```
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::new(Next::Retry { delay_ms: Some(millis(delay).min(limits::SPAN_MS)) }, reason)
    }

    /// Returns the job at no attempt's cost, and has nothing of its fairness key delivered for
    /// `hold`. Less than 1 ms or more than an hour counts as those. No attempt failed, so the
    /// broker keeps no `reason`: it goes to the job's span and the worker's debug log.
    ///
    /// ```no_run
    /// # use {felix_fila::JobError, std::time::Duration};
    /// # fn handler(retry_after: u64) -> Result<(), JobError> {
    /// // This customer's server answered 429. Other customers' jobs go on.
    /// Err(JobError::hold_key(Duration::from_secs(retry_after), "HTTP 429"))
    /// # }
    /// ```
    pub fn hold_key(hold: Duration, reason: impl Display) -> Self {
        Self::hold(None, hold, reason)
    }

    /// As [`hold_key`](Self::hold_key), for the job's bucket of the throttle `name`, in every
    /// queue. It needs that throttle's grant. If the job has no such bucket its key is held, and
    /// a `name` that no throttle could have fails the attempt.
    ///
    /// ```no_run
    /// # use {felix_fila::JobError, std::time::Duration};
    /// # fn handler() -> Result<(), JobError> {
    /// // The provider limits our whole account, so every worker must wait.
    /// Err(JobError::hold_throttle("smtp", Duration::from_secs(30), "421 slow down"))
    /// # }
    /// ```
    pub fn hold_throttle(name: impl Into<String>, hold: Duration, reason: impl Display) -> Self {
        Self::hold(Some(name.into()), hold, reason)
    }

    /// No retry can succeed: the job becomes a dead letter at once, and `on_failure` is not asked.
    ///
    /// ```no_run
    /// # use felix_fila::{Job, JobError};
    /// # async fn handler(job: Job) -> Result<(), JobError> {
    /// let address = str::from_utf8(job.payload()).map_err(JobError::dead_letter)?;
    /// # Ok(()) }
    /// ```
    pub fn dead_letter(reason: impl Display) -> Self {
        Self::new(Next::DeadLetter, reason)
    }

    /// What went wrong, cut to the 1024 bytes that the broker keeps.
    ///
    /// ```
    /// # use felix_fila::fila::JobError;
    /// assert_eq!(JobError::dead_letter("no such user").reason(), "no such user");
    /// ```
    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn new(next: Next, reason: impl Display) -> Self {
        Self { reason: error_text(reason), next }
    }

    fn hold(throttle: Option<String>, hold: Duration, reason: impl Display) -> Self {
        match throttle.iter().try_for_each(|name| limits::check_name("throttle", name)) {
            Ok(()) => {
                let hold_ms = millis(hold).clamp(1, limits::HOLD_MS);
                Self::new(Next::Hold { hold_ms, throttle }, reason)
            }
            Err(why) => Self::retry(format_args!("nothing is held, as {why}: {reason:#}")),
        }
    }

    pub(super) fn into_action(self) -> Action {
        match self.next {
            Next::Retry { delay_ms } => Action::Nack { delay_ms, error: Some(self.reason) },
            Next::Hold { hold_ms, throttle } => {
                tracing::debug!(hold_ms, throttle, "a job asks for a hold: {}", self.reason);
                Action::BackOff { hold_ms, throttle }
            }
            Next::DeadLetter => Action::Reject(Some(self.reason)),
        }
    }
}

impl<E: Display> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_out_of_range_are_clamped() {
        let hold = |span| JobError::hold_key(span, "").into_action();
        let held = |hold_ms| Action::BackOff { hold_ms, throttle: None };
        assert_eq!(hold(Duration::ZERO), held(1));
        assert_eq!(hold(Duration::MAX), held(limits::HOLD_MS));
        assert_eq!(
            JobError::retry_after(Duration::MAX, "later").into_action(),
            Action::Nack { delay_ms: Some(limits::SPAN_MS), error: Some("later".into()) }
        );
    }

    #[test]
    fn an_impossible_throttle_fails_the_attempt_and_keeps_the_reason() {
        let action = JobError::hold_throttle("a b", Duration::ZERO, "HTTP 429").into_action();
        let Action::Nack { delay_ms: None, error: Some(text) } = action else {
            panic!("{action:?}")
        };
        assert!(text.contains("is not a throttle name") && text.ends_with("HTTP 429"), "{text}");
    }
}

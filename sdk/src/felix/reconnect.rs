//! How long a client tries to get a connection back, and how it pauses meanwhile.

use std::time::Duration;

use felix_fila_backoff::Backoff;
use tokio::time::Instant;

/// The attempts that a call makes when the policy gives no number.
const CALL_ATTEMPTS: u32 = 10;
/// How long it goes on instead in a cluster: this long, and five sync intervals. That outlasts the
/// replacement of a broker of any release.
const CALL_PATIENCE: Duration = Duration::from_secs(10);

/// How long a [`ClusterClient`](super::ClusterClient) tries to get a connection back.
///
/// Between attempts it waits a random time up to the backoff, which doubles each time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct ReconnectPolicy {
    attempts: Option<u32>,
    backoff: Backoff,
    deadline: Option<Duration>,
}

impl Default for ReconnectPolicy {
    fn default() -> Self {
        let backoff =
            Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(2) };
        Self { attempts: None, backoff, deadline: None }
    }
}

impl ReconnectPolicy {
    /// Gives up after this many attempts in a row. By default a call makes 10, or in a cluster
    /// outlasts the loss of a broker, and a live subscription never gives up.
    ///
    /// ```
    /// # use felix_fila::felix::ReconnectPolicy;
    /// let impatient = ReconnectPolicy::default().attempts(3); // subscriptions give up too
    /// ```
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// The first backoff. The default is 200 ms.
    ///
    /// ```
    /// # use {felix_fila::felix::ReconnectPolicy, std::time::Duration};
    /// // Pauses of up to 50, 100, 200 ms and so on.
    /// let eager = ReconnectPolicy::default().backoff(Duration::from_millis(50));
    /// ```
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff: Backoff { first: backoff, ..self.backoff }, ..self }
    }

    /// The longest backoff. The default is 2 s.
    ///
    /// ```
    /// # use {felix_fila::felix::ReconnectPolicy, std::time::Duration};
    /// // Many devices should not all come back in the same two seconds.
    /// let gentle = ReconnectPolicy::default().max_backoff(Duration::from_secs(30));
    /// ```
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { backoff: Backoff { longest: max_backoff, ..self.backoff }, ..self }
    }

    /// Gives up after trying for this long. There is none by default.
    ///
    /// ```
    /// # use {felix_fila::felix::ReconnectPolicy, std::time::Duration};
    /// // A call outlasts a restart of up to a minute.
    /// let patient = ReconnectPolicy::default().deadline(Duration::from_secs(60));
    /// ```
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// The policy for a call, which someone is waiting on, given its cluster's sync interval.
    pub(super) fn for_call(self, interval: Option<Duration>) -> Self {
        match interval {
            _ if self.attempts.is_some() || self.deadline.is_some() => self,
            Some(interval) => self.deadline(CALL_PATIENCE + 5 * interval),
            None => self.attempts(CALL_ATTEMPTS),
        }
    }

    /// When to give up, if trying starts now.
    pub(super) fn expiry(&self) -> Option<Instant> {
        Instant::now().checked_add(self.deadline?)
    }

    /// The pause after `failures` attempts, unless that is all of them.
    pub(super) fn pause(&self, failures: u32) -> Option<Duration> {
        let allowed = self.attempts.is_none_or(|attempts| failures < attempts);
        allowed.then(|| self.backoff.jittered(failures, fastrand::f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_with_full_jitter() {
        let policy = ReconnectPolicy::default().attempts(50);
        for (failures, cap_ms) in [(1, 200), (2, 400), (4, 1600), (5, 2000), (49, 2000)] {
            let pauses = || (0..1000).map(|_| policy.pause(failures).unwrap().as_millis());
            assert!((cap_ms * 9 / 10..=cap_ms).contains(&pauses().max().unwrap()));
            assert!(pauses().min().unwrap() < cap_ms / 10);
        }
        assert_eq!(policy.pause(50), None);
    }
}

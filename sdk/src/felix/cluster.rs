//! The client that follows a cluster and reconnects, and how it does.

use std::ops::Deref;
use std::time::Duration;

use felix_fila_backoff::Backoff;
use tokio::time::Instant;

use super::pool::ConnectionPool;
use super::{Client, ClientConfig, ConnectError};

/// The attempts that a call makes when the policy gives no number.
const CALL_ATTEMPTS: u32 = 10;
/// How long it goes on instead in a cluster, which takes four sync intervals to replace a broker:
/// this long, and five of those.
const CALL_PATIENCE: Duration = Duration::from_secs(10);

/// A [`Client`] that replaces lost connections and resumes its subscriptions where they were.
///
/// If a seed is one of a cluster, it finds the other brokers, sends each call to the one that owns
/// its stream or key, subscribes to a pattern on all of them, and moves when they come and go.
///
/// A publish whose outcome is unknown is sent again only if it asked for
/// [`at_least_once`](super::Publish::at_least_once).
#[derive(Debug, Clone)]
pub struct ClusterClient(Client);

impl ClusterClient {
    /// Connects to the first of `seeds` that answers, or fails if none does now.
    ///
    /// A seed is `HOST:PORT`, or several with commas between. Names are resolved anew for each
    /// connection, and every address of a name is tried. The seeds are asked again whenever no
    /// known broker answers.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use felix_fila::felix::{ClientConfig, ClusterClient, ReconnectPolicy};
    ///
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = ReconnectPolicy::default().deadline(Duration::from_secs(30));
    /// let client =
    ///     ClusterClient::connect(["localhost:5000"], ClientConfig::from_env()?, policy).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect(
        seeds: impl IntoIterator<Item: AsRef<str>>,
        config: ClientConfig,
        policy: ReconnectPolicy,
    ) -> Result<Self, ConnectError> {
        Client::open(seeds, config, Some(policy)).await.map(Self)
    }

    /// A client whose every call fails with [`ConnectError::NotConfigured`].
    pub(crate) fn unconfigured() -> Self {
        Self(Client::over(ConnectionPool::new([""; 0], ClientConfig::default(), None)))
    }
}

impl Deref for ClusterClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

/// How long a [`ClusterClient`] tries to get a connection back.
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
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// The first backoff. The default is 200 ms.
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff: Backoff { first: backoff, ..self.backoff }, ..self }
    }

    /// The longest backoff. The default is 2 s.
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { backoff: Backoff { longest: max_backoff, ..self.backoff }, ..self }
    }

    /// Gives up after trying for this long. There is none by default.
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

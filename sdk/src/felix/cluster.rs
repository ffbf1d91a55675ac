//! The client that follows a cluster and reconnects.

use std::ops::Deref;

use super::pool::ConnectionPool;
use super::{Client, ClientConfig, ConnectError, ReconnectPolicy};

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

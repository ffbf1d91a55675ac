//! Getting connections to a broker, and getting them back.

mod connection;
mod dial;
mod exchange;
mod slot;
mod trust;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub(super) use connection::{Connection, describe};
pub(super) use exchange::{Exchange, read_reply};
use felix_fila_wire::felix::control::{Role, Welcome, check_size};
use parking_lot::Mutex;
pub(super) use slot::{Pooled, Slot};
use tokio_util::sync::CancellationToken;

use super::RefusalKind::Unauthenticated;
use super::error::Fault;
use super::{ClientConfig, ConnectError, ReconnectPolicy};

/// What all of one client's pools share: where the broker is, and what it allows.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) config: ClientConfig,
    seeds: Vec<String>,
    /// The seed that last answered. It is tried first, so that all pools meet at one broker.
    preferred: AtomicUsize,
    reconnect: Option<ReconnectPolicy>,
    welcome: Mutex<Option<Welcome>>,
    /// The tightest limit on a publish frame, which is 0 until a broker has answered.
    max_publish: AtomicUsize,
    connections: Mutex<Vec<Weak<quinn::Connection>>>,
    closed: CancellationToken,
}

impl Link {
    pub(super) fn new(
        seeds: impl IntoIterator<Item: AsRef<str>>,
        config: ClientConfig,
        reconnect: Option<ReconnectPolicy>,
    ) -> Self {
        let mut list = Vec::new();
        for given in seeds {
            let parts = given.as_ref().split(',').map(str::trim);
            list.extend(parts.filter(|seed| !seed.is_empty()).map(String::from));
        }
        Self {
            config,
            seeds: list,
            preferred: 0.into(),
            reconnect,
            welcome: Mutex::default(),
            max_publish: 0.into(),
            connections: Mutex::default(),
            closed: CancellationToken::new(),
        }
    }

    /// Whether a lost connection is replaced.
    pub(super) fn reconnects(&self) -> bool {
        self.reconnect.is_some() && !self.closed.is_cancelled()
    }

    /// Fails once the client is closed.
    pub(super) fn check_open(&self) -> Result<(), ConnectError> {
        if self.closed.is_cancelled() { Err(ConnectError::Closed) } else { Ok(()) }
    }

    /// Makes a new connection, trying each seed once.
    pub(super) async fn dial(&self, role: Role) -> Result<Connection, ConnectError> {
        let (first, count) = (self.preferred.load(Relaxed), self.seeds.len());
        let mut failure = ConnectError::NotConfigured;
        for index in (first..first + count).map(|index| index % count) {
            let dialled = dial::dial(&self.seeds[index], role, &self.config);
            match self.closed.run_until_cancelled(dialled).await.ok_or(ConnectError::Closed)? {
                Ok(connection) => {
                    self.preferred.store(index, Relaxed);
                    self.adopt(&connection);
                    return self.check_open().map(|()| connection);
                }
                // A broker that answered has more to tell than one that did not.
                Err(ConnectError::Unreachable { .. }) if !is_silence(&failure) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn adopt(&self, connection: &Connection) {
        *self.welcome.lock() = Some(connection.welcome);
        let tightest = self.publish_limits(&connection.welcome).map(|(_, limit)| limit).min();
        self.max_publish.store(tightest.unwrap_or(0), Relaxed);
        let mut connections = self.connections.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&connection.quic));
    }

    fn publish_limits(&self, welcome: &Welcome) -> impl Iterator<Item = (&'static str, usize)> {
        let own = [
            ("the client's max_frame_bytes", self.config.max_frame_bytes),
            ("the client's publish_inflight_bytes", self.config.publish_inflight_bytes),
        ];
        own.into_iter().chain(welcome.publish_limits())
    }

    /// The longest publish frame that fits every limit.
    #[inline]
    pub(super) fn max_publish(&self) -> usize {
        self.max_publish.load(Relaxed)
    }

    /// Refuses a publish frame that can never fit, naming the setting.
    #[inline]
    pub(super) fn check_publish(&self, len: usize) -> Result<(), Fault> {
        if len <= self.max_publish() {
            return Ok(());
        }
        let welcome = self.welcome.lock().ok_or(ConnectError::NotConfigured)?;
        Ok(check_size("it", len, self.publish_limits(&welcome))?)
    }

    /// Repeats `attempt` for as long as the policy lets a caller wait.
    pub(super) async fn for_call<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T, ConnectError>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        self.retry(self.reconnect.map(ReconnectPolicy::for_call), attempt).await
    }

    /// Makes a request that changes nothing, and makes it once more if its connection is lost.
    pub(super) async fn read<T, F>(&self, request: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        match request().await {
            Err(Fault::Lost(_)) if self.reconnects() => Box::pin(request()).await,
            outcome => outcome,
        }
    }

    /// Repeats `attempt` for as long as the policy lets a live subscription wait.
    pub(super) async fn for_subscription<T, F>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, ConnectError>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        self.retry(self.reconnect, attempt).await
    }

    async fn retry<T, F>(
        &self,
        policy: Option<ReconnectPolicy>,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, ConnectError>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        let Some(policy) = policy else { return attempt().await };
        let mut last = None;
        let attempts = async {
            let mut failures = 0u32;
            loop {
                let error = match attempt().await {
                    Ok(value) => return Ok(value),
                    // Asking again would only fill the broker's audit log.
                    Err(ConnectError::Refused(why)) if why.kind() == Unauthenticated => {
                        return Err(ConnectError::Refused(why));
                    }
                    Err(error) => error,
                };
                failures = failures.saturating_add(1);
                let Some(pause) = policy.pause(failures) else { return Err(error) };
                last = Some(error);
                let pause = self.closed.run_until_cancelled(tokio::time::sleep(pause));
                Box::pin(pause).await.ok_or(ConnectError::Closed)?;
            }
        };
        let Some(expiry) = policy.expiry() else { return attempts.await };
        let outcome = tokio::time::timeout_at(expiry, attempts).await;
        outcome.unwrap_or_else(|_| {
            let reason = "there was no answer before the reconnect deadline".into();
            Err(last.unwrap_or(ConnectError::Unreachable { addr: self.seeds.join(","), reason }))
        })
    }

    /// Closes every connection, and makes no more.
    pub(super) async fn close(&self) {
        self.closed.cancel();
        let open: Vec<_> = self.connections.lock().iter().filter_map(Weak::upgrade).collect();
        futures_util::future::join_all(open.iter().map(|quic| connection::close(quic))).await;
    }
}

fn is_silence(error: &ConnectError) -> bool {
    matches!(error, ConnectError::NotConfigured | ConnectError::Unreachable { .. })
}

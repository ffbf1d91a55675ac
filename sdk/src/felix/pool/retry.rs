//! Trying again: for a connection, after a lost one, and after a redirect.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::{ConnectionPool, Map};
use crate::felix::RefusalKind::Unauthenticated;
use crate::felix::error::CallError;
use crate::felix::{ConnectError, ReconnectPolicy};

/// How many redirects one call follows.
pub(in crate::felix) const MAX_REDIRECTS: u32 = 3;
/// How long a redirect waits for the view that explains it. If none comes, the broker is behind.
const CATCH_UP: Duration = Duration::from_millis(500);

/// Waits a little for news of the cluster, after a redirect.
pub(in crate::felix) async fn catch_up(maps: &mut watch::Receiver<Arc<Map>>) {
    let _ = timeout(CATCH_UP, maps.changed()).await;
}

impl ConnectionPool {
    /// Makes a request again when it is redirected.
    pub(in crate::felix) async fn following<T, F>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        self.following_after(0, request).await
    }

    /// As [`following`](Self::following), for a request that has had some `redirects`.
    pub(in crate::felix) async fn following_after<T, F>(
        &self,
        mut redirects: u32,
        request: impl Fn() -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut maps = self.maps();
        loop {
            match request().await {
                Err(why) if why.is_redirect() && self.reconnects() && redirects < MAX_REDIRECTS => {
                    redirects += 1;
                    Box::pin(catch_up(&mut maps)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Repeats `attempt` for as long as the policy lets a caller wait.
    pub(in crate::felix) async fn for_call<T, F>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, ConnectError>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        let for_call = |policy: ReconnectPolicy| {
            let map = self.map.borrow();
            policy.for_call(map.view.as_ref().map(|_| map.interval))
        };
        self.retry(self.reconnect.map(for_call), attempt).await
    }

    /// Makes a request that changes nothing, and makes it once more if its connection is lost.
    pub(in crate::felix) async fn read<T, F>(&self, request: impl Fn() -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        match request().await {
            Err(CallError::Lost(_)) if self.reconnects() => Box::pin(request()).await,
            outcome => outcome,
        }
    }

    /// Repeats `attempt` for as long as the policy lets a live subscription wait.
    pub(in crate::felix) async fn for_subscription<T, F>(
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
            let (mut failures, mut maps) = (0u32, None);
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
                // A new view may name another broker to try.
                let news = maps.get_or_insert_with(|| self.maps()).changed();
                let pause = self.closed.run_until_cancelled(timeout(pause, news));
                let _ = Box::pin(pause).await.ok_or(ConnectError::Closed)?;
            }
        };
        let Some(expiry) = policy.expiry() else { return attempts.await };
        let outcome = tokio::time::timeout_at(expiry, attempts).await;
        outcome.unwrap_or_else(|_| {
            let reason = "there was no answer before the reconnect deadline".into();
            Err(last.unwrap_or(ConnectError::Unreachable { addr: self.seeds.join(","), reason }))
        })
    }
}

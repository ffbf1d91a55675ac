//! One place in a pool.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::ConnectionPool;
use super::pooled::Pooled;
use crate::felix::ConnectError;

/// How long one failed attempt answers for everyone. Thousands of subscriptions may be waiting
/// for the same connection.
const FAILURE_HOLDS: Duration = Duration::from_millis(50);

/// A connection or a stream that opens on first use.
#[derive(Debug)]
pub(in crate::felix) struct Slot<T> {
    held: parking_lot::Mutex<Option<Arc<T>>>,
    /// Locked while opening, and holds the latest failure to.
    opening: Mutex<Option<(Instant, ConnectError)>>,
}

impl<T: Pooled> Slot<T> {
    /// What it holds, which may be lost.
    pub(in crate::felix) fn held(&self) -> Option<Arc<T>> {
        self.held.lock().clone()
    }

    pub(in crate::felix) fn pool(size: usize) -> Vec<Self> {
        (0..size).map(|_| Self { held: None.into(), opening: None.into() }).collect()
    }

    /// What it holds, after calling `open` if that is nothing or, where the pool reconnects,
    /// something lost.
    pub(in crate::felix) async fn get<F>(
        &self,
        connections: &ConnectionPool,
        open: impl FnOnce() -> F,
    ) -> Result<Arc<T>, ConnectError>
    where
        F: Future<Output = Result<T, ConnectError>>,
    {
        if let Some(held) = self.working(connections)? {
            return Ok(held);
        }
        let asked = Instant::now();
        let mut failure = self.opening.lock().await;
        if let Some(held) = self.working(connections)? {
            return Ok(held);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| asked < *at + FAILURE_HOLDS) {
            return Err(error.clone());
        }
        let opened = Box::pin(open()).await.map(Arc::new);
        match &opened {
            Ok(value) => *self.held.lock() = Some(value.clone()),
            Err(error) => *failure = Some((Instant::now(), error.clone())),
        }
        opened
    }

    /// What it holds, if that needs no opening.
    pub(in crate::felix) fn working(
        &self,
        connections: &ConnectionPool,
    ) -> Result<Option<Arc<T>>, ConnectError> {
        let Some(held) = self.held() else { return Ok(None) };
        match held.lost() {
            None => Ok(Some(held)),
            Some(_) if connections.reconnects() => Ok(None),
            Some(reason) => connections.check_open().and(Err(ConnectError::Lost(reason))),
        }
    }
}

//! Subscribing: the call, the task that keeps it attached, and its reading end.

mod received;
mod resubscribe;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::name::Pattern;
pub use received::{Event, Gap, Received};
use resubscribe::{NOWHERE, Resubscriber};
pub use subscription::Subscription;
use tokio::sync::Semaphore;

use super::error::CallError;
use super::pool::ConnectionPool;
use super::{BoxFuture, Cursor, Policy, Position, SubscribeError};

/// What a client's subscriptions share.
#[derive(Debug)]
pub(super) struct EventPool {
    pub(super) connections: Arc<ConnectionPool>,
    /// Spreads them over each broker's event connections.
    turn: AtomicUsize,
    unconfirmed: Semaphore,
}

impl EventPool {
    pub(super) fn new(connections: Arc<ConnectionPool>) -> Self {
        let unconfirmed = Semaphore::new(connections.config.event_router_max_pending);
        Self { connections, turn: 0.into(), unconfirmed }
    }
}

/// A subscription that is made when it is awaited.
#[derive(Debug)]
#[must_use = "a subscription is not made until it is awaited"]
pub struct Subscribe<'a> {
    pool: &'a Arc<EventPool>,
    pattern: &'a str,
    from: Origin,
    cursor: Option<Cursor>,
    policy: Option<Policy>,
}

impl<'a> Subscribe<'a> {
    pub(super) fn new(pool: &'a Arc<EventPool>, pattern: &'a str) -> Self {
        let policy = pool.connections.config.client_sub_queue_policy;
        Self { pool, pattern, from: Origin::Latest, cursor: None, policy }
    }

    /// Starts with the oldest event that the broker still has, instead of the next one published.
    pub fn from_earliest(self) -> Self {
        Self { from: Origin::Earliest, ..self }
    }

    /// Starts with the event at `position` of one stream. What the broker no longer has comes as
    /// a gap, of unknown size if the position is from another epoch.
    pub fn from(self, position: Position) -> Self {
        Self { from: Origin::Position(position), ..self }
    }

    /// Starts a pattern at the [`cursor`](Subscription::cursor) of an earlier subscription to it.
    /// Those of its streams that are not durable start with a gap.
    pub fn resume(self, cursor: Cursor) -> Self {
        Self { from: NOWHERE, cursor: Some(cursor), ..self }
    }

    /// Says what happens when events go unread, in place of `client_sub_queue_policy`.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    async fn run(self) -> Result<Subscription, CallError> {
        let Self { pool, pattern, from, cursor, policy } = self;
        let pattern = Pattern::parse(pattern).map_err(CallError::invalid)?;
        if cursor.is_some() && pattern.stream().is_some() {
            let why = "a cursor is a pattern's; one stream takes a position";
            return Err(RequestError::refused(Code::Invalid, why).into());
        }
        let _unconfirmed = pool.unconfirmed.try_acquire().map_err(|_| {
            let limit = pool.connections.config.event_router_max_pending;
            let why = format!("event_router_max_pending ({limit}) subscriptions are being made");
            RequestError::refused(Code::LimitReached, why)
        })?;
        Resubscriber::start(
            pool.connections.clone(),
            pool.turn.fetch_add(1, Relaxed),
            pattern,
            (from, cursor),
            policy,
        )
        .await
    }
}

impl<'a> IntoFuture for Subscribe<'a> {
    type Output = Result<Subscription, SubscribeError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.run().await?) })
    }
}

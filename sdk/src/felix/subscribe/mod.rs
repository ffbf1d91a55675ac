//! Subscribing: the call, the task that keeps it attached, and its reading end.

mod batch;
mod received;
mod resubscribe;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use batch::{Batch, Events};
use felix_fila_auth::ReplyKey;
use felix_fila_wire::felix::control::{Origin, Request};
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
    /// Asks the broker that has `inbox` for the key that proves its addresses.
    pub(super) async fn reply_key(
        &self,
        inbox: &str,
        owner: Option<&str>,
    ) -> Result<Option<ReplyKey>, SubscribeError> {
        let (connections, owner) = (&self.connections, owner.map(Into::into));
        let request = Request::ReplyKey { inbox: inbox.into(), owner };
        let reach =
            || async { connections.map().owner(inbox.as_bytes()).router(connections, 0).await };
        let ask = || async {
            connections.for_call(reach).await?.connection.control.request(&request).await
        };
        Ok(connections.following(|| connections.read(ask)).await?)
    }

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
    terms: Terms,
}

/// The options of a subscription.
#[derive(Debug, Default)]
struct Terms {
    from: Origin,
    /// Where the durable part starts, if not at `from`.
    cursor: Option<Cursor>,
    policy: Option<Policy>,
    group: Option<String>,
    owner: Option<String>,
}

impl<'a> Subscribe<'a> {
    pub(super) fn new(pool: &'a Arc<EventPool>, pattern: &'a str) -> Self {
        let policy = pool.connections.config.client_sub_queue_policy;
        Self { pool, pattern, terms: Terms { policy, ..Terms::default() } }
    }

    /// Starts with the oldest event that the broker still has, instead of the next one published.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let chat = client.subscribe("rooms.lobby").from_earliest().await?; // history, then live
    /// # Ok(()) }
    /// ```
    pub fn from_earliest(mut self) -> Self {
        self.terms.from = Origin::Earliest;
        self
    }

    /// Starts with the event at `position` of one stream. What the broker no longer has comes as
    /// a gap, of unknown size if the position is from another epoch.
    ///
    /// ```no_run
    /// # use felix_fila::felix::Position;
    /// # async fn example(client: felix_fila::felix::Client, event: felix_fila::felix::Event) -> Result<(), Box<dyn std::error::Error>> {
    /// let last = event.position();
    /// let rest = client.subscribe("prices.eur").from(Position::new(last.epoch, last.seq + 1)).await?;
    /// # Ok(()) }
    /// ```
    pub fn from(mut self, position: Position) -> Self {
        self.terms.from = Origin::Position(position);
        self
    }

    /// Starts a pattern at the [`cursor`](Subscription::cursor) of an earlier subscription to it.
    /// Those of its streams that are not durable start with a gap.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let cursor = std::fs::read_to_string("orders.cursor")?.parse()?;
    /// let orders = client.subscribe("orders.*").resume(cursor).await?;
    /// # Ok(()) }
    /// ```
    pub fn resume(mut self, cursor: Cursor) -> Self {
        (self.terms.from, self.terms.cursor) = (NOWHERE, Some(cursor));
        self
    }

    /// Says what happens when events go unread, in place of `client_sub_queue_policy`.
    ///
    /// ```no_run
    /// # use felix_fila::felix::Policy;
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // A display that falls behind wants the newest prices.
    /// let prices = client.subscribe("prices.*").policy(Policy::DropOld).await?;
    /// # Ok(()) }
    /// ```
    pub fn policy(mut self, policy: Policy) -> Self {
        self.terms.policy = Some(policy);
        self
    }

    /// Shares the events with the other subscribers that name `group` and the same pattern. Each goes
    /// to one member that has room, at most once. One member gets a gap for those that none could take,
    /// or that a member was lost with. To leave without that, [`drain`](Subscription::drain).
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // Run this in several processes, and each upload reaches one of them.
    /// let uploads = client.subscribe("uploads.*").group("scanners").await?;
    /// # Ok(()) }
    /// ```
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.terms.group = Some(group.into());
        self
    }

    /// For a broker, the id of its client's key, to which an inbox then belongs.
    #[doc(hidden)]
    pub fn on_behalf_of(mut self, owner: impl Into<String>) -> Self {
        self.terms.owner = Some(owner.into());
        self
    }

    async fn run(self) -> Result<Subscription, CallError> {
        let Self { pool, pattern, terms } = self;
        let pattern = Pattern::parse(pattern).map_err(CallError::invalid)?;
        if terms.group.is_some() && terms.from != Origin::Latest {
            let why = "a group starts with the next event published, and cannot replay";
            return Err(RequestError::refused(Code::Invalid, why).into());
        }
        if terms.cursor.is_some() && pattern.stream().is_some() {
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
            terms,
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

//! Consuming: subscribing to a queue, and settling what it delivers.

mod consumer;
mod delivery;
mod lease;
mod request;
mod session;
mod settlements;
mod subscription;
mod token;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use felix_fila_wire::fila::{self as wire, limits};

pub use self::consumer::Consumer;
pub use self::delivery::Delivery;
pub(super) use self::lease::error_text;
pub use self::lease::{Completion, Lease, Nack, Settling};
pub use self::request::LeaseRequest;
pub(super) use self::session::Consumers;
pub(super) use self::subscription::Event;
pub use self::token::LeaseToken;
use super::error::CallError;
use super::pool::Pool;
use super::time::millis;
use super::{ConsumeError, Throttle};
use crate::id::random_id;

/// A consumer about to start. Chain its options, then await it.
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut emails = fila.consume("emails").prefetch(10).await?;
/// while let Some(delivery) = emails.next().await {
///     let delivery = delivery?;
///     println!("{:?}", delivery.payload());
///     delivery.ack().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is consumed until this is awaited"]
pub struct Consume {
    pool: Arc<Pool<Consumers>>,
    terms: wire::Consume,
}

impl Consume {
    pub(super) fn new(pool: Arc<Pool<Consumers>>, queue: String) -> Self {
        let terms = wire::Consume {
            queue,
            consumer: random_id(),
            prefetch: 16,
            limit: None,
            lease_ms: None,
            kind: wire::LeaseKind::Attached,
            held: Vec::new(),
            throttles: Vec::new(),
        };
        Self { pool, terms }
    }

    /// How many unsettled deliveries the consumer may have, read or not: 16 by default, and at
    /// most 65,536. Their leases run while they wait to be read.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // Slow work: leave the other messages to other consumers.
    /// let videos = fila.consume("videos").prefetch(1).await?;
    /// # Ok(()) }
    /// ```
    pub fn prefetch(mut self, deliveries: u32) -> Self {
        self.terms.prefetch = deliveries;
        self
    }

    /// Ends the stream after this many deliveries, and never leases more.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut sample = fila.consume("emails").limit(3).await?;
    /// while let Some(delivery) = sample.next().await {
    ///     delivery?.ack().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn limit(mut self, deliveries: u64) -> Self {
        self.terms.limit = Some(deliveries);
        self
    }

    /// The length of each lease, instead of the queue's visibility timeout.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // A consumer renews no lease by itself, so ask for enough.
    /// let videos = fila.consume("videos").lease(Duration::from_secs(600)).await?;
    /// # Ok(()) }
    /// ```
    pub fn lease(mut self, length: Duration) -> Self {
        self.terms.lease_ms = Some(millis(length));
        self
    }

    /// Declares a rate limit. It covers the whole queue, and outlasts the consumer by its window.
    ///
    /// ```no_run
    /// # use {felix_fila::fila::Throttle, std::time::Duration};
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let smtp = Throttle::named("smtp").limit(100, Duration::from_secs(1));
    /// let emails = fila.consume("emails").throttle(smtp).await?;
    /// # Ok(()) }
    /// ```
    pub fn throttle(mut self, throttle: Throttle) -> Self {
        self.terms.throttles.push(throttle.into_wire());
        self
    }

    async fn start(self) -> Result<Consumer, ConsumeError> {
        limits::check_queue(&self.terms.queue)
            .and(self.terms.check())
            .map_err(CallError::invalid)?;
        Consumer::start(self.pool, self.terms).await
    }
}

impl IntoFuture for Consume {
    type Output = Result<Consumer, ConsumeError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

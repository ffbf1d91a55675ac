//! Leasing messages once, with no consumer left behind.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_core::Stream;

use super::{Consume, Delivery};
use crate::fila::ConsumeError;

/// A request for a few messages. Chain its options, then await it.
///
/// The leases run their full length whatever becomes of this client, and any client can settle
/// them by their [tokens](Delivery::token).
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// let request = fila.lease("reports").max(10).duration(Duration::from_secs(600));
/// for delivery in request.wait(Duration::from_secs(20)).await? {
///     let token = delivery.token().to_string();
///     // Later, anywhere:
///     fila.settle(&token.parse()?).ack().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is leased until this is awaited"]
pub struct LeaseRequest {
    consume: Consume,
    wait: Duration,
}

impl LeaseRequest {
    pub(in crate::fila) fn new(mut consume: Consume) -> Self {
        consume.terms.kind = felix_fila_wire::fila::LeaseKind::Detached;
        Self { consume, wait: Duration::ZERO }.max(1)
    }

    /// The most messages to take: 1 by default. The call does not wait to fill this number.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let batch = fila.lease("rows").max(500).await?; // from none to 500
    /// # Ok(()) }
    /// ```
    pub fn max(mut self, messages: u32) -> Self {
        self.consume = self.consume.prefetch(messages).limit(messages.into());
        self
    }

    /// The length of the leases, instead of the queue's visibility timeout.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // A person will look at it today.
    /// let reviews = fila.lease("reviews").duration(Duration::from_secs(8 * 3600)).await?;
    /// # Ok(()) }
    /// ```
    pub fn duration(mut self, length: Duration) -> Self {
        self.consume = self.consume.lease(length);
        self
    }

    /// How long to wait for a first message before returning none. By default it does not wait.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// if fila.lease("reports").wait(Duration::from_secs(20)).await?.is_empty() {
    ///     println!("nothing came in 20 s");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    async fn take(self) -> Result<Vec<Delivery>, ConsumeError> {
        let mut consumer = self.consume.await?;
        let mut deliveries = Vec::new();
        if !self.wait.is_zero()
            && let Ok(Some(first)) = tokio::time::timeout(self.wait, consumer.next()).await
        {
            deliveries.push(first?);
        }
        poll_fn(|cx| {
            while let Poll::Ready(Some(Ok(delivery))) = Pin::new(&mut consumer).poll_next(cx) {
                deliveries.push(delivery);
            }
            Poll::Ready(())
        })
        .await;
        match consumer.close().await {
            Err(error) if deliveries.is_empty() => Err(error),
            _ => Ok(deliveries),
        }
    }
}

impl IntoFuture for LeaseRequest {
    type Output = Result<Vec<Delivery>, ConsumeError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.take())
    }
}

//! A running consumer, as the application holds it.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use felix_fila_wire::fila as wire;
use futures_core::Stream;

use super::lease::Origin;
use super::subscription::Subscription;
use super::{Consumers, Delivery, Event, Lease};
use crate::fila::pool::{Pool, Ticket};
use crate::fila::{ConsumeError, Message};

/// The deliveries of one queue.
///
/// It reconnects by itself, and keeps its leases if it is back within 5 seconds. It ends at its
/// [`limit`](super::Consume::limit), or after an error such as the queue's deletion.
///
/// Dropping it returns the messages that were not read yet, at no attempt's cost. Those that were
/// read can still be settled.
pub struct Consumer {
    origin: Arc<Origin>,
    cancelled: bool,
}

impl Consumer {
    pub(super) async fn start(
        pool: Arc<Pool<Consumers>>,
        terms: wire::Consume,
    ) -> Result<Self, ConsumeError> {
        let origin = Arc::new(Origin {
            pool,
            queue: terms.queue.clone(),
            consumer: terms.consumer,
            detached: terms.kind != wire::LeaseKind::Attached,
        });
        let (subscription, mut started) = Subscription::new(terms);
        origin.pool.with(|consumers, wake| consumers.start(origin.consumer, subscription, wake));
        let consumer = Self { origin, cancelled: false };
        poll_fn(|cx| started.poll(cx)).await?;
        Ok(consumer)
    }

    /// The next delivery, or `None` at the end. Cancel safe.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(mut consumer: felix_fila::fila::Consumer) -> Result<(), Box<dyn std::error::Error>> {
    /// while let Some(delivery) = consumer.next().await.transpose()? {
    ///     match send(delivery.payload()).await {
    ///         Ok(()) => delivery.ack().await?,
    ///         Err(error) => delivery.nack().error(error).await?,
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next(&mut self) -> Option<Result<Delivery, ConsumeError>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Does what dropping does, and waits until the broker has the unread messages back. Call it
    /// before the process exits.
    ///
    /// ```no_run
    /// # async fn example(mut consumer: felix_fila::fila::Consumer) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Some(first) = consumer.next().await {
    ///     first?.ack().await?;
    /// }
    /// consumer.close().await?; // what was prefetched is free for others at once
    /// # Ok(()) }
    /// ```
    pub async fn close(mut self) -> Result<(), ConsumeError> {
        let mut cancelled = self.cancel();
        Ok(poll_fn(|cx| cancelled.poll(cx)).await?)
    }

    pub(in crate::fila) fn queue(&self) -> &str {
        &self.origin.queue
    }

    /// Ends the stream and returns the unread messages, but stays subscribed, so that the leases
    /// in hand still survive a reconnect.
    pub(in crate::fila) fn drain(&self) {
        self.origin.pool.with(|consumers, wake| consumers.drain(self.origin.consumer, wake));
    }

    fn cancel(&mut self) -> Ticket<()> {
        self.cancelled = true;
        self.origin.pool.with(|consumers, wake| consumers.cancel(self.origin.consumer, wake))
    }

    pub(in crate::fila) fn poll_event(&mut self, cx: &Context) -> Poll<Event<Delivery>> {
        let origin = &self.origin;
        let event = origin.pool.with(|consumers, wake| consumers.poll(origin.consumer, cx, wake));
        event.map(|event| {
            event.map(|delivery| Delivery {
                lease: Lease::delivered(origin.clone(), &delivery),
                message: Message(delivery),
            })
        })
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, ConsumeError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        loop {
            return Poll::Ready(match ready!(self.poll_event(cx)) {
                Event::Delivery { delivery, .. } => Some(Ok(delivery)),
                // The application learns of these when it settles them.
                Event::Lost(_) | Event::Cancelled(_) => continue,
                Event::Exhausted => None,
                Event::Failed(error) => Some(Err(error.into())),
            });
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.cancelled {
            self.cancel();
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("queue", &self.origin.queue).finish_non_exhaustive()
    }
}

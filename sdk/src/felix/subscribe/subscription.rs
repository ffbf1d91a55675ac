//! The reading end of a subscription.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use felix_fila_backlog::Item;
use felix_fila_wire::felix::delivery;
use felix_fila_wire::felix::name::Pattern;
use tokio_util::task::AbortOnDropHandle;

use super::{Batch, Events, Gap, Received};
use crate::felix::delivery::Inbox;
use crate::felix::{Cursor, Position, SubscribeError};

/// The events of a stream or a pattern, and a gap wherever any were dropped.
///
/// Dropping it unsubscribes. It ends when its client is closed, or after an error.
#[derive(Debug)]
pub struct Subscription {
    pub(super) pattern: Pattern,
    pub(super) inbox: Arc<Inbox>,
    /// The frame being read, which takes no lock.
    pub(super) current: Option<Events>,
    /// Where the durable part goes on, as of the last event of it that was given out.
    pub(super) cursor: Option<Cursor>,
    pub(super) stamped: bool,
    pub(super) _resubscriber: AbortOnDropHandle<()>,
}

impl Subscription {
    /// The next event or gap. Cancel safe.
    ///
    /// ```no_run
    /// # use felix_fila::felix::Received;
    /// # async fn example(mut subscription: felix_fila::felix::Subscription) -> Result<(), Box<dyn std::error::Error>> {
    /// while let Some(item) = subscription.next().await {
    ///     match item? {
    ///         Received::Event(event) => println!("{:?}", event.payload()),
    ///         Received::Gap(gap) => println!("missed {:?} events", gap.missed()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    #[inline]
    pub async fn next(&mut self) -> Option<Result<Received, SubscribeError>> {
        poll_fn(|cx| self.poll(cx)).await
    }

    /// The next events that arrived together, or the next gap. It waits for no more than the first,
    /// and costs less for each than [`next`](Self::next), with which it can take turns. Cancel safe.
    ///
    /// ```no_run
    /// # use felix_fila::felix::Batch;
    /// # async fn example(mut subscription: felix_fila::felix::Subscription) -> Result<(), Box<dyn std::error::Error>> {
    /// while let Some(batch) = subscription.next_batch().await {
    ///     match batch? {
    ///         Batch::Events(events) => events.payloads().for_each(|it| println!("{it:?}")),
    ///         Batch::Gap(gap) => println!("missed {:?} events", gap.missed()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next_batch(&mut self) -> Option<Result<Batch, SubscribeError>> {
        let mut batch = match self.current.take_if(|events| events.len() > 0) {
            Some(events) => Some(Ok(Batch::Events(events))),
            None => poll_fn(|cx| self.poll_inbox(cx)).await,
        };
        if let Some(Ok(Batch::Events(Events { frame, .. }))) = &mut batch {
            advance(&mut self.cursor, &mut frame.place, frame.records.count());
        }
        batch
    }

    /// For one stream, the place of the first event that it got or will get, or was told it missed.
    /// [`from`](super::Subscribe::from) takes that, to go on before any has come.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let start = client.subscribe("prices.eur").await?.started_at().ok_or("it is a pattern")?;
    /// // Later, with all that was published meanwhile:
    /// let prices = client.subscribe("prices.eur").from(start).await?;
    /// # Ok(()) }
    /// ```
    pub fn started_at(&self) -> Option<Position> {
        self.pattern.stream().and(self.inbox.started_at())
    }

    /// For a pattern that touches durable streams, the place after all that it has given of them.
    /// [`resume`](super::Subscribe::resume) takes that, on any broker and for as long as the topics
    /// keep their records.
    ///
    /// ```no_run
    /// # fn example(mut subscription: felix_fila::felix::Subscription) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Some(cursor) = subscription.cursor() {
    ///     std::fs::write("orders.cursor", cursor.to_string())?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn cursor(&mut self) -> Option<Cursor> {
        if let Some((cursor, true)) = self.is_frame_read().then(|| self.inbox.cursor()).flatten() {
            self.cursor = Some(cursor);
        }
        self.cursor.clone()
    }

    /// Takes no new events. [`next`](Self::next) gives those that are on their way, and then ends. This is
    /// how a member leaves its group without losing any.
    ///
    /// ```no_run
    /// # async fn example(mut subscription: felix_fila::felix::Subscription) -> Result<(), Box<dyn std::error::Error>> {
    /// subscription.drain();
    /// while let Some(item) = subscription.next().await {
    ///     println!("one of the last: {:?}", item?);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn drain(&self) {
        _ = self.inbox.is_draining.set(());
    }

    /// For a broker, ends it with events that were given out and may not have reached its client.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.inbox.close(false);
    }

    /// How many events this client has dropped because they went unread. Gaps count these, and
    /// those that the broker dropped.
    ///
    /// ```no_run
    /// # fn example(subscription: felix_fila::felix::Subscription) {
    /// if subscription.dropped() > 0 {
    ///     eprintln!("this process reads too slowly");
    /// }
    /// # }
    /// ```
    pub fn dropped(&self) -> u64 {
        self.inbox.dropped()
    }

    fn is_frame_read(&self) -> bool {
        self.current.as_ref().is_none_or(|events| events.len() == 0)
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Received, SubscribeError>>> {
        loop {
            if let Some(events) = &mut self.current
                && let Some(event) = events.next()
            {
                advance(&mut self.cursor, &mut events.frame.place, 1);
                return Poll::Ready(Some(Ok(Received::Event(event))));
            }
            match ready!(self.poll_inbox(cx)?) {
                None => return Poll::Ready(None),
                Some(Batch::Events(events)) => self.current = Some(events),
                Some(Batch::Gap(gap)) => return Poll::Ready(Some(Ok(Received::Gap(gap)))),
            }
        }
    }

    /// Lets go of the frame that has been read, and takes what follows it.
    fn poll_inbox(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Batch, SubscribeError>>> {
        self.current = None;
        self.inbox.poll_pop(cx).map_ok(|item| match item {
            Item::Events(frame) => Batch::Events(Events { frame, stamped: self.stamped }),
            Item::Gap(delivery::Gap::Counted { stream, first, count }) => {
                Batch::Gap(Gap { stream: Some(stream), counted: Some((first, count)) })
            }
            Item::Gap(delivery::Gap::Unknown) => {
                Batch::Gap(Gap { stream: self.pattern.stream().cloned(), counted: None })
            }
        })
    }
}

/// Moves `cursor` past `count` events from `place` on, if they are of the durable part.
#[inline]
fn advance(cursor: &mut Option<Cursor>, place: &mut Option<Position>, count: usize) {
    if let Some(place) = place {
        place.seq += count as u64;
        cursor.get_or_insert_default().advance(*place);
    }
}

impl Drop for Subscription {
    /// The resubscriber would do this too, but later: after a subscription that needs this one's
    /// place.
    fn drop(&mut self) {
        self.inbox.close(self.is_frame_read());
    }
}

impl futures_core::Stream for Subscription {
    type Item = Result<Received, SubscribeError>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll(cx)
    }
}

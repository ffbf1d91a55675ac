//! One publish call: its options, and the futures that carry it out.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use felix_fila_wire::felix::publish::Ack;

use super::Publisher;
use super::draft::{Body, Draft, Mode};
use super::outbox::Ticket;
use crate::felix::error::CallError;
use crate::felix::{BoxFuture, Position, PublishError};

/// A publish that is made when it is awaited.
///
/// Once polled, it may be published even if the future is dropped.
#[derive(Debug)]
#[must_use = "a publish does nothing until it is awaited"]
pub struct Publish<'a> {
    publisher: &'a Publisher,
    draft: Draft<'a>,
    headers: Vec<(String, String)>,
    json: bool,
}

/// What the broker said of a publish.
///
/// ```no_run
/// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
/// if let Some(position) = client.publish("prices.eur", "1.08").await?.position() {
///     println!("it is event {} of its stream", position.seq);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Receipt(Option<Position>);

impl Receipt {
    /// The place of the event, or of a batch's first. Only a broker with `ack_on_commit` tells.
    pub fn position(&self) -> Option<Position> {
        self.0
    }
}

impl<'a> Publish<'a> {
    #[inline]
    pub(super) fn new(publisher: &'a Publisher, stream: &'a str, body: Body, json: bool) -> Self {
        Self {
            publisher,
            draft: Draft { stream, body, mode: Mode::Ack },
            headers: Vec::new(),
            json,
        }
    }

    /// Adds a header to the event, or to each event of a batch.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish("prices.eur", "1.08").header("source", "ecb").header("unit", "usd").await?;
    /// # Ok(()) }
    /// ```
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Asks for no confirmation: the `await` returns once the event is queued in the client.
    /// An overloaded broker may shed it, which [`flush`](Publisher::flush) reports.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // The next position will replace this one anyway.
    /// client.publish("cursors.ada", "310,42").no_ack().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn no_ack(mut self) -> Self {
        self.draft.mode = Mode::NoAck;
        self
    }

    /// Sends it again if its connection is lost before the ack. Subscribers may then get it
    /// twice. Only a [`ClusterClient`](crate::felix::ClusterClient) has a connection to do it on.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // Invalidating twice does no harm.
    /// client.publish("invalidate", "user:7").at_least_once().await?;
    /// # Ok(()) }
    /// ```
    pub fn at_least_once(mut self) -> Self {
        self.draft.mode = Mode::AtLeastOnce;
        self
    }

    /// Waits only until the publish is queued, and returns the rest of the wait. Publishes sent
    /// this way one after another keep their order while their acks are in flight.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut pending = Vec::new();
    /// for n in 0..1000 {
    ///     pending.push(client.publish("numbers", n.to_string()).send().await?);
    /// }
    /// for ack in pending {
    ///     ack.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn send(self) -> Result<PendingPublish, PublishError> {
        let ticket = match self.start()? {
            Started::Queued(ticket) => ticket,
            Started::Waiting(queued) => queued.await?,
        };
        tokio::task::coop::consume_budget().await;
        Ok(PendingPublish { ticket, wait: None })
    }

    #[inline]
    fn start(self) -> Result<Started<'a>, CallError> {
        let Self { publisher, mut draft, headers, json } = self;
        let stamped = publisher.0.connections.config.bench_embed_ts;
        if json || stamped || !headers.is_empty() {
            draft.body = draft.body.dress(draft.stream, &headers, stamped, json)?;
        }
        if draft.body.count() == 0 {
            return Ok(Started::Queued(None));
        }
        let outbox = publisher.outbox(draft.stream);
        Ok(match outbox.try_push(&mut draft)? {
            Some(ticket) => Started::Queued(ticket),
            None => Started::Waiting(Box::pin(outbox.push(draft))),
        })
    }
}

enum Started<'a> {
    Queued(Ticket),
    Waiting(BoxFuture<'a, Result<Ticket, CallError>>),
}

impl<'a> IntoFuture for Publish<'a> {
    type Output = Result<Receipt, PublishError>;
    type IntoFuture = PublishFuture<'a>;

    #[inline]
    fn into_future(self) -> PublishFuture<'a> {
        let pending = PendingPublish { ticket: None, wait: None };
        PublishFuture { unstarted: Some(self), waiting: None, pending }
    }
}

/// An awaited [`Publish`]. It allocates nothing unless it has to wait.
#[must_use = "a publish does nothing until it is awaited"]
pub struct PublishFuture<'a> {
    unstarted: Option<Publish<'a>>,
    waiting: Option<BoxFuture<'a, Result<Ticket, CallError>>>,
    pending: PendingPublish,
}

impl Future for PublishFuture<'_> {
    type Output = Result<Receipt, PublishError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.unstarted.take().map(Publish::start).transpose()? {
            Some(Started::Queued(ticket)) => self.pending.ticket = ticket,
            Some(Started::Waiting(queued)) => self.waiting = Some(queued),
            None => {}
        }
        if let Some(queued) = &mut self.waiting {
            self.pending.ticket = ready!(queued.as_mut().poll(cx))?;
            self.waiting = None;
        }
        // A loop of un-acked publishes never waits, and must let the worker run now and then.
        if self.pending.ticket.is_none() {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        }
        Pin::new(&mut self.pending).poll(cx)
    }
}

/// The ack of a publish that has been [sent](Publish::send). Dropping it does not withdraw the
/// publish.
#[must_use = "only awaiting this tells whether the broker took the publish"]
pub struct PendingPublish {
    ticket: Ticket,
    wait: Option<BoxFuture<'static, ()>>,
}

impl Future for PendingPublish {
    type Output = Result<Receipt, PublishError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { ticket: Some((reply, index)), wait } = &mut *self else {
            return Poll::Ready(Ok(Receipt(None)));
        };
        loop {
            if let Some(reply) = reply.get() {
                let ack = Ack::decode(reply.as_ref().map_err(Clone::clone)?)
                    .map_err(CallError::garbled)?;
                return Poll::Ready(Ok(Receipt(ack.position(*index))));
            }
            let wait = wait.get_or_insert_with(|| {
                let reply = reply.clone();
                Box::pin(async move {
                    reply.wait().await;
                })
            });
            ready!(wait.as_mut().poll(cx));
        }
    }
}

impl std::fmt::Debug for PublishFuture<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PublishFuture").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for PendingPublish {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingPublish").finish_non_exhaustive()
    }
}

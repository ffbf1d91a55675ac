//! Enqueuing: the call, its message and its result.

mod message;
mod pending;

use std::sync::Arc;

pub use self::message::NewMessage;
pub use self::pending::{Enqueued, PendingEnqueue};
use super::EnqueueError;
use super::pool::Pool;

pub(super) type Producer = super::produce::Producer<felix_fila_wire::fila::NewMessage>;

/// One message on its way to a queue. Chain its options, then await it.
///
/// Calls from all of a client's tasks share batches. The SDK's own resends never make a second
/// message, and the messages of one queue keep the order in which they were sent.
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let message = fila
///     .enqueue("emails", "Welcome!")
///     .fairness_key("acme")
///     .header("to", "ada@example.com")
///     .idempotency_key("welcome-ada")
///     .await?;
/// println!("{} is on disk", message.id);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Enqueue<'a> {
    pool: &'a Arc<Pool<Producer>>,
    queue: &'a str,
    message: NewMessage,
}

impl<'a> Enqueue<'a> {
    pub(super) fn new(pool: &'a Arc<Pool<Producer>>, queue: &'a str, message: NewMessage) -> Self {
        Self { pool, queue, message }
    }

    fn draft(&mut self) -> &mut NewMessage {
        &mut self.message
    }

    message::options!();

    /// Sends the message now, and returns its confirmation to await later. This is how one task
    /// keeps many messages in flight.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let pending: Vec<_> = (0..1000).map(|n| fila.enqueue("jobs", n.to_string()).send()).collect();
    /// for message in pending {
    ///     message.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send(self) -> PendingEnqueue {
        PendingEnqueue::start(self.pool, self.queue, self.message)
    }
}

impl IntoFuture for Enqueue<'_> {
    type Output = Result<Enqueued, EnqueueError>;
    type IntoFuture = PendingEnqueue;

    fn into_future(self) -> PendingEnqueue {
        self.send()
    }
}

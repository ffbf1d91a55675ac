//! What can be done with a lease.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use felix_fila_wire::fila::{self as wire, Action, Settled, Settlement, limits};

use super::{Consumers, LeaseToken};
use crate::fila::error::CallError;
use crate::fila::pool::{Pool, Ticket};
use crate::fila::time::millis;
use crate::fila::{MessageId, SettleError};

/// Where a consumer's leases came from.
pub(super) struct Origin {
    pub(super) pool: Arc<Pool<Consumers>>,
    pub(super) queue: String,
    pub(super) consumer: u64,
    /// No slot of a consumer waits for these leases, so dropping one needs no word to the broker.
    pub(super) detached: bool,
}

/// The right to settle one delivery. Dropping it lets the lease run out.
#[must_use = "a lease that is not settled runs out"]
pub struct Lease {
    origin: Arc<Origin>,
    id: MessageId,
    token: u64,
    settled: bool,
}

impl Lease {
    pub(super) fn delivered(origin: Arc<Origin>, delivery: &wire::Delivery) -> Self {
        Self { origin, id: delivery.id, token: delivery.token, settled: false }
    }

    pub(in crate::fila) fn from_token(pool: Arc<Pool<Consumers>>, token: &LeaseToken) -> Self {
        let queue = token.queue.clone();
        let origin = Arc::new(Origin { pool, queue, consumer: 0, detached: true });
        Self { origin, id: token.id, token: token.token, settled: false }
    }

    /// The work is done: deletes the message. Once this is confirmed, it never returns.
    ///
    /// ```no_run
    /// # use felix_fila::fila::SettleError;
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// match lease.ack().await {
    ///     Err(SettleError::LeaseLost) => println!("too late: it may run again"),
    ///     other => other?,
    /// }
    /// # Ok(()) }
    /// ```
    pub fn ack(self) -> Settling {
        self.finish(Action::Ack)
    }

    /// An ack that carries a result or the true cost.
    ///
    /// ```no_run
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// lease.complete().result("30 rows").cost(30).await?;
    /// # Ok(()) }
    /// ```
    pub fn complete(self) -> Completion {
        Completion { lease: self, result: None, cost: None }
    }

    /// The attempt failed: the queue retries the message or dead-letters it.
    ///
    /// ```no_run
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// lease.nack().error("the database is down").await?;
    /// # Ok(()) }
    /// ```
    pub fn nack(self) -> Nack {
        Nack { lease: self, delay_ms: None, error: None }
    }

    /// The work was never started: returns the message at no attempt's cost.
    ///
    /// ```no_run
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// // This process is stopping. Another consumer gets the message at once.
    /// lease.release().await?;
    /// # Ok(()) }
    /// ```
    pub fn release(self) -> Settling {
        self.finish(Action::Release)
    }

    /// No retry can succeed: makes the message a dead letter at once.
    ///
    /// ```no_run
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// lease.dead_letter("the account is closed").await?;
    /// # Ok(()) }
    /// ```
    pub fn dead_letter(self, error: impl fmt::Display) -> Settling {
        self.finish(Action::Reject(Some(error_text(error))))
    }

    /// As [`release`](Self::release), and nothing of the message's fairness key is delivered for
    /// `hold`, at most an hour.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// // This tenant's server answered 429.
    /// lease.back_off(Duration::from_secs(30)).await?;
    /// # Ok(()) }
    /// ```
    pub fn back_off(self, hold: Duration) -> Settling {
        self.finish(Action::BackOff { hold_ms: millis(hold), throttle: None })
    }

    /// As [`back_off`](Self::back_off), for the message's bucket of a throttle, in every queue. It
    /// needs that throttle's grant.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// // The provider limits our whole account.
    /// lease.back_off_throttle("smtp", Duration::from_secs(30)).await?;
    /// # Ok(()) }
    /// ```
    pub fn back_off_throttle(self, throttle: impl Into<String>, hold: Duration) -> Settling {
        self.finish(Action::BackOff { hold_ms: millis(hold), throttle: Some(throttle.into()) })
    }

    /// As [`extend`](Self::extend), and reports how much of the job is done, from 0 to 1.
    ///
    /// ```no_run
    /// # use {felix_fila::fila::SettleError, std::time::Duration};
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// match lease.progress(0.5, Duration::from_secs(60)).await {
    ///     Err(SettleError::Cancelled) => println!("nobody wants the other half"),
    ///     other => other?,
    /// }
    /// # Ok(()) }
    /// ```
    pub fn progress(&self, done: f64, length: Duration) -> Settling {
        match Action::progress(millis(length), done) {
            Ok(action) => self.send(action),
            Err(why) => Settling(Err(CallError::invalid(why))),
        }
    }

    /// Makes the lease end `length` from now, at most 7 days.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(lease: felix_fila::fila::Lease) -> Result<(), Box<dyn std::error::Error>> {
    /// lease.extend(Duration::from_secs(600)).await?; // from now, not from its old end
    /// # Ok(()) }
    /// ```
    pub fn extend(&self, length: Duration) -> Settling {
        self.send(Action::Extend(millis(length)))
    }

    /// What another client needs to [`settle`](crate::fila::Client::settle) this lease.
    ///
    /// ```no_run
    /// # fn example(lease: felix_fila::fila::Lease) {
    /// let callback = format!("https://shop.example.com/done?lease={}", lease.token());
    /// # }
    /// ```
    pub fn token(&self) -> LeaseToken {
        LeaseToken { queue: self.origin.queue.clone(), id: self.id, token: self.token }
    }

    pub(in crate::fila) fn is_among(&self, sorted_tokens: &[u64]) -> bool {
        sorted_tokens.binary_search(&self.token).is_ok()
    }

    pub(in crate::fila) fn finish(mut self, action: Action) -> Settling {
        let settling = self.send(action);
        self.settled = settling.0.is_ok();
        settling
    }

    fn send(&self, action: Action) -> Settling {
        let Origin { pool, queue, consumer, .. } = &*self.origin;
        Settling(action.check().map_err(CallError::invalid).map(|()| {
            let settlement = Settlement { id: self.id, token: self.token, action };
            pool.with(|consumers, wake| consumers.settle(queue, *consumer, settlement, wake))
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.settled && !self.origin.detached {
            drop(self.send(Action::Abandon));
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({} in {})", self.id, self.origin.queue)
    }
}

pub(in crate::fila) fn error_text(error: impl fmt::Display) -> String {
    // The alternate form has the whole chain of an `anyhow::Error`.
    let mut text = format!("{error:#}");
    text.truncate(text.floor_char_boundary(limits::ERROR_BYTES));
    text
}

/// An ack about to be sent. Chain its options, then await it.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Completion {
    lease: Lease,
    result: Option<Bytes>,
    cost: Option<u32>,
}

impl Completion {
    /// What the job gave, at most 1 MiB. It is stored if the job's outcome is kept.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// delivery.complete().result("https://files.example.com/17.csv").await?;
    /// # Ok(()) }
    /// ```
    pub fn result(mut self, result: impl Into<Bytes>) -> Self {
        self.result = Some(result.into());
        self
    }

    /// What the job really cost. This needs the grants of the queue's cost throttles.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// // It was enqueued with an estimate of 4000 tokens. The rest returns to the throttle.
    /// delivery.complete().cost(1250).await?;
    /// # Ok(()) }
    /// ```
    pub fn cost(mut self, cost: u32) -> Self {
        self.cost = Some(cost);
        self
    }
}

impl IntoFuture for Completion {
    type Output = Result<(), SettleError>;
    type IntoFuture = Settling;

    fn into_future(self) -> Settling {
        self.lease.finish(Action::Complete { result: self.result, cost: self.cost })
    }
}

/// A nack about to be sent. Chain its options, then await it.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Nack {
    lease: Lease,
    delay_ms: Option<u64>,
    error: Option<String>,
}

impl Nack {
    /// What went wrong, for the `on_failure` hook and the dead-letter queue. The first 1024 bytes
    /// are kept.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// delivery.nack().error("550 no such mailbox").await?;
    /// # Ok(()) }
    /// ```
    pub fn error(mut self, error: impl fmt::Display) -> Self {
        self.error = Some(error_text(error));
        self
    }

    /// The wait before the next attempt, instead of the queue's backoff.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// delivery.nack().error("the report is not ready").delay(Duration::from_secs(300)).await?;
    /// # Ok(()) }
    /// ```
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay_ms = Some(millis(delay));
        self
    }

    /// Sends the nack now, and returns its confirmation to await later.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let nacks = fila.lease("rows").max(100).await?.into_iter().map(|row| row.nack().send());
    /// for confirmation in nacks.collect::<Vec<_>>() {
    ///     confirmation.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send(self) -> Settling {
        self.lease.finish(Action::Nack { delay_ms: self.delay_ms, error: self.error })
    }
}

impl IntoFuture for Nack {
    type Output = Result<(), SettleError>;
    type IntoFuture = Settling;

    fn into_future(self) -> Settling {
        self.send()
    }
}

/// The confirmation that an ack, nack, extension or release is on disk. The request is already on
/// its way, and goes on if this is dropped.
#[must_use = "only its confirmation shows that it took effect"]
pub struct Settling(Result<Ticket<Settled>, CallError>);

impl Future for Settling {
    type Output = Result<(), SettleError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let ticket = self.0.as_mut().map_err(|failure| failure.clone())?;
        Poll::Ready(match ready!(ticket.poll(cx))? {
            Settled::Done => Ok(()),
            Settled::LeaseLost => Err(SettleError::LeaseLost),
            Settled::Cancelled => Err(SettleError::Cancelled),
        })
    }
}

impl fmt::Debug for Settling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settling").finish_non_exhaustive()
    }
}

//! A message together with its lease.

use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use super::{Completion, Lease, LeaseToken, Nack, Settling};
use crate::fila::Message;

/// A leased [`Message`], to be acked, nacked or released.
///
/// Dropping it instead lets the lease run out, which counts as a failed attempt.
///
/// ```no_run
/// # use felix_fila::fila::{Delivery, SettleError};
/// # fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(delivery: Delivery) -> Result<(), SettleError> {
/// match send(delivery.payload()) {
///     Ok(()) => delivery.ack().await,
///     Err(error) => delivery.nack().error(error).await,
/// }
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a delivery that is not settled comes back when its lease runs out"]
pub struct Delivery {
    pub(super) message: Message,
    pub(super) lease: Lease,
}

impl Delivery {
    /// The work is done: deletes the message. Once this is confirmed, it never returns.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// send(delivery.payload()).await?;
    /// delivery.ack().await?;
    /// # Ok(()) }
    /// ```
    pub fn ack(self) -> Settling {
        self.lease.ack()
    }

    /// An ack that carries a result or the true cost.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// delivery.complete().result("30 rows").await?;
    /// # Ok(()) }
    /// ```
    pub fn complete(self) -> Completion {
        self.lease.complete()
    }

    /// The attempt failed: the queue retries the message or dead-letters it.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Err(error) = send(delivery.payload()).await {
    ///     delivery.nack().error(error).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn nack(self) -> Nack {
        self.lease.nack()
    }

    /// The work was never started: returns the message at no attempt's cost.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// // This process is stopping. Another consumer gets the message at once.
    /// delivery.release().await?;
    /// # Ok(()) }
    /// ```
    pub fn release(self) -> Settling {
        self.lease.release()
    }

    /// See [`Lease::dead_letter`].
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Err(error) = str::from_utf8(delivery.payload()) {
    ///     delivery.dead_letter(error).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn dead_letter(self, error: impl Display) -> Settling {
        self.lease.dead_letter(error)
    }

    /// See [`Lease::back_off`].
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// // This tenant's server answered 429.
    /// delivery.back_off(Duration::from_secs(30)).await?;
    /// # Ok(()) }
    /// ```
    pub fn back_off(self, hold: Duration) -> Settling {
        self.lease.back_off(hold)
    }

    /// See [`Lease::back_off_throttle`].
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// // The provider limits our whole account.
    /// delivery.back_off_throttle("smtp", Duration::from_secs(30)).await?;
    /// # Ok(()) }
    /// ```
    pub fn back_off_throttle(self, throttle: impl Into<String>, hold: Duration) -> Settling {
        self.lease.back_off_throttle(throttle, hold)
    }

    /// See [`Lease::progress`].
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// delivery.progress(0.5, Duration::from_secs(60)).await?; // half done, and a minute more
    /// # Ok(()) }
    /// ```
    pub fn progress(&self, done: f64, length: Duration) -> Settling {
        self.lease.progress(done, length)
    }

    /// Makes the lease end `length` from now.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// for chunk in delivery.payload().chunks(1 << 20) {
    ///     delivery.extend(Duration::from_secs(60)).await?;
    ///     send(chunk).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn extend(&self, length: Duration) -> Settling {
        self.lease.extend(length)
    }

    /// What another client needs to [`settle`](crate::fila::Client::settle) this delivery.
    ///
    /// ```no_run
    /// # fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// // The other program settles it.
    /// std::process::Command::new("render").arg(delivery.token().to_string()).spawn()?;
    /// # Ok(()) }
    /// ```
    pub fn token(&self) -> LeaseToken {
        self.lease.token()
    }

    /// The message and its lease, to hand to different owners.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// let (message, lease) = delivery.into_parts();
    /// tokio::spawn(async move { send(message.payload()).await }).await??;
    /// lease.ack().await?;
    /// # Ok(()) }
    /// ```
    pub fn into_parts(self) -> (Message, Lease) {
        (self.message, self.lease)
    }
}

impl Deref for Delivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

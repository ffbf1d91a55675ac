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
    pub fn ack(self) -> Settling {
        self.lease.ack()
    }

    /// An ack that carries a result or the true cost.
    pub fn complete(self) -> Completion {
        self.lease.complete()
    }

    /// The attempt failed: the queue retries the message or dead-letters it.
    pub fn nack(self) -> Nack {
        self.lease.nack()
    }

    /// The work was never started: returns the message at no attempt's cost.
    pub fn release(self) -> Settling {
        self.lease.release()
    }

    /// See [`Lease::dead_letter`].
    pub fn dead_letter(self, error: impl Display) -> Settling {
        self.lease.dead_letter(error)
    }

    /// See [`Lease::back_off`].
    pub fn back_off(self, hold: Duration) -> Settling {
        self.lease.back_off(hold)
    }

    /// See [`Lease::back_off_throttle`].
    pub fn back_off_throttle(self, throttle: impl Into<String>, hold: Duration) -> Settling {
        self.lease.back_off_throttle(throttle, hold)
    }

    /// See [`Lease::progress`].
    pub fn progress(&self, done: f64, length: Duration) -> Settling {
        self.lease.progress(done, length)
    }

    /// Makes the lease end `length` from now.
    pub fn extend(&self, length: Duration) -> Settling {
        self.lease.extend(length)
    }

    /// What another client needs to [`settle`](crate::fila::Client::settle) this delivery.
    pub fn token(&self) -> LeaseToken {
        self.lease.token()
    }

    /// The message and its lease, to hand to different owners.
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

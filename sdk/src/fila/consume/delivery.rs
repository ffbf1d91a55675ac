//! A message together with its lease.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use super::{Lease, Nack, Settling};
use crate::fila::{Message, MessageId};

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

    /// The attempt failed: the queue retries the message or dead-letters it.
    pub fn nack(self) -> Nack {
        self.lease.nack()
    }

    /// The work was never started: returns the message at no attempt's cost.
    pub fn release(self) -> Settling {
        self.lease.release()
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

/// The proof of one lease: its queue, its message and its secret. It goes to another process as
/// text, through `to_string` and `parse`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LeaseToken {
    pub(super) queue: String,
    pub(super) id: MessageId,
    pub(super) token: u64,
}

impl LeaseToken {
    /// The queue that delivered the message.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The message.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

impl fmt::Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{:016x}", self.queue, self.id, self.token)
    }
}

impl FromStr for LeaseToken {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (queue, rest) = text.trim().split_once('/')?;
            let (id, token) = rest.split_once('/').filter(|(_, token)| token.len() == 16)?;
            felix_fila_wire::fila::limits::check_queue(queue).ok()?;
            let token = u64::from_str_radix(token, 16).ok()?;
            Some(Self { queue: queue.to_owned(), id: id.parse().ok()?, token })
        };
        parse().ok_or_else(|| format!("{text:?} is not a lease token"))
    }
}

//! A message as a consumer sees it.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use felix_fila_wire::fila as wire;

use super::MessageId;
use super::time::from_unix;
use crate::Headers;

/// What a [`Delivery`](super::Delivery) or a [`Job`](super::Job) carries.
///
/// ```no_run
/// # fn example(job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
/// println!("{} of {:?}, attempt {}", job.id(), job.fairness_key(), job.attempt());
/// let (to, body) = (job.headers().get("to"), job.payload());
/// let waited = job.delivered_at().duration_since(job.enqueued_at())?;
/// let first_lease_ends = job.delivered_at() + job.lease_duration();
/// if let Some(cause) = job.cause() {
///     println!("it died of {}: {:?}", cause.reason, cause.error);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Message(pub(super) wire::Delivery);

impl Message {
    /// Its id, the same on every attempt and in the dead-letter queue.
    pub fn id(&self) -> MessageId {
        self.0.id
    }

    /// Its payload. This is a slice of what was read with it, so copy one that you keep for long.
    pub fn payload(&self) -> &Bytes {
        &self.0.payload
    }

    /// Its headers.
    pub fn headers(&self) -> &Headers {
        &self.0.headers
    }

    /// Its fairness key.
    pub fn fairness_key(&self) -> Option<&str> {
        self.0.fairness_key.as_deref()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// When it was enqueued, by the broker's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        from_unix(self.0.enqueued_at)
    }

    /// When the broker released it, which is the time that throttles count.
    pub fn delivered_at(&self) -> SystemTime {
        from_unix(self.0.delivered_at)
    }

    /// The length of the lease that it came with.
    pub fn lease_duration(&self) -> Duration {
        Duration::from_millis(self.0.lease_ms)
    }

    /// Why it died, if it comes from a dead-letter queue.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause.clone().map(Cause::from_wire)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &format_args!("{}", self.id()))
            .field("fairness_key", &self.fairness_key())
            .field("attempt", &self.attempt())
            .field("headers", self.headers())
            .field("payload", self.payload())
            .finish_non_exhaustive()
    }
}

/// Why a message is in a dead-letter queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The last thing that went wrong.
    pub reason: Reason,
    /// How many attempts had failed.
    pub attempts: u32,
    /// When it was moved.
    pub at: SystemTime,
    /// The last nack's text.
    pub error: Option<String>,
}

impl Cause {
    pub(super) fn from_wire(cause: wire::Cause) -> Self {
        let reason = match cause.reason {
            wire::Reason::Nack => Reason::Nack,
            wire::Reason::LeaseExpired => Reason::LeaseExpired,
            wire::Reason::TtlExpired => Reason::TtlExpired,
        };
        Self { reason, attempts: cause.attempts, at: from_unix(cause.at), error: cause.error }
    }
}

/// What made an attempt fail, or a message die. It prints as `nack`, `lease_expired` or
/// `ttl_expired`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A consumer nacked it.
    Nack,
    /// Its lease ran out.
    LeaseExpired,
    /// Its TTL ran out.
    TtlExpired,
}

impl Reason {
    pub(super) fn into_wire(self) -> wire::Reason {
        match self {
            Self::Nack => wire::Reason::Nack,
            Self::LeaseExpired => wire::Reason::LeaseExpired,
            Self::TtlExpired => wire::Reason::TtlExpired,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nack => "nack",
            Self::LeaseExpired => "lease_expired",
            Self::TtlExpired => "ttl_expired",
        })
    }
}

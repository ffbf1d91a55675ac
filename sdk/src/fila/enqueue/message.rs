//! A message and its options, before it is sent.

use bytes::Bytes;
use felix_fila_wire::fila as wire;

use crate::Headers;
use crate::fila::error::CallError;
use crate::fila::trace;

/// The options of a message, for a builder with a `draft()` that gives its [`NewMessage`].
macro_rules! options {
    () => {
        /// The tenant whose share of the workers it uses: 1 to 256 bytes. Messages without a key
        /// share one.
        pub fn fairness_key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.fairness_key = Some(key.into());
            self
        }

        /// The size of its key's share from now on, from 1 to 1000.
        pub fn weight(mut self, weight: u16) -> Self {
            self.draft().fields.weight = Some(weight);
            self
        }

        /// Adds a header. A message has at most 128, and 64 KiB of them in all.
        pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
            use felix_fila_wire::codec::Put;
            let headers = &mut self.draft().headers;
            headers.put_sized(name.as_ref().as_bytes());
            headers.put_sized(value.as_ref().as_bytes());
            self
        }

        /// Adds several headers.
        pub fn headers(
            self,
            headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        ) -> Self {
            headers.into_iter().fold(self, |this, (name, value)| this.header(name, value))
        }

        /// Holds it back for this long, up to a year.
        pub fn delay(mut self, delay: std::time::Duration) -> Self {
            self.draft().fields.delay_ms = Some($crate::fila::time::millis(delay));
            self
        }

        /// Expires it this long after the enqueue, up to a year.
        pub fn ttl(mut self, ttl: std::time::Duration) -> Self {
            self.draft().fields.ttl_ms = Some($crate::fila::time::millis(ttl));
            self
        }

        /// Makes a repeat of `key` within the queue's dedup window return the first message's id
        /// and add nothing.
        pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.idempotency_key = Some(key.into());
            self
        }

        /// Holds it back until this time, by the broker's clock. A past time is now.
        pub fn at(mut self, time: std::time::SystemTime) -> Self {
            self.draft().job().at = Some($crate::fila::time::to_unix(time));
            self
        }

        /// What it counts for where shares or throttles are of costs: 1 by default.
        pub fn cost(mut self, cost: u32) -> Self {
            self.draft().job().cost = Some(cost);
            self
        }

        /// Its rank among its fairness key's messages, the highest first: 0 by default.
        pub fn priority(mut self, priority: i16) -> Self {
            self.draft().job().priority = priority;
            self
        }

        /// Takes the place of the waiting message that has this key, this fairness key and this
        /// client's API key.
        pub fn replace(mut self, key: impl Into<String>) -> Self {
            self.draft().job().replace = Some(key.into());
            self
        }

        /// Keeps its outcome for this long after its end, even if its queue keeps none.
        pub fn keep_result(mut self, time: std::time::Duration) -> Self {
            self.draft().job().keep_ms = Some($crate::fila::time::millis(time));
            self
        }
    };
}
pub(super) use options;

/// One message of a [batch](crate::fila::Client::enqueue_batch). A bare payload converts into it.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewMessage {
    pub(super) fields: wire::NewMessage,
    /// In their wire form, not yet checked.
    pub(super) headers: Vec<u8>,
}

impl NewMessage {
    /// A message with this payload, of at most 8 MiB.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        let fields = wire::NewMessage { payload: payload.into(), ..Default::default() };
        Self { fields, headers: Vec::new() }
    }

    fn draft(&mut self) -> &mut Self {
        self
    }

    pub(super) fn job(&mut self) -> &mut wire::JobOptions {
        self.fields.job.get_or_insert_default()
    }

    options!();

    /// Checks every limit here, so that one bad message cannot fail the batch it would join.
    pub(super) fn check(mut self) -> Result<wire::NewMessage, CallError> {
        if !self.headers.is_empty() {
            self.fields.headers =
                Headers::from_wire(self.headers.into()).map_err(CallError::invalid)?;
        }
        self.fields.job.take_if(|job| **job == wire::JobOptions::default());
        trace::inject(&mut self.fields.headers);
        self.fields.check().map_err(CallError::invalid)?;
        Ok(self.fields)
    }
}

impl<T: Into<Bytes>> From<T> for NewMessage {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

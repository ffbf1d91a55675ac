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
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// // However much acme enqueues, other tenants get their turns.
        /// fila.enqueue("emails", "Welcome!").fairness_key("acme").await?;
        /// # Ok(()) }
        /// ```
        pub fn fairness_key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.fairness_key = Some(key.into());
            self
        }

        /// The size of its key's share from now on, from 1 to 1000.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// // While both have a backlog, acme gets five deliveries for each of a key with weight 1.
        /// fila.enqueue("emails", "Welcome!").fairness_key("acme").weight(5).await?;
        /// # Ok(()) }
        /// ```
        pub fn weight(mut self, weight: u16) -> Self {
            self.draft().fields.weight = Some(weight);
            self
        }

        /// Adds a header. A message has at most 128, and 64 KiB of them in all.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// fila.enqueue("emails", "Welcome!").header("to", "ada@example.com").await?;
        /// # Ok(()) }
        /// ```
        pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
            use felix_fila_wire::codec::Put;
            let headers = &mut self.draft().headers;
            headers.put_sized(name.as_ref().as_bytes());
            headers.put_sized(value.as_ref().as_bytes());
            self
        }

        /// Adds several headers.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client, job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
        /// fila.enqueue("audit", job.payload().clone()).headers(job.headers().iter()).await?;
        /// # Ok(()) }
        /// ```
        pub fn headers(
            self,
            headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        ) -> Self {
            headers.into_iter().fold(self, |this, (name, value)| this.header(name, value))
        }

        /// Holds it back for this long, up to a year.
        ///
        /// ```no_run
        /// # use std::time::Duration;
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// fila.enqueue("emails", "How is it going?").delay(Duration::from_secs(86_400)).await?;
        /// # Ok(()) }
        /// ```
        pub fn delay(mut self, delay: std::time::Duration) -> Self {
            self.draft().fields.delay_ms = Some($crate::fila::time::millis(delay));
            self
        }

        /// Expires it this long after the enqueue, up to a year.
        ///
        /// ```no_run
        /// # use std::time::Duration;
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// fila.enqueue("sms", "Your code is 4821").ttl(Duration::from_secs(300)).await?;
        /// # Ok(()) }
        /// ```
        pub fn ttl(mut self, ttl: std::time::Duration) -> Self {
            self.draft().fields.ttl_ms = Some($crate::fila::time::millis(ttl));
            self
        }

        /// Makes a repeat of `key` within the queue's dedup window return the first message's id
        /// and add nothing.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// let first = fila.enqueue("charges", "order 17").idempotency_key("order-17").await?;
        /// let again = fila.enqueue("charges", "order 17").idempotency_key("order-17").await?;
        /// assert!(again.duplicate && again.id == first.id);
        /// # Ok(()) }
        /// ```
        pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.idempotency_key = Some(key.into());
            self
        }

        /// Holds it back until this time, by the broker's clock. A past time is now.
        ///
        /// ```no_run
        /// # use std::time::{Duration, SystemTime};
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// let new_year = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000);
        /// fila.enqueue("emails", "Happy 2030!").at(new_year).await?;
        /// # Ok(()) }
        /// ```
        pub fn at(mut self, time: std::time::SystemTime) -> Self {
            self.draft().job().at = Some($crate::fila::time::to_unix(time));
            self
        }

        /// What it counts for where shares or throttles are of costs: 1 by default.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// fila.enqueue("prompts", "Summarize this book").cost(4000).await?; // about so many tokens
        /// # Ok(()) }
        /// ```
        pub fn cost(mut self, cost: u32) -> Self {
            self.draft().job().cost = Some(cost);
            self
        }

        /// Its rank among its fairness key's messages, the highest first: 0 by default.
        ///
        /// ```no_run
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// // It overtakes acme's newsletter, and takes nothing from other tenants.
        /// fila.enqueue("emails", "Reset your password").fairness_key("acme").priority(9).await?;
        /// # Ok(()) }
        /// ```
        pub fn priority(mut self, priority: i16) -> Self {
            self.draft().job().priority = priority;
            self
        }

        /// Takes the place of the waiting message that has this key, this fairness key and this
        /// client's API key.
        ///
        /// ```no_run
        /// # use std::time::Duration;
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// // Index the page once, 5 s after its last edit.
        /// fila.enqueue("index", "page 7").replace("page-7").delay(Duration::from_secs(5)).await?;
        /// # Ok(()) }
        /// ```
        pub fn replace(mut self, key: impl Into<String>) -> Self {
            self.draft().job().replace = Some(key.into());
            self
        }

        /// Keeps its outcome for this long after its end, even if its queue keeps none.
        ///
        /// ```no_run
        /// # use std::time::Duration;
        /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
        /// let id = fila.enqueue("exports", "invoices").keep_result(Duration::from_secs(600)).await?.id;
        /// let result = fila.job("exports", id).wait().await?.result();
        /// # Ok(()) }
        /// ```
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
    ///
    /// ```no_run
    /// # use felix_fila::fila::NewMessage;
    /// # async fn example(fila: felix_fila::fila::Client) {
    /// // It has the options of a single enqueue.
    /// let urgent = NewMessage::new("Reset your password").fairness_key("acme").priority(9);
    /// let results = fila.enqueue_batch("emails", [urgent, "Welcome!".into()]).await;
    /// # }
    /// ```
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

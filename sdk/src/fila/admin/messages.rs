//! The admin calls on a queue's messages: peek, purge and redrive.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use felix_fila_wire::fila::admin::{self as wire, Call, PAGE};

use super::Admin;
use crate::Headers;
use crate::fila::error::CallError;
use crate::fila::time::from_unix;
use crate::fila::{AdminError, Cause, MessageId};

type Calling<T> = Pin<Box<dyn Future<Output = Result<T, AdminError>> + Send>>;

/// A look at a queue's oldest messages. Chain its options, then await it.
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// for message in admin.peek("emails.dlq").key("acme").count(100).await? {
///     println!("{}: {:?}", message.id, message.cause);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until this is awaited"]
pub struct Peek {
    admin: Admin,
    queue: String,
    count: usize,
    key: Option<String>,
}

impl Peek {
    pub(super) fn new(admin: Admin, queue: String) -> Self {
        Self { admin, queue, count: 10, key: None }
    }

    /// The most messages to show: 10 by default.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let oldest = admin.peek("emails").count(1).await?.pop();
    /// # Ok(()) }
    /// ```
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }

    /// Only the messages of this fairness key.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let failures_of_acme = admin.peek("emails.dlq").key("acme").await?;
    /// # Ok(()) }
    /// ```
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl IntoFuture for Peek {
    type Output = Result<Vec<Peeked>, AdminError>;
    type IntoFuture = Calling<Vec<Peeked>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let page = |after, left: usize| {
                let count = left.min(PAGE as usize) as u32;
                Call::Peek { queue: self.queue.clone(), count, key: self.key.clone(), after }
            };
            let messages = self.admin.list(self.count, page).await?;
            let messages: Option<_> = messages.into_iter().map(Peeked::from_wire).collect();
            messages.ok_or_else(|| CallError::misanswered().into())
        })
    }
}

/// A message seen without leasing it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peeked {
    /// Its id.
    pub id: MessageId,
    /// Its fairness key.
    pub fairness_key: Option<String>,
    /// Whether it is leased.
    pub in_flight: bool,
    /// How many attempts have failed.
    pub attempts: u32,
    /// When it was enqueued.
    pub enqueued_at: SystemTime,
    /// When its delay or backoff ends.
    pub due_at: Option<SystemTime>,
    /// When its TTL runs out.
    pub expires_at: Option<SystemTime>,
    /// Why it died, if it is in a dead-letter queue.
    pub cause: Option<Cause>,
    /// Its headers.
    pub headers: Headers,
    /// The attributes that `on_enqueue` gave it.
    pub attributes: BTreeMap<String, String>,
    /// Its payload.
    pub payload: Bytes,
}

impl Peeked {
    fn from_wire(message: wire::Peeked) -> Option<Self> {
        Some(Self {
            id: message.id,
            fairness_key: message.fairness_key,
            in_flight: message.in_flight,
            attempts: message.attempts,
            enqueued_at: from_unix(message.enqueued_at),
            due_at: message.due_at.map(from_unix),
            expires_at: message.expires_at.map(from_unix),
            cause: message.cause.map(Cause::from_wire),
            headers: Headers::from_pairs(message.headers).ok()?,
            attributes: message.attributes,
            payload: BASE64_STANDARD.decode(message.payload_base64).ok()?.into(),
        })
    }
}

/// A purge. Awaiting it gives the number of messages deleted; the client's timeout does not cut
/// it short.
#[derive(Debug)]
#[must_use = "nothing happens until this is awaited"]
pub struct Purge {
    admin: Admin,
    queue: String,
    key: Option<String>,
}

impl Purge {
    pub(super) fn new(admin: Admin, queue: String) -> Self {
        Self { admin, queue, key: None }
    }

    /// Only the messages of this fairness key.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let deleted = admin.purge("emails").key("spammer").await?;
    /// # Ok(()) }
    /// ```
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl IntoFuture for Purge {
    type Output = Result<u64, AdminError>;
    type IntoFuture = Calling<u64>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { admin, queue, key } = self;
        Box::pin(async move { admin.call(Call::Purge { queue, key }).await })
    }
}

/// A redrive. Each message moves atomically, keeps its id and starts its attempts and the queue's
/// TTL again. Awaiting it gives the number moved; the client's timeout does not cut it short.
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// let moved = admin.redrive("emails.dlq").key("acme").await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until this is awaited"]
pub struct Redrive {
    admin: Admin,
    queue: String,
    count: Option<u64>,
    key: Option<String>,
}

impl Redrive {
    pub(super) fn new(admin: Admin, queue: String) -> Self {
        Self { admin, queue, count: None, key: None }
    }

    /// At most this many messages, instead of all.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // Try the fix on a few first.
    /// let moved = admin.redrive("emails.dlq").count(10).await?;
    /// # Ok(()) }
    /// ```
    pub fn count(mut self, count: u64) -> Self {
        self.count = Some(count);
        self
    }

    /// Only the messages of this fairness key.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // Their endpoint works again.
    /// let moved = admin.redrive("webhooks.dlq").key("acme").await?;
    /// # Ok(()) }
    /// ```
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl IntoFuture for Redrive {
    type Output = Result<u64, AdminError>;
    type IntoFuture = Calling<u64>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { admin, queue, count, key } = self;
        Box::pin(async move { admin.call(Call::Redrive { queue, count, key }).await })
    }
}

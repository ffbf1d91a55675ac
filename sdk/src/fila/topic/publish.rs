//! A record on its way to a topic, and its confirmation.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use felix_fila_wire::codec::Put;
use felix_fila_wire::fila::{Request, Response, Sequence, WireError, limits};
use felix_fila_wire::records::Records;
use felix_fila_wire::topic::{self as wire, Append, Appended};

use super::Topic;
use crate::Headers;
use crate::fila::error::CallError;
use crate::fila::produce::{Item, Pending};
use crate::fila::{PublishError, trace};

/// The options of a record, for a builder with a `draft()` that gives its [`NewRecord`].
macro_rules! options {
    () => {
        /// Its stream, in which it gets the next sequence number. By default that has the topic's
        /// name.
        ///
        /// ```no_run
        /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
        /// let seq = orders.publish("paid").stream("orders.17").await?.seq; // counts within order 17
        /// # Ok(()) }
        /// ```
        pub fn stream(mut self, stream: impl Into<String>) -> Self {
            self.draft().fields.stream = Some(stream.into());
            self
        }

        /// Its key, of 1 to 256 bytes, which is its fairness key in a bound queue.
        ///
        /// ```no_run
        /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
        /// orders.publish("order 17 is paid").key("acme").await?;
        /// # Ok(()) }
        /// ```
        pub fn key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.key = Some(key.into());
            self
        }

        /// Adds a header. A record has at most 128, and 64 KiB of them in all.
        ///
        /// ```no_run
        /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
        /// orders.publish("order 17 is paid").header("schema", "2").await?;
        /// # Ok(()) }
        /// ```
        pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
            let headers = &mut self.draft().headers;
            [name.as_ref(), value.as_ref()].iter().for_each(|it| headers.put_sized(it.as_bytes()));
            self
        }

        /// Adds several headers.
        ///
        /// ```no_run
        /// # async fn example(job: felix_fila::fila::Job, orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
        /// orders.publish(job.payload().clone()).headers(job.headers().iter()).await?;
        /// # Ok(()) }
        /// ```
        pub fn headers(
            self,
            headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        ) -> Self {
            headers.into_iter().fold(self, |this, (name, value)| this.header(name, value))
        }

        /// Makes a repeat of `key` in the same stream, within ten minutes, give the first record's
        /// place and add nothing.
        ///
        /// ```no_run
        /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
        /// if orders.publish("order 17 is paid").idempotency_key("paid-17").await?.duplicate {
        ///     println!("it was there already");
        /// }
        /// # Ok(()) }
        /// ```
        pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
            self.draft().fields.idempotency_key = Some(key.into());
            self
        }
    };
}

/// One record of a [batch](Topic::publish_batch). A bare payload converts into it.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewRecord {
    fields: Append,
    /// In their wire form, not yet checked.
    headers: Vec<u8>,
    payload: Bytes,
}

impl NewRecord {
    /// A record with this payload, of at most 8 MiB.
    ///
    /// ```no_run
    /// # use felix_fila::fila::NewRecord;
    /// # async fn example(orders: felix_fila::fila::Topic) {
    /// // It has the options of a single publish.
    /// let records = ["paid", "sent"].map(|step| NewRecord::new(step).stream("orders.17"));
    /// let results = orders.publish_batch(records).await;
    /// # }
    /// ```
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { fields: Append::default(), headers: Vec::new(), payload: payload.into() }
    }

    fn draft(&mut self) -> &mut Self {
        self
    }

    options!();

    /// Checks every limit here, so that one bad record cannot fail the batch it would join.
    pub(super) fn check(self) -> Result<Append, CallError> {
        let mut headers = Headers::from_wire(self.headers.into()).map_err(CallError::invalid)?;
        trace::inject(&mut headers);
        let records = Records::of(&headers, &self.payload);
        let append = Append { records, ..self.fields };
        append.check().map(|()| append).map_err(CallError::invalid)
    }
}

impl<T: Into<Bytes>> From<T> for NewRecord {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

/// One record on its way to a topic. Chain its options, then await it.
///
/// Calls from all of a client's tasks share batches. The SDK's own resends never make a second
/// record, and the records of one topic keep the order in which they were sent.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Publish<'a> {
    topic: &'a Topic,
    record: NewRecord,
}

impl<'a> Publish<'a> {
    pub(super) fn new(topic: &'a Topic, record: NewRecord) -> Self {
        Self { topic, record }
    }

    fn draft(&mut self) -> &mut NewRecord {
        &mut self.record
    }

    options!();

    /// Sends the record now, and returns its confirmation to await later. This is how one task keeps
    /// many in flight.
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let pending: Vec<_> = (0..1000).map(|n| orders.publish(n.to_string()).send()).collect();
    /// for record in pending {
    ///     record.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send(self) -> PendingPublish {
        PendingPublish(Pending::start(&self.topic.publisher, &self.topic.name, self.record.check()))
    }
}

impl IntoFuture for Publish<'_> {
    type Output = Result<Published, PublishError>;
    type IntoFuture = PendingPublish;

    fn into_future(self) -> PendingPublish {
        self.send()
    }
}

/// A record that is on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// Its place in the topic.
    pub position: u64,
    /// Its place in its stream.
    pub seq: u64,
    /// Its idempotency key was seen before: nothing was added, and these are the first record's.
    pub duplicate: bool,
}

/// The confirmation of a record that is on its way.
///
/// A client holds at most 32 MiB of unconfirmed records; later ones wait their turn in these
/// futures. So a record whose future is dropped may or may not be published.
#[must_use = "only its confirmation shows that a record was published"]
pub struct PendingPublish(pub(super) Pending<Append>);

impl Future for PendingPublish {
    type Output = Result<Published, PublishError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let published =
            |Appended { position, seq, duplicate }| Published { position, seq, duplicate };
        self.0.poll(cx).map_ok(published).map_err(Into::into)
    }
}

impl fmt::Debug for PendingPublish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingPublish").finish_non_exhaustive()
    }
}

impl Item for Append {
    type Accepted = Appended;

    fn size_bound(&self) -> usize {
        self.size_bound()
    }

    fn check_target(name: &str) -> Result<(), String> {
        limits::check_name("topic", name)
    }

    fn request(topic: String) -> Request {
        Request::Publish(wire::Publish { topic, ..Default::default() })
    }

    fn parts(request: &mut Request) -> (&mut Vec<Self>, &mut Option<Sequence>) {
        let Request::Publish(publish) = request else { unreachable!("it was made as one") };
        (&mut publish.appends, &mut publish.sequence)
    }

    fn results(response: Response) -> Result<Vec<Result<Appended, WireError>>, CallError> {
        match response {
            Response::Published(results) => Ok(results),
            other => Err(CallError::of(other)),
        }
    }
}

//! A topic: publishing records, and reading them from any position.

mod publish;
mod read;
mod record;

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_wire::topic::{self as wire, Append};

pub use self::publish::{NewRecord, PendingPublish, Publish, Published};
pub use self::read::{Origin, Read, Reader};
pub use self::record::{Gap, Received, Record};
use super::calls::Calls;
use super::error::CallError;
use super::pool::Pool;
use super::produce::{Pending, Producer};
use super::{PublishError, ReadError};

pub(super) type Publisher = Producer<Append>;

/// A handle on a topic: a durable log that any number of readers replay. Clones are cheap.
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use felix_fila::fila::Received;
///
/// let orders = fila.topic("orders");
/// orders.publish("order 17 is paid").stream("orders.acme").key("acme").await?;
///
/// let mut reader = orders.read().await?;
/// loop {
///     match reader.next().await? {
///         Received::Record(record) => println!("{}: {:?}", record.position(), record.payload()),
///         Received::Gap(gap) => println!("missed {:?}", gap.missed()),
///     }
/// }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Topic {
    name: Arc<str>,
    publisher: Arc<Pool<Publisher>>,
    reads: Arc<Pool<Calls>>,
}

impl Topic {
    pub(super) fn new(
        name: &str,
        publisher: Arc<Pool<Publisher>>,
        reads: Arc<Pool<Calls>>,
    ) -> Self {
        Self { name: name.into(), publisher, reads }
    }

    /// Its name.
    ///
    /// ```no_run
    /// # fn example(fila: felix_fila::fila::Client) {
    /// assert_eq!(fila.topic("orders").name(), "orders");
    /// # }
    /// ```
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a record. It is on disk when the call returns.
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let published = orders.publish("order 17 is paid").await?;
    /// println!("it is at position {}", published.position);
    /// # Ok(()) }
    /// ```
    pub fn publish(&self, payload: impl Into<Bytes>) -> Publish<'_> {
        Publish::new(self, NewRecord::new(payload))
    }

    /// Sends `records` at once, in order, and gives the result of each. A batch is not atomic.
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// for result in orders.publish_batch(["order 17 is paid", "order 17 is sent"]).await {
    ///     println!("at position {}", result?.position);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn publish_batch<I: IntoIterator<Item: Into<NewRecord>>>(
        &self,
        records: I,
    ) -> impl Future<Output = Vec<Result<Published, PublishError>>> + Send + use<I> {
        let checked = records.into_iter().map(|record| record.into().check()).collect();
        let pending = Pending::start_all(&self.publisher, &self.name, checked);
        async move {
            let mut results = Vec::with_capacity(pending.len());
            for record in pending {
                results.push(PendingPublish(record).await);
            }
            results
        }
    }

    /// Reads its records, from the oldest unless told otherwise, and then each new one.
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut reader = orders.read().await?;
    /// while let Some(received) = reader.next_stored().await? {
    ///     println!("{received:?}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn read(&self) -> Read {
        Read::new(self.clone())
    }

    /// Sends records that are in their wire form, as a Felix broker has them.
    #[doc(hidden)]
    pub fn append(&self, append: Append) -> PendingPublish {
        let checked = append.check().map(|()| append).map_err(CallError::invalid);
        PendingPublish(Pending::start(&self.publisher, &self.name, checked))
    }

    /// Reads one page in its wire form.
    #[doc(hidden)]
    pub async fn page(&self, read: wire::Read) -> Result<wire::Page, ReadError> {
        Ok(read::page(&mut read::ask(self, read)).await?)
    }
}

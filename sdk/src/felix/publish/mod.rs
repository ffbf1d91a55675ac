//! Publishing: calls fill the queues of a pool of workers, each with a QUIC stream to each broker.

mod chunker;
mod draft;
mod numbers;
mod outbox;
mod publish_stream;
mod queue;
mod request;
mod unacked;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use draft::Body;
use felix_fila_admission::Budget;
use felix_fila_wire::felix::control::MAX_REQUEST_STREAMS;
use felix_fila_wire::records::Records;
use outbox::Outbox;
pub use request::{PendingPublish, Publish, PublishFuture, Receipt};

use super::pool::ConnectionPool;
use super::{Flushed, PublishError, Sharding, place};

/// Publishes events. Clones share their connections and their in-flight budget.
///
/// Calls that are made while earlier ones wait to be written are sent as one batch, whichever
/// tasks they come from. No timer is involved: a lone event leaves at once.
#[derive(Debug, Clone)]
pub struct Publisher(Arc<Workers>);

#[derive(Debug)]
struct Workers {
    connections: Arc<ConnectionPool>,
    outboxes: Vec<Arc<Outbox>>,
    turn: AtomicUsize,
}

impl Publisher {
    pub(super) fn new(connections: Arc<ConnectionPool>) -> Self {
        let config = &connections.config;
        let budget = Budget::new("publish_inflight_bytes", config.publish_inflight_bytes);
        let streams = config.publish_streams_per_conn.min(MAX_REQUEST_STREAMS);
        let outboxes = (0..config.publish_conn_pool * streams)
            .map(|index| index % config.publish_conn_pool)
            .map(|slot| Outbox::new(connections.clone(), slot, budget.clone(), worker::spawn))
            .map(Arc::new)
            .collect();
        Self(Arc::new(Workers { connections, outboxes, turn: 0.into() }))
    }

    /// Publishes one event. Awaited as it is, this returns once the broker has confirmed it.
    ///
    /// ```no_run
    /// # async fn example(publisher: felix_fila::felix::Publisher) -> Result<(), Box<dyn std::error::Error>> {
    /// publisher.publish("prices.eur", "1.08").await?;
    /// publisher.publish("prices.eur", "1.09").header("source", "ecb").no_ack().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn publish<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> Publish<'a> {
        Publish::new(self, stream, Body::One(payload.into()), false)
    }

    /// Publishes several events to one stream, in order. The broker takes all of them or none.
    ///
    /// ```no_run
    /// # async fn example(publisher: felix_fila::felix::Publisher) -> Result<(), Box<dyn std::error::Error>> {
    /// publisher.publish_batch("prices.eur", ["1.08", "1.09"]).await?;
    /// # Ok(()) }
    /// ```
    pub fn publish_batch<'a>(
        &'a self,
        stream: &'a str,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Publish<'a> {
        Publish::new(self, stream, Body::many(stream, payloads), false)
    }

    /// Publishes events that are in their wire form, as a broker has them.
    #[doc(hidden)]
    pub fn publish_records<'a>(&'a self, stream: &'a str, records: &Records) -> Publish<'a> {
        Publish::new(self, stream, Body::of(stream, records), false)
    }

    /// As [`publish`](Self::publish), but the request travels as JSON, which is slower.
    /// Subscribers get the same bytes either way.
    ///
    /// ```no_run
    /// # async fn example(publisher: felix_fila::felix::Publisher) -> Result<(), Box<dyn std::error::Error>> {
    /// // The payload itself need not be JSON, and is not changed.
    /// publisher.publish_json("prices.eur", "1.08").await?;
    /// # Ok(()) }
    /// ```
    pub fn publish_json<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> Publish<'a> {
        Publish::new(self, stream, Body::One(payload.into()), true)
    }

    /// As [`publish_batch`](Self::publish_batch), but the request travels as JSON.
    ///
    /// ```no_run
    /// # async fn example(publisher: felix_fila::felix::Publisher) -> Result<(), Box<dyn std::error::Error>> {
    /// publisher.publish_batch_json("prices.eur", ["1.08", "1.09"]).await?;
    /// # Ok(()) }
    /// ```
    pub fn publish_batch_json<'a>(
        &'a self,
        stream: &'a str,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Publish<'a> {
        Publish::new(self, stream, Body::many(stream, payloads), true)
    }

    /// Waits until the broker has admitted or shed everything published so far, and reports how
    /// many un-acked events it shed since the last flush. In a cluster, those that reached a broker
    /// just after their stream had left it count as shed.
    ///
    /// It fails if un-acked events since the last flush may have been lost with a connection, or
    /// were refused for want of a grant.
    ///
    /// ```no_run
    /// # async fn example(publisher: felix_fila::felix::Publisher) -> Result<(), Box<dyn std::error::Error>> {
    /// publisher.publish("ticks", "1").no_ack().await?;
    /// assert_eq!(publisher.flush().await?.shed, 0);
    /// # Ok(()) }
    /// ```
    pub async fn flush(&self) -> Result<Flushed, PublishError> {
        self.0.connections.check_publish(1)?;
        let replies: Vec<_> = self.0.outboxes.iter().filter_map(|outbox| outbox.flush()).collect();
        let mut total = Flushed::default();
        for reply in replies {
            total.shed += reply.wait().await.clone()?;
        }
        Ok(total)
    }

    #[inline]
    fn outbox(&self, stream: &str) -> &Arc<Outbox> {
        let Workers { connections, outboxes, turn } = &*self.0;
        &outboxes[match connections.config.publish_sharding {
            Sharding::HashStream => place(stream.as_bytes(), outboxes.len()),
            Sharding::RoundRobin => turn.fetch_add(1, Relaxed) % outboxes.len(),
        }]
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.outboxes.iter().for_each(|outbox| outbox.finish());
    }
}

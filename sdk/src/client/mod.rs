//! One handle on both brokers.

mod builder;

use bytes::Bytes;

pub use self::builder::{ClientBuilder, ConnectError};
#[cfg(feature = "felix")]
use crate::felix;
#[cfg(feature = "fila")]
use crate::fila;

/// A client of Felix, of Fila, or of both. It reconnects by itself, and clones are cheap.
///
/// A call to a broker that was given no address fails with an error that says so.
#[derive(Debug, Clone)]
pub struct Client {
    #[cfg(feature = "felix")]
    felix: felix::ClusterClient,
    #[cfg(feature = "fila")]
    fila: fila::Client,
}

impl Client {
    /// Starts a client, which needs the address of at least one broker.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

#[cfg(feature = "felix")]
impl Client {
    /// Publishes one event to Felix. See [`felix::Client::publish`].
    pub fn publish<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> felix::Publish<'a> {
        self.felix.publish(stream, payload)
    }

    /// Publishes several events together. See [`felix::Client::publish_batch`].
    pub fn publish_batch<'a>(
        &'a self,
        stream: &'a str,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> felix::Publish<'a> {
        self.felix.publish_batch(stream, payloads)
    }

    /// Subscribes to a stream or a pattern. See [`felix::Client::subscribe`].
    pub fn subscribe<'a>(&'a self, pattern: &'a str) -> felix::Subscribe<'a> {
        self.felix.subscribe(pattern)
    }

    /// Publishes a request, and gives its first reply. See [`felix::Client::request`].
    pub fn request<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> felix::Request<'a> {
        self.felix.request(stream, payload)
    }

    /// Answers a request. See [`felix::Client::reply`].
    pub fn reply<'a>(
        &'a self,
        request: &'a felix::Event,
        payload: impl Into<Bytes>,
    ) -> felix::Publish<'a> {
        self.felix.reply(request, payload)
    }

    /// Felix's cache.
    pub fn cache(&self) -> felix::Cache {
        self.felix.cache()
    }

    /// The Felix half, with its other calls: `admin`, `flush` and `close` among them.
    pub fn felix(&self) -> &felix::ClusterClient {
        &self.felix
    }
}

#[cfg(feature = "fila")]
impl Client {
    /// Adds a message to a queue of Fila. See [`fila::Enqueue`].
    pub fn enqueue<'a>(&'a self, queue: &'a str, payload: impl Into<Bytes>) -> fila::Enqueue<'a> {
        self.fila.enqueue(queue, payload)
    }

    /// Adds several messages, in order. See [`fila::Client::enqueue_batch`].
    pub fn enqueue_batch<I: IntoIterator<Item: Into<fila::NewMessage>>>(
        &self,
        queue: &str,
        messages: I,
    ) -> impl Future<Output = Vec<Result<fila::Enqueued, fila::EnqueueError>>> + Send + use<I> {
        self.fila.enqueue_batch(queue, messages)
    }

    /// Runs a function on each message of a queue. See [`fila::Worker`].
    pub fn worker(&self, queue: impl Into<String>) -> fila::Worker {
        self.fila.worker(queue)
    }

    /// Receives a queue's messages as a stream. See [`fila::Consume`].
    pub fn consume(&self, queue: impl Into<String>) -> fila::Consume {
        self.fila.consume(queue)
    }

    /// Takes a few messages once. See [`fila::LeaseRequest`].
    pub fn lease(&self, queue: impl Into<String>) -> fila::LeaseRequest {
        self.fila.lease(queue)
    }

    /// The lease behind `token`, to ack, nack, extend or release it.
    pub fn settle(&self, token: &fila::LeaseToken) -> fila::Lease {
        self.fila.settle(token)
    }

    /// A topic of Fila, to publish to and read. See [`fila::Topic`].
    pub fn topic(&self, name: impl AsRef<str>) -> fila::Topic {
        self.fila.topic(name)
    }

    /// The Fila half, with its `admin`.
    pub fn fila(&self) -> &fila::Client {
        &self.fila
    }
}

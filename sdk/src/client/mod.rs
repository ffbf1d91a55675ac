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
    ///
    /// ```no_run
    /// # use felix_fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// # #[cfg(all(feature = "felix", feature = "fila"))]
    /// let client = Client::builder().felix("localhost:5000").fila("localhost:5555").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

#[cfg(feature = "felix")]
impl Client {
    /// Publishes one event to Felix. See [`felix::Client::publish`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish("prices.eur", "1.08").header("source", "ecb").await?;
    /// # Ok(()) }
    /// ```
    pub fn publish<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> felix::Publish<'a> {
        self.felix.publish(stream, payload)
    }

    /// Publishes several events together. See [`felix::Client::publish_batch`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish_batch("prices.eur", ["1.08", "1.09"]).await?; // all or none
    /// # Ok(()) }
    /// ```
    pub fn publish_batch<'a>(
        &'a self,
        stream: &'a str,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> felix::Publish<'a> {
        self.felix.publish_batch(stream, payloads)
    }

    /// Subscribes to a stream or a pattern. See [`felix::Client::subscribe`].
    ///
    /// ```no_run
    /// # use felix_fila::Received;
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut prices = client.subscribe("prices.*").await?;
    /// while let Some(item) = prices.next().await {
    ///     match item? {
    ///         Received::Event(event) => println!("{}: {:?}", event.stream(), event.payload()),
    ///         Received::Gap(gap) => println!("missed {:?} events", gap.missed()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn subscribe<'a>(&'a self, pattern: &'a str) -> felix::Subscribe<'a> {
        self.felix.subscribe(pattern)
    }

    /// Publishes a request, and gives its first reply. See [`felix::Client::request`].
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let reply = client.request("quotes", "eur").timeout(Duration::from_secs(1)).await?;
    /// println!("{:?}", reply.payload());
    /// # Ok(()) }
    /// ```
    pub fn request<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> felix::Request<'a> {
        self.felix.request(stream, payload)
    }

    /// Answers a request. See [`felix::Client::reply`].
    ///
    /// ```no_run
    /// # use felix_fila::Received;
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut requests = client.subscribe("quotes").group("quoters").await?;
    /// while let Some(item) = requests.next().await {
    ///     if let Received::Event(request) = item? {
    ///         client.reply(&request, "1.08").await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn reply<'a>(
        &'a self,
        request: &'a felix::Event,
        payload: impl Into<Bytes>,
    ) -> felix::Publish<'a> {
        self.felix.reply(request, payload)
    }

    /// Felix's cache.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.cache().put("session:7", "ada").ttl(Duration::from_secs(60)).await?;
    /// let user = client.cache().get("session:7").await?;
    /// # Ok(()) }
    /// ```
    pub fn cache(&self) -> felix::Cache {
        self.felix.cache()
    }

    /// The Felix half, with its other calls: `admin`, `flush` and `close` among them.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // Before the process exits:
    /// client.felix().flush().await?;
    /// client.felix().close().await;
    /// # Ok(()) }
    /// ```
    pub fn felix(&self) -> &felix::ClusterClient {
        &self.felix
    }
}

#[cfg(feature = "fila")]
impl Client {
    /// Adds a message to a queue of Fila. See [`fila::Enqueue`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let id = client.enqueue("emails", "Welcome!").fairness_key("acme").await?.id;
    /// # Ok(()) }
    /// ```
    pub fn enqueue<'a>(&'a self, queue: &'a str, payload: impl Into<Bytes>) -> fila::Enqueue<'a> {
        self.fila.enqueue(queue, payload)
    }

    /// Adds several messages, in order. See [`fila::Client::enqueue_batch`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// for result in client.enqueue_batch("thumbnails", ["a.png", "b.png"]).await {
    ///     println!("{} is on disk", result?.id);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn enqueue_batch<I: IntoIterator<Item: Into<fila::NewMessage>>>(
        &self,
        queue: &str,
        messages: I,
    ) -> impl Future<Output = Vec<Result<fila::Enqueued, fila::EnqueueError>>> + Send + use<I> {
        self.fila.enqueue_batch(queue, messages)
    }

    /// Runs a function on each message of a queue. See [`fila::Worker`].
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let emails = client.worker("emails").concurrency(32);
    /// emails.run(|job| async move { send(job.payload()).await }).await?;
    /// # Ok(()) }
    /// ```
    pub fn worker(&self, queue: impl Into<String>) -> fila::Worker {
        self.fila.worker(queue)
    }

    /// Receives a queue's messages as a stream. See [`fila::Consume`].
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut emails = client.consume("emails").await?;
    /// while let Some(delivery) = emails.next().await.transpose()? {
    ///     send(delivery.payload()).await?;
    ///     delivery.ack().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn consume(&self, queue: impl Into<String>) -> fila::Consume {
        self.fila.consume(queue)
    }

    /// Takes a few messages once. See [`fila::LeaseRequest`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// for delivery in client.lease("reports").max(10).await? {
    ///     println!("{}", delivery.token()); // for whoever does the work
    /// }
    /// # Ok(()) }
    /// ```
    pub fn lease(&self, queue: impl Into<String>) -> fila::LeaseRequest {
        self.fila.lease(queue)
    }

    /// The lease behind `token`, to ack, nack, extend or release it.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client, token: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// client.settle(&token.parse()?).ack().await?;
    /// # Ok(()) }
    /// ```
    pub fn settle(&self, token: &fila::LeaseToken) -> fila::Lease {
        self.fila.settle(token)
    }

    /// A topic of Fila, to publish to and read. See [`fila::Topic`].
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.topic("orders").publish("order 17 is paid").key("acme").await?;
    /// # Ok(()) }
    /// ```
    pub fn topic(&self, name: impl AsRef<str>) -> fila::Topic {
        self.fila.topic(name)
    }

    /// The Fila half, with its `admin`.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.fila().admin().create_queue("emails", felix_fila::fila::QueueSettings::new()).await?;
    /// # Ok(()) }
    /// ```
    pub fn fila(&self) -> &fila::Client {
        &self.fila
    }
}

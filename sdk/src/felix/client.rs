//! The handle that every Felix call starts from.

use std::sync::Arc;

use bytes::Bytes;
use felix_fila_auth::ReplyKey;

use super::pool::ConnectionPool;
use super::request::{self, Requester};
use super::subscribe::EventPool;
use super::{
    Admin, Cache, ClientConfig, ConnectError, Event, Flushed, Publish, PublishError, Publisher,
    ReconnectPolicy, Request, Subscribe, SubscribeError,
};

/// A client of one Felix broker. It never reconnects, and in a cluster it reports redirects and
/// sees only that broker's streams. [`ClusterClient`](super::ClusterClient) follows them.
///
/// Clones share their connections, which close when the last clone and the last subscription are
/// dropped.
#[derive(Debug, Clone)]
pub struct Client {
    events: Arc<EventPool>,
    publisher: Publisher,
    requester: Arc<Requester>,
    cache: Cache,
}

impl Client {
    /// Connects to the broker at `addr`, which is `HOST:PORT`.
    ///
    /// ```no_run
    /// use felix_fila::felix::{Client, ClientConfig};
    ///
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = Client::connect("localhost:5000", ClientConfig::from_env()?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect(
        addr: impl AsRef<str>,
        config: ClientConfig,
    ) -> Result<Self, ConnectError> {
        Self::open([addr], config, None).await
    }

    pub(super) async fn open(
        seeds: impl IntoIterator<Item: AsRef<str>>,
        config: ClientConfig,
        reconnect: Option<ReconnectPolicy>,
    ) -> Result<Self, ConnectError> {
        felix_fila_config::validate(&config).map_err(super::ConfigError::from)?;
        let connections = ConnectionPool::new(seeds, config, reconnect);
        connections.map().any(0).router(&connections, 0).await?;
        Ok(Self::over(connections))
    }

    pub(super) fn over(connections: Arc<ConnectionPool>) -> Self {
        let events = Arc::new(EventPool::new(connections.clone()));
        Self {
            requester: Arc::new(Requester::new(events.clone())),
            events,
            publisher: Publisher::new(connections.clone()),
            cache: Cache::new(connections),
        }
    }

    /// Publishes one event, as [`Publisher::publish`] does.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish("prices.eur", "1.08").await?; // the broker has confirmed it
    /// # Ok(()) }
    /// ```
    pub fn publish<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> Publish<'a> {
        self.publisher.publish(stream, payload)
    }

    /// Publishes several events together, as [`Publisher::publish_batch`] does.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish_batch("numbers", (1..=100).map(|n| n.to_string())).await?;
    /// # Ok(()) }
    /// ```
    pub fn publish_batch<'a>(
        &'a self,
        stream: &'a str,
        payloads: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Publish<'a> {
        self.publisher.publish_batch(stream, payloads)
    }

    /// Waits until the broker has everything published so far, as [`Publisher::flush`] does.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// for tick in 0..1000 {
    ///     client.publish("ticks", tick.to_string()).no_ack().await?;
    /// }
    /// println!("{} were shed", client.flush().await?.shed);
    /// # Ok(()) }
    /// ```
    pub async fn flush(&self) -> Result<Flushed, PublishError> {
        self.publisher.flush().await
    }

    /// The publishing half of this client.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) {
    /// let publisher = client.publisher();
    /// tokio::spawn(async move { publisher.publish("status", "up").await });
    /// # }
    /// ```
    pub fn publisher(&self) -> Publisher {
        self.publisher.clone()
    }

    /// Subscribes to a stream, or to a pattern in which `*` stands for one part of a name and a
    /// final `>` for the rest. The subscription is live when the `await` returns.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let live = client.subscribe("prices.*").await?;
    /// let replayed = client.subscribe("prices.eur").from_earliest().await?;
    /// # Ok(()) }
    /// ```
    pub fn subscribe<'a>(&'a self, pattern: &'a str) -> Subscribe<'a> {
        Subscribe::new(&self.events, pattern)
    }

    /// Publishes a request, and gives its first reply.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let price = client.request("quotes", "eur").await?;
    /// println!("{:?}", price.payload());
    /// # Ok(()) }
    /// ```
    pub fn request<'a>(&'a self, stream: &'a str, payload: impl Into<Bytes>) -> Request<'a> {
        Request::new(&self.requester, self.publish(stream, payload))
    }

    /// Answers an event that [is a request](Event::reply_to), within two minutes of when it was made.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut requests = client.subscribe("quotes").group("quoters").await?;
    /// while let Some(received) = requests.next().await {
    ///     if let felix_fila::Received::Event(request) = received? {
    ///         client.reply(&request, "1.08").await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn reply<'a>(&'a self, request: &'a Event, payload: impl Into<Bytes>) -> Publish<'a> {
        request::reply(&self.publisher, request, payload.into())
    }

    /// For a broker, the key that proves the addresses of an `inbox` which its client `owner` has.
    #[doc(hidden)]
    pub async fn reply_key(
        &self,
        inbox: &str,
        owner: &str,
    ) -> Result<Option<ReplyKey>, SubscribeError> {
        self.events.reply_key(inbox, Some(owner)).await
    }

    /// The broker's cache.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = client.cache();
    /// cache.put("rate:eur", "1.08").await?;
    /// # Ok(()) }
    /// ```
    pub fn cache(&self) -> Cache {
        self.cache.clone()
    }

    /// The broker's runtime store and statistics.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// println!("{} connections", client.admin().stats().await?.connections);
    /// # Ok(()) }
    /// ```
    pub fn admin(&self) -> Admin {
        Admin::new(self.events.connections.clone())
    }

    /// Closes every connection of this client and its clones, and tells the broker so.
    /// Subscriptions end. [`flush`](Self::flush) first, if un-acked publishes matter.
    ///
    /// Call this before a process exits. A broker that is not told waits out its idle timeout,
    /// and under `block` its publishers wait with it.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// tokio::signal::ctrl_c().await?;
    /// client.flush().await?;
    /// client.close().await;
    /// # Ok(()) }
    /// ```
    pub async fn close(&self) {
        self.events.connections.close().await;
    }
}

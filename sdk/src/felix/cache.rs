//! The broker's cache.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::cache::{self, Operation};
use felix_fila_wire::felix::control::{MAX_REQUEST_STREAMS, Role, check_size};

use super::error::Fault;
use super::link::{Connection, Exchange, Link, Pooled, Slot};
use super::{BoxFuture, CacheError, ConnectError, place};

/// Values in the broker's memory. One may vanish before its time: when the cache is full, or
/// when the broker restarts.
///
/// Requests made at the same time are pipelined.
///
/// ```no_run
/// use std::time::Duration;
///
/// # async fn example(client: felix_fila::felix::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let cache = client.cache();
/// cache.put("session:7", "ada").ttl(Duration::from_secs(60)).await?;
/// assert_eq!(cache.get("session:7").await?, Some("ada".into()));
/// assert!(cache.delete("session:7").await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Cache(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    link: Arc<Link>,
    connections: Vec<Slot<Connection>>,
    streams: Vec<Slot<Stream>>,
}

#[derive(Debug)]
struct Stream {
    exchange: Exchange,
    connection: Arc<Connection>,
}

impl Pooled for Stream {
    fn lost(&self) -> Option<String> {
        self.exchange.lost()
    }
}

impl Cache {
    pub(super) fn new(link: Arc<Link>) -> Self {
        let config = &link.config;
        let connections = Slot::pool(config.cache_conn_pool);
        let each = config.cache_streams_per_conn.min(MAX_REQUEST_STREAMS);
        let streams = Slot::pool(config.cache_conn_pool * each);
        Self(Arc::new(Pool { link, connections, streams }))
    }

    /// Stores a value, replacing the key's value and lifetime.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Put {
        Put { cache: self.clone(), key: key.as_ref().into(), value: value.into(), ttl: None }
    }

    /// The key's value, if it has one.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>, CacheError> {
        Ok(self.0.link.read(|| self.0.call(key.as_ref(), Operation::Get)).await?)
    }

    /// Removes a key, and tells whether it had a value.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool, CacheError> {
        Ok(self.0.call(key.as_ref(), Operation::Delete).await?.is_some())
    }
}

impl Pool {
    async fn call(&self, key: &[u8], operation: Operation) -> Result<Option<Bytes>, Fault> {
        cache::check_key(key).map_err(Fault::invalid)?;
        let index = place(key, self.streams.len());
        let slot = &self.streams[index];
        let stream = self.link.for_call(|| slot.get(&self.link, || self.open(index))).await?;
        let limits = [
            ("the client's max_frame_bytes", self.link.config.max_frame_bytes),
            ("the broker's max_frame_bytes", stream.connection.welcome.max_frame_bytes),
        ];
        let len = operation.frame_len(key);
        check_size("the request", len, limits)?;
        let reply = stream.exchange.call(len, |out, id| operation.put(out, id, key)).await?;
        cache::decode_value(&reply).map_err(Fault::garbled)
    }

    async fn open(&self, index: usize) -> Result<Stream, ConnectError> {
        let slot = &self.connections[index % self.connections.len()];
        let connection = slot.get(&self.link, || self.link.dial(Role::Cache)).await?;
        let limit = ("the client's max_frame_bytes", self.link.config.max_frame_bytes);
        let exchange = Exchange::start(&connection.runtime, connection.open().await?, limit);
        Ok(Stream { exchange, connection })
    }
}

/// A put that is made when it is awaited.
#[derive(Debug)]
#[must_use = "a put does nothing until it is awaited"]
pub struct Put {
    cache: Cache,
    key: Vec<u8>,
    value: Bytes,
    ttl: Option<Duration>,
}

impl Put {
    /// Has the value expire after this long, rounded up to a millisecond.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }
}

impl IntoFuture for Put {
    type Output = Result<(), CacheError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            if self.ttl == Some(Duration::ZERO) {
                let why = "a ttl of zero would store nothing; leave it out to keep the value";
                return Err(Fault::invalid(DecodeError::Invalid(why.into())).into());
            }
            let millis = self.ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000));
            let ttl_ms = millis.try_into().unwrap_or(u64::MAX);
            self.cache.0.call(&self.key, Operation::Put { value: self.value, ttl_ms }).await?;
            Ok(())
        })
    }
}

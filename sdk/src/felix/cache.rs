//! The broker's cache.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::cache::{self, Operation};
use felix_fila_wire::felix::control::{Role, check_size};

use super::connection::Connection;
use super::error::CallError;
use super::exchange::{Exchange, Reply};
use super::pool::{CacheStream, ConnectionPool};
use super::{BoxFuture, CacheError, ConnectError, place};

/// Values in the broker's memory. One may vanish before its time: when the cache is full,
/// when the broker restarts, or when its key moves to another broker.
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
pub struct Cache(Arc<ConnectionPool>);

impl Cache {
    pub(super) fn new(connections: Arc<ConnectionPool>) -> Self {
        Self(connections)
    }

    /// Stores a value, replacing the key's value and lifetime.
    ///
    /// ```no_run
    /// # async fn example(cache: felix_fila::felix::Cache) -> Result<(), Box<dyn std::error::Error>> {
    /// cache.put("rate:eur", "1.08").await?; // until it is replaced, deleted or evicted
    /// # Ok(()) }
    /// ```
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl Into<Bytes>) -> Put {
        Put { cache: self.clone(), key: key.as_ref().into(), value: value.into(), ttl: None }
    }

    /// The key's value, if it has one.
    ///
    /// ```no_run
    /// # async fn example(cache: felix_fila::felix::Cache) -> Result<(), Box<dyn std::error::Error>> {
    /// match cache.get("session:7").await? {
    ///     Some(user) => println!("welcome back, {user:?}"),
    ///     None => println!("please log in"),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>, CacheError> {
        Ok(self.call(key.as_ref(), Operation::Get).await?)
    }

    /// Removes a key, and tells whether it had a value.
    ///
    /// ```no_run
    /// # async fn example(cache: felix_fila::felix::Cache) -> Result<(), Box<dyn std::error::Error>> {
    /// if !cache.delete("session:7").await? {
    ///     println!("it had already expired");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool, CacheError> {
        Ok(self.call(key.as_ref(), Operation::Delete).await?.is_some())
    }

    async fn call(&self, key: &[u8], operation: Operation) -> Result<Option<Bytes>, CallError> {
        cache::check_key(key).map_err(CallError::invalid)?;
        let (mut redirects, mut may_resend) = (0, operation == Operation::Get);
        if let Some(reply) = self.send_at_once(key, &operation) {
            match reply.await {
                Err(why) if self.0.reconnects() && why.is_redirect() => redirects = 1,
                Err(CallError::Lost(_)) if self.0.reconnects() && may_resend => may_resend = false,
                reply => return cache::decode_value(reply?).map_err(CallError::garbled),
            }
        }
        // Boxed, so that the usual call is a small future.
        Box::pin(self.call_patiently(key, &operation, redirects, may_resend)).await
    }

    /// Sends the request if nothing has to be opened, waited for or refused.
    fn send_at_once(&self, key: &[u8], operation: &Operation) -> Option<Reply> {
        let map = self.0.map();
        let node = map.owner(key);
        let stream = node.cache_streams[place(key, *node.cache_width.get()?)].held()?;
        let len = self.check_size(&stream, operation.frame_len(key)).ok()?;
        stream.exchange.use_view(&map.view);
        stream.exchange.try_call(len, |out, id| operation.put(out, id, key))
    }

    async fn call_patiently(
        &self,
        key: &[u8],
        operation: &Operation,
        redirects: u32,
        may_resend: bool,
    ) -> Result<Option<Bytes>, CallError> {
        let ask_owner = || async {
            let stream = self.0.for_call(|| self.stream(key)).await?;
            let len = self.check_size(&stream, operation.frame_len(key))?;
            let reply = stream.exchange.call(len, |out, id| operation.put(out, id, key)).await?;
            cache::decode_value(reply).map_err(CallError::garbled)
        };
        let follow = || self.0.following_after(redirects, ask_owner);
        if may_resend { self.0.read(follow).await } else { follow().await }
    }

    fn check_size(&self, stream: &CacheStream, len: usize) -> Result<usize, CallError> {
        let limits = [
            ("the client's max_frame_bytes", self.0.config.max_frame_bytes),
            ("the broker's max_frame_bytes", stream.connection.welcome.max_frame_bytes),
        ];
        check_size("the request", len, limits)?;
        Ok(len)
    }

    /// The stream that `key` always takes to its broker.
    async fn stream(&self, key: &[u8]) -> Result<Arc<CacheStream>, ConnectError> {
        let (connections, map) = (&*self.0, self.0.map());
        let node = map.owner(key);
        let connect =
            |at: usize| node.cache[at].get(connections, || node.dial(connections, Role::Cache));
        let each = node.cache_streams.len() / node.cache.len();
        let width = match node.cache_width.get() {
            Some(width) => width,
            None => {
                let useful = useful_connections(&*connect(0).await?);
                node.cache_width.get_or_init(|| each * useful.min(node.cache.len()))
            }
        };
        let index = place(key, *width);
        let open = || async {
            let connection = connect(index / each).await?;
            let limit = ("the client's max_frame_bytes", connections.config.max_frame_bytes);
            let exchange =
                Exchange::start(&connection.runtime, connection.open().await?, limit, None);
            Ok(CacheStream { exchange, connection })
        };
        let stream = node.cache_streams[index].get(connections, open).await?;
        stream.exchange.use_view(&map.view);
        Ok(stream)
    }
}

/// One thread on each side serves a connection. More of them than either side has threads would
/// only keep requests from sharing packets.
fn useful_connections(first: &Connection) -> usize {
    first.welcome.io_threads.map_or(first.threads, |theirs| first.threads.min(theirs.get()))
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
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(cache: felix_fila::felix::Cache) -> Result<(), Box<dyn std::error::Error>> {
    /// cache.put("session:7", "ada").ttl(Duration::from_secs(30 * 60)).await?;
    /// # Ok(()) }
    /// ```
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
                return Err(CallError::invalid(DecodeError::Invalid(why.into())).into());
            }
            let millis = self.ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000));
            let ttl_ms = millis.try_into().unwrap_or(u64::MAX);
            self.cache.call(&self.key, Operation::Put { value: self.value, ttl_ms }).await?;
            Ok(())
        })
    }
}

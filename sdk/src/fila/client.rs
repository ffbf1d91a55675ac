//! The handle on a Fila broker.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use felix_fila_wire::fila::keys::Secret;
use felix_fila_wire::fila::limits::PRODUCER_MEMORY;

use super::calls::Calls;
use super::consume::Consumers;
use super::enqueue::Producer;
use super::error::CallError;
use super::pool::{ApiKey, Credentials, Dialer, Pool};
use super::topic::Publisher;
use super::{
    Admin, ConnectError, Consume, Enqueue, EnqueueError, Enqueued, JobHandle, Lease, LeaseRequest,
    LeaseToken, MessageId, NewMessage, PendingEnqueue, Topic, Worker,
};

/// A resend must arrive while the broker still remembers the producer.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(PRODUCER_MEMORY.as_secs() / 3);

/// A handle on a Fila broker. Clones are cheap and share its connections, which reopen by
/// themselves.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let fila = felix_fila::fila::Client::connect("localhost:5555").await?;
/// fila.enqueue("emails", "hello").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    // The broker stops reading from a producer that outruns it. Acks must get through meanwhile,
    // and must not wait behind a large listing, so each kind of call has its own connection.
    producer: Arc<Pool<Producer>>,
    consumers: Arc<Pool<Consumers>>,
    calls: Arc<Pool<Calls>>,
    publisher: Arc<Pool<Publisher>>,
    reads: Arc<Pool<Calls>>,
}

impl Client {
    /// Connects with the default options. See [`ClientBuilder::addr`] for the address.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::connect("fila-1:5555,fila-2:5555,fila-3:5555").await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect(addr: impl Into<String>) -> Result<Self, ConnectError> {
        Self::builder().addr(addr).connect().await
    }

    /// Starts a client with options.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().addr("fila.example.com").tls().api_key_file("key").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A client whose every call fails with `NotConfigured`.
    pub(crate) fn unconfigured() -> Self {
        Self {
            producer: Arc::new(Pool::failing(CallError::NotConfigured)),
            consumers: Arc::new(Pool::failing(CallError::NotConfigured)),
            calls: Arc::new(Pool::failing(CallError::NotConfigured)),
            publisher: Arc::new(Pool::failing(CallError::NotConfigured)),
            reads: Arc::new(Pool::failing(CallError::NotConfigured)),
        }
    }

    /// Adds a message to `queue`. It is on disk when the call returns.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let id = fila.enqueue("emails", "Welcome!").fairness_key("acme").await?.id;
    /// # Ok(()) }
    /// ```
    pub fn enqueue<'a>(&'a self, queue: &'a str, payload: impl Into<Bytes>) -> Enqueue<'a> {
        Enqueue::new(&self.producer, queue, NewMessage::new(payload))
    }

    /// Sends `messages` at once, in order, and gives the result of each. A batch is not atomic:
    /// one message can be refused while the others are confirmed.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) {
    /// use felix_fila::fila::NewMessage;
    ///
    /// let messages = ["acme", "initech"].map(|key| NewMessage::new("hello").fairness_key(key));
    /// for result in fila.enqueue_batch("emails", messages).await {
    ///     println!("{result:?}");
    /// }
    /// # }
    /// ```
    pub fn enqueue_batch<I: IntoIterator<Item: Into<NewMessage>>>(
        &self,
        queue: &str,
        messages: I,
    ) -> impl Future<Output = Vec<Result<Enqueued, EnqueueError>>> + Send + use<I> {
        let pending = PendingEnqueue::start_all(&self.producer, queue, messages);
        async move {
            let mut results = Vec::with_capacity(pending.len());
            for message in pending {
                results.push(message.await);
            }
            results
        }
    }

    /// Receives the messages of `queue` as a stream. [`worker`](Self::worker) is the shorter way to
    /// run a function on each.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut emails = fila.consume("emails").await?;
    /// while let Some(delivery) = emails.next().await.transpose()? {
    ///     send(delivery.payload()).await?;
    ///     delivery.ack().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn consume(&self, queue: impl Into<String>) -> Consume {
        Consume::new(self.consumers.clone(), queue.into())
    }

    /// Runs a function on each message of `queue`, and does the acking, retrying and renewing.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// fila.worker("emails").run(|job| async move { send(job.payload()).await }).await?;
    /// # Ok(()) }
    /// ```
    pub fn worker(&self, queue: impl Into<String>) -> Worker {
        Worker::new(self.consume(queue))
    }

    /// Takes a few messages of `queue` once, on leases that do not depend on this client.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// for delivery in fila.lease("reports").max(10).await? {
    ///     println!("{}", delivery.token()); // for whoever does the work
    /// }
    /// # Ok(()) }
    /// ```
    pub fn lease(&self, queue: impl Into<String>) -> LeaseRequest {
        LeaseRequest::new(self.consume(queue))
    }

    /// The lease behind `token`, to ack, nack, extend or release it. Any client may have taken it.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client, token: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// fila.settle(&token.parse()?).extend(Duration::from_secs(600)).await?;
    /// # Ok(()) }
    /// ```
    pub fn settle(&self, token: &LeaseToken) -> Lease {
        Lease::from_token(self.consumers.clone(), token)
    }

    /// The job with this id, to follow or steer. Without `admin`, only the jobs that this client's
    /// API key enqueued are known.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// // An id goes to a page and back as text.
    /// let job = fila.job("exports", "1-17".parse()?).get().await?;
    /// # Ok(()) }
    /// ```
    pub fn job(&self, queue: impl Into<String>, id: MessageId) -> JobHandle {
        JobHandle::new(self.admin(), queue.into(), id)
    }

    /// The topic called `name`, to publish to and read.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let orders = fila.topic("orders");
    /// orders.publish("order 17 is paid").await?;
    /// # Ok(()) }
    /// ```
    pub fn topic(&self, name: impl AsRef<str>) -> Topic {
        Topic::new(name.as_ref(), self.publisher.clone(), self.reads.clone())
    }

    /// Manages queues, topics, schedules and the runtime store.
    ///
    /// ```no_run
    /// # use felix_fila::fila::QueueSettings;
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// fila.admin().create_queue("emails", QueueSettings::new()).await?;
    /// # Ok(()) }
    /// ```
    pub fn admin(&self) -> Admin {
        Admin::new(self.calls.clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// The options of a [`Client`].
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let fila = felix_fila::fila::Client::builder()
///     .addr("fila.internal:5555")
///     .timeout(std::time::Duration::from_secs(5))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ClientBuilder {
    addrs: Vec<String>,
    timeout: Duration,
    credentials: Credentials,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            addrs: Vec::new(),
            timeout: Duration::from_secs(30),
            credentials: Credentials::default(),
        }
    }
}

impl ClientBuilder {
    /// Adds `HOST:PORT`, or several with commas between them. The port defaults to 5555. Every
    /// address of every name is tried in turn. Without any, the client connects to
    /// [`DEFAULT_ADDR`](super::DEFAULT_ADDR).
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().addr("fila-1").addr("fila-2:6000").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn addr(mut self, addr: impl Into<String>) -> Self {
        self.addrs.push(addr.into());
        self
    }

    /// About how long a call goes on reconnecting and resending before it fails: 30 seconds by
    /// default, and at most 5 minutes. A running consumer reconnects for as long as it takes.
    ///
    /// ```no_run
    /// # use {felix_fila::fila::Client, std::time::Duration};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// // A web request would rather fail than wait.
    /// let fila = Client::builder().timeout(Duration::from_secs(2)).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The API key to present, whose grants say what the client may do.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().api_key(std::env::var("FILA_API_KEY")?).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn api_key(mut self, secret: impl Into<String>) -> Self {
        self.credentials.api_key = Some(ApiKey::Given(Secret(secret.into())));
        self
    }

    /// Takes the API key from a file, such as a container secret. It is read for each new
    /// connection, so the key can be replaced without a restart.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().api_key_file("/run/secrets/fila-key").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn api_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials.api_key = Some(ApiKey::File(path.into()));
        self
    }

    /// Uses TLS, and trusts the system's CAs. The broker's certificate must be for the host in the
    /// address.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().addr("fila.example.com").tls().connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn tls(mut self) -> Self {
        self.credentials.tls.get_or_insert_default();
        self
    }

    /// Uses TLS, and trusts only the CAs in this PEM file. It is read for each new connection.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let fila = Client::builder().addr("fila.internal").ca_file("ca.pem").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials.tls.get_or_insert_default().ca = Some(path.into());
        self
    }

    /// Uses TLS, and presents the certificate chain and private key in these PEM files. They are
    /// read for each new connection, so a renewal needs no restart.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let builder = Client::builder().addr("fila.internal").ca_file("ca.pem");
    /// let fila = builder.client_cert("mailer.pem", "mailer.key").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn client_cert(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.credentials.tls.get_or_insert_default().identity = Some((cert.into(), key.into()));
        self
    }

    /// Connects, or fails as soon as every address has been tried once.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{Client, ConnectError};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// match Client::builder().connect().await {
    ///     Err(ConnectError::Unreachable(why)) => eprintln!("is `fila serve` running? {why}"),
    ///     other => println!("{} queues", other?.admin().list_queues().await?.len()),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn connect(mut self) -> Result<Client, ConnectError> {
        if self.timeout.is_zero() || self.timeout > LONGEST_TIMEOUT {
            return Err(ConnectError::Invalid(format!(
                "the timeout is {:?}; it must be above zero and at most {LONGEST_TIMEOUT:?}",
                self.timeout
            )));
        }
        if self.addrs.is_empty() {
            self.addrs.push(super::DEFAULT_ADDR.into());
        }
        let mut dialer = Dialer::new(&self.addrs, self.timeout)?;
        dialer.credentials = self.credentials;
        let dialer = Arc::new(dialer);
        let socket = dialer.dial().await?;
        Ok(Client {
            producer: Arc::new(Pool::spawn(dialer.clone(), None)),
            consumers: Arc::new(Pool::spawn(dialer.clone(), None)),
            publisher: Arc::new(Pool::spawn(dialer.clone(), None)),
            reads: Arc::new(Pool::spawn(dialer.clone(), None)),
            calls: Arc::new(Pool::spawn(dialer, Some(socket))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fila::{AdminError, ConsumeError};

    #[tokio::test]
    async fn every_call_of_a_client_without_an_address_says_so() {
        let client = Client::unconfigured();
        assert_eq!(client.enqueue("jobs", "").await, Err(EnqueueError::NotConfigured));
        assert_eq!(client.consume("jobs").await.unwrap_err(), ConsumeError::NotConfigured);
        assert_eq!(client.admin().list_queues().await, Err(AdminError::NotConfigured));
    }
}

//! The client for two brokers. **Fila** is a durable work queue that is fair to tenants, and keeps
//! topics. **Felix** fans live events out, and has requests and a cache. The SDK runs on tokio.
//!
//! | To | Use | If nobody is listening |
//! |---|---|---|
//! | have work done, at least once | [a job](#jobs) | It waits on disk |
//! | tell everyone who is connected, now | [an event](#events) | It passes them by |
//! | get an answer, now | [a request](#requests-and-the-cache) | It fails at once |
//! | keep events, to replay or to feed queues | [a topic](#topics) | They wait on disk |
//!
//! # Connecting
//!
//! With `felix serve` and `fila serve` running, make one [`Client`] and clone it wherever it is
//! needed. It reconnects by itself. Leave out the broker that you do not use.
//!
//! ```no_run
//! # #[cfg(all(feature = "felix", feature = "fila"))]
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use felix_fila::Client;
//!
//! let client = Client::builder().felix("localhost:5000").fila("localhost:5555").connect().await?;
//! # Ok(()) }
//! ```
//!
//! Most calls read the same way: name the call, chain its options, and await it. A payload is
//! anything that converts into [`Bytes`], such as a `String` or a `Vec<u8>`.
//!
//! # Jobs
//!
//! Make a queue once, and enqueue to it. Each fairness key gets its share of the workers, so one
//! tenant's backlog does not make the others wait.
//!
//! ```no_run
//! # #[cfg(feature = "fila")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use felix_fila::fila::QueueSettings;
//!
//! client.fila().admin().create_queue("emails", QueueSettings::new().max_attempts(5)).await?;
//! client.enqueue("emails", "Welcome!").fairness_key("acme").await?; // it is on disk
//! # Ok(()) }
//! ```
//!
//! A worker runs a function on each job. `Ok` deletes the job. An error or a panic has it retried,
//! until it is out of attempts and moves to `emails.dlq`; a `JobError` can choose otherwise. A job
//! may run twice, so make it safe to repeat.
//!
//! ```no_run
//! # #[cfg(feature = "fila")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! # async fn smtp(_: &[u8]) -> std::io::Result<u16> { Ok(250) }
//! use felix_fila::{Job, JobError, Throttle};
//! use std::time::Duration;
//!
//! async fn send(job: Job) -> Result<(), JobError> {
//!     match smtp(job.payload()).await? {
//!         250 => Ok(()),
//!         550 => Err(JobError::dead_letter("no such mailbox")),
//!         code => Err(JobError::retry_after(Duration::from_secs(60), code)),
//!     }
//! }
//!
//! let limit = Throttle::named("smtp").limit(100, Duration::from_secs(1)); // across all workers
//! client.worker("emails").concurrency(32).throttle(limit).run(send).await?;
//! # Ok(()) }
//! ```
//!
//! A handler can report progress and set a result, for whoever waits on the job:
//!
//! ```no_run
//! # #[cfg(feature = "fila")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! # use std::time::Duration;
//! let id = client.enqueue("exports", "invoices").keep_result(Duration::from_secs(600)).await?.id;
//! let job = client.fila().job("exports", id).wait().await?;
//! println!("{}: {:?}", job.state(), job.result());
//! # Ok(()) }
//! ```
//!
//! # Events
//!
//! Streams need no creating. In a pattern, `*` stands for one part of a name and a final `>` for
//! the rest. A subscriber that falls too far behind loses events, and is told so by a gap.
//!
//! ```no_run
//! # #[cfg(feature = "felix")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use felix_fila::Received;
//!
//! let mut prices = client.subscribe("prices.*").await?; // live once this returns
//! client.publish("prices.eur", "1.08").await?; // the broker has confirmed it
//! while let Some(item) = prices.next().await {
//!     match item? {
//!         Received::Event(event) => println!("{}: {:?}", event.stream(), event.payload()),
//!         Received::Gap(gap) => println!("missed {:?}: reload the prices", gap.missed()),
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! # Requests and the cache
//!
//! A request is an event that waits for a subscriber's `reply`. The cache is in Felix's memory.
//!
//! ```no_run
//! # #[cfg(feature = "felix")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! # use std::time::Duration;
//! if client.cache().get("rate:eur").await?.is_none() {
//!     let rate = client.request("quotes", "eur").await?.into_payload();
//!     client.cache().put("rate:eur", rate).ttl(Duration::from_secs(60)).await?;
//! }
//! # Ok(()) }
//! ```
//!
//! # Topics
//!
//! A topic is a log on disk. Each queue that is bound to it gets every record as a job, and a
//! reader starts wherever it likes. A topic can also make Felix's streams durable.
//!
//! ```no_run
//! # #[cfg(feature = "fila")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use felix_fila::fila::TopicSettings;
//!
//! let admin = client.fila().admin();
//! admin.create_topic("orders", TopicSettings::new()).await?;
//! admin.bind("orders", "emails").await?;
//!
//! client.topic("orders").publish("order 17 is paid").key("acme").await?;
//! let mut history = client.topic("orders").read().await?;
//! while let Some(received) = history.next_stored().await? {
//!     println!("{received:?}");
//! }
//! # Ok(()) }
//! ```
//!
//! # Typed payloads
//!
//! With the feature `json`, a payload is any value that serde knows. A job whose payload cannot be
//! read becomes a dead letter, with the reason.
//!
//! ```no_run
//! # #[cfg(all(feature = "fila", feature = "json"))]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! # async fn send(_: Email) -> std::io::Result<()> { Ok(()) }
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Email {
//!     to: String,
//! }
//!
//! let email = Email { to: "ada@example.com".into() };
//! client.enqueue("emails", felix_fila::json::encode(&email)?).await?;
//! client.worker("emails").run_json(|_job, email: Email| send(email)).await?;
//! # Ok(()) }
//! ```
//!
//! # Tests
//!
//! With the feature `testing`, each test gets real brokers of its own, which stop when it ends.
//!
//! ```no_run
//! # #[cfg(all(feature = "testing", unix))]
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let brokers = felix_fila::testing::Brokers::start().await?;
//! brokers.client().publish("prices.eur", "1.08").await?;
//! # Ok(()) }
//! ```
//!
//! # When a call fails
//!
//! Each kind of call has its own error. `OutcomeUnknown` means that the call was sent and may have
//! taken effect, as does a request's `TimedOut`. An `idempotency_key` makes it safe to enqueue again.
//!
//! # Features
//!
//! [`Client`] has the everyday calls of both brokers, and the modules `felix` and `fila` the rest.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `felix`, `fila` | On | The module of that name, and its half of [`Client`] |
//! | `json` | | The module `json`, and a method `json` on what arrives |
//! | `testing` | | The module `testing` |
//! | `opentelemetry` | | An enqueue puts the current span in the message's `traceparent` header, and a worker runs each such job in a span of the global tracer. The application chooses the exporter |

#![warn(missing_docs)]

#[cfg(any(feature = "felix", feature = "fila"))]
mod client;
#[cfg(feature = "felix")]
pub mod felix;
#[cfg(feature = "fila")]
pub mod fila;
#[cfg(any(feature = "felix", feature = "fila"))]
mod id;
#[cfg(feature = "json")]
pub mod json;
#[cfg(all(feature = "testing", unix))]
pub mod testing;

pub use bytes::Bytes;
pub use felix_fila_wire::headers::Headers;

#[cfg(any(feature = "felix", feature = "fila"))]
pub use self::client::{Client, ClientBuilder, ConnectError};
#[cfg(feature = "felix")]
pub use self::felix::Received;
#[cfg(feature = "fila")]
pub use self::fila::{Job, JobError, Throttle};

//! The client for Felix, which fans live events out, and Fila, a durable and fair work queue.
//!
//! ```no_run
//! # #[cfg(all(feature = "felix", feature = "fila"))]
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! # fn show(_: &[u8]) {}
//! # fn resync(_: Option<u64>) {}
//! # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # let body = "Welcome!";
//! use felix_fila::{Client, Received, Throttle};
//! use std::time::Duration;
//!
//! let client = Client::builder().felix("localhost:5000").fila("localhost:5555").connect().await?;
//!
//! let mut prices = client.subscribe("prices.*").await?; // live once this returns
//! client.publish("prices.eur", "1.08").await?; // the broker has confirmed it
//! while let Some(item) = prices.next().await {
//!     match item? {
//!         Received::Event(event) => show(event.payload()),
//!         Received::Gap(gap) => resync(gap.missed()), // a loss is reported, in order
//!     }
//! }
//!
//! client.enqueue("emails", body).fairness_key("acme").await?; // on disk
//! client
//!     .worker("emails")
//!     .concurrency(32)
//!     .throttle(Throttle::named("smtp").limit(100, Duration::from_secs(1)))
//!     .run(|job| async move { send(job.payload()).await }) // Ok acks, Err retries
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! [`Client`] has the everyday calls of both brokers, and the modules `felix` and `fila` have the
//! rest. Each is behind a cargo feature of its name, on by default. The SDK runs on tokio.
//!
//! With the feature `opentelemetry`, an enqueue puts the current span in the message's
//! `traceparent` header, and a worker runs each such job in a span of the global tracer. The SDK
//! uses only OpenTelemetry's API; the application chooses the exporter.

#![warn(missing_docs)]

#[cfg(any(feature = "felix", feature = "fila"))]
mod client;
#[cfg(feature = "felix")]
pub mod felix;
#[cfg(feature = "fila")]
pub mod fila;
#[cfg(any(feature = "felix", feature = "fila"))]
mod id;

pub use bytes::Bytes;
pub use felix_fila_wire::headers::Headers;

#[cfg(any(feature = "felix", feature = "fila"))]
pub use self::client::{Client, ClientBuilder, ConnectError};
#[cfg(feature = "felix")]
pub use self::felix::Received;
#[cfg(feature = "fila")]
pub use self::fila::{Job, JobError, Throttle};

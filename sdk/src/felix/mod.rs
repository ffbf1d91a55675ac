//! Felix: live events, fanned out over QUIC, and a cache.
//!
//! [`ClusterClient`] reconnects by itself and resumes its subscriptions. [`Client`] has the same
//! calls and stays with the connections it first made.
//!
//! ```no_run
//! use felix_fila::felix::{ClientConfig, ClusterClient, Received, ReconnectPolicy};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let config = ClientConfig::from_env()?;
//! let client =
//!     ClusterClient::connect(["localhost:5000"], config, ReconnectPolicy::default()).await?;
//!
//! let mut prices = client.subscribe("prices.*").await?;
//! client.publish("prices.eur", "1.08").await?;
//! while let Some(item) = prices.next().await {
//!     match item? {
//!         Received::Event(event) => println!("{}: {:?}", event.stream(), event.payload()),
//!         Received::Gap(gap) => println!("missed {:?} events", gap.missed()),
//!     }
//! }
//! # Ok(()) }
//! ```

mod admin;
mod cache;
mod client;
mod cluster;
mod config;
mod connection;
pub(crate) mod credentials;
mod delivery;
mod error;
mod exchange;
mod pool;
mod publish;
mod reconnect;
mod request;
mod stamp;
mod subscribe;

pub use admin::Admin;
pub use cache::{Cache, Put};
pub use client::Client;
pub use cluster::ClusterClient;
pub use config::{ClientConfig, Sharding};
pub use error::{
    AdminError, CacheError, ConfigError, ConnectError, PublishError, Refusal, RefusalKind,
    ReplyError, SubscribeError,
};
pub use felix_fila_wire::felix::cursor::Cursor;
pub use felix_fila_wire::felix::publish::Flushed;
pub use felix_fila_wire::felix::stats::{CacheStats, Stats, StreamStats, SubscriberStats};
pub use felix_fila_wire::felix::{Policy, Position};
pub use publish::{PendingPublish, Publish, PublishFuture, Publisher, Receipt};
/// The QUIC library whose configuration [`ClientConfig::from_env_or_yaml`] takes.
pub use quinn;
pub use reconnect::ReconnectPolicy;
pub use request::Request;
pub use subscribe::{Batch, Event, Events, Gap, Received, Subscribe, Subscription};

/// Where a broker with no configuration is reached from its own machine.
pub const DEFAULT_ADDR: &str = "localhost:5000";

type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Which of `places` a stream name or a cache key always goes to.
#[inline]
fn place(key: &[u8], places: usize) -> usize {
    use std::hash::BuildHasher;
    foldhash::quality::FixedState::default().hash_one(key) as usize % places
}

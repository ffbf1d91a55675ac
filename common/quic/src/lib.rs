//! QUIC as both sides of Felix use it: tuning, threads, and reading frames off a stream.

#![warn(missing_docs)]

mod congestion;
mod ids;
mod reader;
mod runtimes;
mod sends;
mod shards;
mod socket;
mod tls;
mod transport;

pub use reader::{FrameReader, Head, ReadError};
pub use runtimes::Runtimes;
pub use shards::{Shard, shards};
pub use tls::{client, explain, server};
pub use transport::{Transport, Windows, varint};

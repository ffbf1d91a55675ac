//! QUIC as both sides of Felix use it: tuning, threads, and reading frames off a stream.

mod reader;
mod runtimes;
mod transport;

use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
pub use reader::{FrameReader, Head, ReadError};
pub use runtimes::Runtimes;
pub use transport::{Transport, Windows};

use crate::Error;

/// A QUIC client that speaks `tls`.
pub fn client(tls: rustls::ClientConfig) -> Result<quinn::ClientConfig, Error> {
    let crypto = QuicClientConfig::try_from(tls).map_err(Error::library)?;
    Ok(quinn::ClientConfig::new(Arc::new(crypto)))
}

/// A QUIC server that speaks `tls`.
pub fn server(tls: rustls::ServerConfig) -> Result<quinn::ServerConfig, Error> {
    let crypto = QuicServerConfig::try_from(tls).map_err(Error::library)?;
    Ok(quinn::ServerConfig::with_crypto(Arc::new(crypto)))
}

/// `value` as QUIC counts it, or the most that QUIC can count.
pub fn varint(value: u64) -> quinn::VarInt {
    quinn::VarInt::from_u64(value).unwrap_or(quinn::VarInt::MAX)
}

//! QUIC as both sides of Felix use it: tuning, threads, and reading frames off a stream.

mod ids;
mod reader;
mod runtimes;
mod socket;
mod transport;

use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, TransportErrorCode};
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

/// Why TLS ended a handshake, on this side or the peer's, if it was TLS that did.
pub fn explain(error: &ConnectionError) -> Option<String> {
    // Codes 0x100 to 0x1ff are TLS alerts.
    let alert = |code: TransportErrorCode| u8::try_from(u64::from(code).checked_sub(0x100)?).ok();
    match error {
        ConnectionError::TransportError(ours) => {
            alert(ours.code).map(|_| crate::explain::reword(&ours.reason))
        }
        ConnectionError::ConnectionClosed(theirs) => alert(theirs.error_code)
            .map(|alert| crate::explain(&rustls::Error::AlertReceived(alert.into()))),
        _ => None,
    }
}

/// `value` as QUIC counts it, or the most that QUIC can count.
pub fn varint(value: u64) -> quinn::VarInt {
    quinn::VarInt::from_u64(value).unwrap_or(quinn::VarInt::MAX)
}

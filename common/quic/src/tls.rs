//! TLS configurations as QUIC takes them, and TLS errors as QUIC reports them.

use std::sync::Arc;

use felix_fila_tls::Error;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, TransportErrorCode};

/// A QUIC client that speaks `tls`.
pub fn client(tls: rustls::ClientConfig) -> Result<quinn::ClientConfig, Error> {
    let crypto = QuicClientConfig::try_from(tls).map_err(|why| Error::Library(why.to_string()))?;
    Ok(quinn::ClientConfig::new(Arc::new(crypto)))
}

/// A QUIC server that speaks `tls`.
pub fn server(tls: rustls::ServerConfig) -> Result<quinn::ServerConfig, Error> {
    let crypto = QuicServerConfig::try_from(tls).map_err(|why| Error::Library(why.to_string()))?;
    Ok(quinn::ServerConfig::with_crypto(Arc::new(crypto)))
}

/// Why TLS ended a handshake, on this side or the peer's, if it was TLS that did.
pub fn explain(error: &ConnectionError) -> Option<String> {
    // Codes 0x100 to 0x1ff are TLS alerts.
    let alert = |code: TransportErrorCode| u8::try_from(u64::from(code).checked_sub(0x100)?).ok();
    match error {
        ConnectionError::TransportError(ours) => {
            alert(ours.code).map(|_| felix_fila_tls::explain_text(&ours.reason))
        }
        ConnectionError::ConnectionClosed(theirs) => alert(theirs.error_code)
            .map(|alert| felix_fila_tls::explain(&rustls::Error::AlertReceived(alert.into()))),
        _ => None,
    }
}

//! Opens a TCP connection on a port where peers may speak TLS or plaintext.

use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::{explain_io, is_tls, names};

/// How long a peer whose handshake failed is still read.
const LINGER: Duration = Duration::from_millis(500);

/// A connection that is ready for its first request.
#[derive(Debug)]
pub enum Accepted {
    /// The peer speaks plaintext, or the port has no TLS.
    Plain(TcpStream),
    /// With the names in the client's certificate.
    Tls(Box<TlsStream<TcpStream>>, Vec<String>),
}

/// Does the TLS handshake if the peer starts one. A peer that speaks plaintext is passed on, to be
/// served or refused in words that it understands. `refused` hears why a handshake failed, unless
/// the peer just left.
pub async fn accept(
    tls: Option<&TlsAcceptor>,
    socket: TcpStream,
    refused: impl FnOnce(&str),
) -> Option<Accepted> {
    let mut first = [0];
    socket.peek(&mut first).await.ok().filter(|read| *read > 0)?;
    let Some(tls) = tls.filter(|_| is_tls(first[0])) else { return Some(Accepted::Plain(socket)) };
    match Box::pin(tls.accept(socket).into_fallible()).await {
        Ok(stream) => {
            let names = names(stream.get_ref().1.peer_certificates().unwrap_or_default());
            Some(Accepted::Tls(Box::new(stream), names))
        }
        Err((error, mut socket)) => {
            refused(&explain_io(&error)?);
            // Closing on unread bytes would send a reset, which could overtake the alert.
            socket.shutdown().await.ok()?;
            _ = timeout(LINGER, copy(&mut socket, &mut sink())).await;
            None
        }
    }
}

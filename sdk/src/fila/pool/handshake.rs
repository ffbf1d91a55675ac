//! From a TCP connection to a welcomed one: TLS, then the hello with its API key.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use felix_fila_auth::{limits::SECRET_BYTES, read_secret};
use felix_fila_tls::rustls::pki_types::ServerName;
use felix_fila_tls::{ClientTls, explain_io};
use felix_fila_wire::fila::keys::Secret;
use felix_fila_wire::fila::{Code, Hello, MAGIC, Request, Response, VERSION};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Socket;
use crate::fila::ConnectError;

/// Whom a client trusts, and how it says who it is.
#[derive(Debug, Clone, Default)]
pub(in crate::fila) struct Credentials {
    pub(in crate::fila) api_key: Option<ApiKey>,
    pub(in crate::fila) tls: Option<ClientTls>,
}

#[derive(Debug, Clone)]
pub(in crate::fila) enum ApiKey {
    Given(Secret),
    File(PathBuf),
}

impl ApiKey {
    fn secret(&self) -> Result<Secret, String> {
        match self {
            Self::Given(secret) if secret.0.len() > SECRET_BYTES => {
                Err(format!("an API key has at most {SECRET_BYTES} bytes"))
            }
            Self::Given(secret) => Ok(secret.clone()),
            Self::File(path) => read_secret(path)
                .map(|read| Secret(read.expose().into()))
                .map_err(|why| why.to_string()),
        }
    }
}

impl Credentials {
    /// Connects to `addr`, which is an address of `host`.
    pub(super) async fn open(&self, host: &str, addr: SocketAddr) -> Result<Socket, ConnectError> {
        let broken = |error: io::Error| match explain_io(&error) {
            Some(why) => ConnectError::Tls(format!("TLS with {addr} failed: {why}")),
            None => ConnectError::Unreachable(format!("{addr}: {error}")),
        };
        let address = match host.contains(':') {
            true => format!("[{host}]:{}", addr.port()),
            false => format!("{host}:{}", addr.port()),
        };
        let (hello, tls) = (self.hello(&address)?, self.connector(host)?);
        let stream = TcpStream::connect(addr).await.map_err(broken)?;
        stream.set_nodelay(true).map_err(broken)?;
        let mut socket = match tls {
            None => Socket::new(stream.into_split()),
            Some((tls, name)) => {
                Socket::new(tokio::io::split(tls.connect(name, stream).await.map_err(broken)?))
            }
        };
        socket.send(&hello).await.map_err(broken)?;
        let fault = loop {
            socket.inbox.fill().await.map_err(broken)?;
            match socket.inbox.next() {
                Ok(None) => {}
                Ok(Some((_, Response::Welcome(welcome)))) => {
                    socket.inbox.welcomed();
                    return Ok(Socket { address, member: welcome.member, ..socket });
                }
                Ok(Some((_, Response::Error(fault)))) => break fault,
                _ => {
                    let why = format!("{addr} does not speak Fila's protocol");
                    return Err(ConnectError::Incompatible(why));
                }
            }
        };
        let refused = format!("{addr} refused: {fault}");
        Err(match fault.code {
            Code::UNAUTHENTICATED => ConnectError::Unauthenticated(refused),
            Code::TLS_REQUIRED => ConnectError::Tls(refused),
            _ if super::is_transient(&fault) => {
                ConnectError::Unreachable(format!("{addr}: {fault}"))
            }
            _ => ConnectError::Incompatible(refused),
        })
    }

    fn hello(&self, address: &str) -> Result<BytesMut, ConnectError> {
        let api_key = self.api_key.as_ref().map(ApiKey::secret).transpose();
        let api_key = api_key.map_err(ConnectError::Invalid)?;
        let mut hello = BytesMut::from(&MAGIC[..]);
        let address = Some(address.into());
        Request::Hello(Hello { version: VERSION, api_key, address, cancellations: true })
            .encode(1, &mut hello);
        Ok(hello)
    }

    fn connector(
        &self,
        host: &str,
    ) -> Result<Option<(TlsConnector, ServerName<'static>)>, ConnectError> {
        let Some(tls) = &self.tls else { return Ok(None) };
        let config = tls.config(None).map_err(|error| ConnectError::Invalid(error.to_string()))?;
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            ConnectError::Invalid(format!("{host:?} is not a name that a certificate can have"))
        })?;
        Ok(Some((Arc::new(config).into(), name)))
    }
}

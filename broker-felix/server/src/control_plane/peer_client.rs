//! Asking another broker for its view.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::BytesMut;
use felix_fila_config::{HostPort, Value};
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::close::DONE;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::peer::{PeerHello, PeerStatus};
use felix_fila_wire::felix::{from_json, kind, put_json};
use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use quinn::{ConnectionError, Endpoint, SendStream, TransportConfig};
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};

use super::peer_tls::PeerTls;
use crate::limits::{PEER_ADDRESSES, PEER_CONNECTION_AGE, PEER_REPLY_BYTES, PEER_TIMEOUT};

/// Keeps a connection to each broker that it has lately asked.
pub(super) struct PeerClient {
    tls: PeerTls,
    /// By address. One that is in use is not here, so a question that is dropped closes its own.
    idle: Mutex<HashMap<String, Connection>>,
}

struct Connection {
    quic: quinn::Connection,
    send: SendStream,
    reader: FrameReader,
    opened: Instant,
}

impl PeerClient {
    pub(super) fn new(tls: PeerTls) -> Self {
        Self { tls, idle: Mutex::default() }
    }

    /// Asks the broker at `addr`. Cancel safe.
    pub(super) async fn ask(&self, addr: &str, hello: &PeerHello) -> anyhow::Result<PeerStatus> {
        let answer = async {
            let kept = self.idle.lock().remove(addr);
            if let Some(mut connection) = kept
                && let Ok(status) = connection.ask(hello).await
            {
                return Ok((connection, status));
            }
            let mut connection = self.connect(addr).await?;
            connection.ask(hello).await.map(|status| (connection, status))
        };
        let silence = |_| anyhow!("no answer in {PEER_TIMEOUT:?}");
        let (connection, status) = timeout(PEER_TIMEOUT, answer).await.map_err(silence)??;
        self.idle.lock().insert(addr.into(), connection);
        Ok(status)
    }

    /// Closes the connections that the other side would soon end.
    pub(super) fn close_old(&self) {
        self.idle.lock().retain(|_, connection| connection.opened.elapsed() < PEER_CONNECTION_AGE);
    }

    async fn connect(&self, addr: &str) -> anyhow::Result<Connection> {
        let HostPort { host, port } = HostPort::parse(addr).map_err(|why| anyhow!("{why}"))?;
        let (mut config, mut transport) = (self.tls.config()?, TransportConfig::default());
        // QUIC's own first guess would have a lost packet sent again only after the timeout.
        transport.initial_rtt(PEER_TIMEOUT / 12);
        transport.max_concurrent_bidi_streams(0u8.into()).max_concurrent_uni_streams(0u8.into());
        config.transport_config(Arc::new(transport));
        let found = lookup_host((host.as_str(), port)).await?.take(PEER_ADDRESSES);
        let attempts = Vec::from_iter(found.map(|to| open(config.clone(), to, &host).boxed()));
        ensure!(!attempts.is_empty(), "the name has no address");
        Ok(select_ok(attempts).await?.0)
    }
}

async fn open(
    config: quinn::ClientConfig,
    to: SocketAddr,
    host: &str,
) -> anyhow::Result<Connection> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let explain = |error: ConnectionError| match (felix_fila_quic::explain(&error), &error) {
        (Some(why), ConnectionError::TransportError(_)) => anyhow!("{why} (peer_ca_file)"),
        (Some(why), _) => anyhow!(why),
        (None, _) => anyhow!(error),
    };
    let connecting = Endpoint::client((any, 0).into())?.connect_with(config, to, host)?;
    let quic = connecting.await.map_err(explain)?;
    let (send, recv) = quic.open_bi().await.map_err(explain)?;
    Ok(Connection { quic, send, reader: FrameReader::new(recv), opened: Instant::now() })
}

impl Connection {
    /// Not cancel safe.
    async fn ask(&mut self, hello: &PeerHello) -> anyhow::Result<PeerStatus> {
        let mut frame = BytesMut::new();
        put_json(&mut frame, kind::CONTROL, 1, hello);
        self.send.write_all(&frame).await?;
        let head = self.reader.head(PEER_REPLY_BYTES).await?.context("it ended the stream")?;
        self.reader.u32().await?;
        let body = self.reader.body().await?;
        match head.kind {
            kind::REPLY => Ok(from_json(&body)?),
            kind::ERROR => {
                let RequestError { message, .. } = from_json(&body)?;
                bail!("{}", message.replace(char::is_control, " "))
            }
            other => bail!("it sent a frame of kind {other}"),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.quic.close(DONE.into(), b"");
    }
}

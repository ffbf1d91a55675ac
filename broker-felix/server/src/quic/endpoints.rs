//! The QUIC endpoints on the broker's UDP port.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;

use felix_broker::Shutdown;
use felix_fila_quic::{Transport, Windows};
use felix_fila_tls::{Identity, ServerTls};
use felix_fila_wire::felix::hints::Hints;
use felix_fila_wire::felix::{ALPN, close};
use futures_util::future::join_all;
use futures_util::stream::{self, Stream, StreamExt};
use quinn::{Endpoint, Incoming, ServerConfig, TransportConfig};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::windows::Share;
use crate::config::Config;
use crate::error::Error;
use crate::limits::{CONTROL_WINDOW, HELLO_BYTES, LAST_REPLY_TIMEOUT};

/// One endpoint for each socket.
pub(crate) struct Endpoints {
    endpoints: Vec<Endpoint>,
    config: Arc<Config>,
    transport: Transport,
    /// By [`Hints::no_alpn`].
    servers: [ServerConfig; 2],
}

impl Endpoints {
    /// Receives on the address of `socket`, spread over the threads of `io`.
    pub(crate) fn bind(
        config: Arc<Config>,
        transport: Transport,
        tls: &ServerTls,
        identity: &Identity,
        socket: UdpSocket,
        io: &[Handle],
    ) -> Result<Self, Error> {
        let server = |alpn| felix_fila_quic::server(tls.config(alpn)?);
        let mut servers = [server(Some(ALPN))?, server(None)?];
        // What arrives before a connection is accepted goes by these.
        servers[0].transport_config(settings(&transport, HELLO_BYTES as u64));
        let endpoint = |(shard, runtime): (_, &Handle)| {
            let _inside = runtime.enter();
            transport.server_endpoint(shard, servers[0].clone(), identity.reset_key())
        };
        let shards = felix_fila_quic::shards(socket, config.quic_sockets.unwrap_or(io.len()))?;
        let endpoints = shards.into_iter().zip(io.iter().cycle()).map(endpoint);
        Ok(Self { endpoints: endpoints.collect::<io::Result<_>>()?, config, transport, servers })
    }

    /// The connections that arrive at any of them.
    pub(super) fn incoming(&self) -> impl Stream<Item = Incoming> + Send + Unpin + use<> {
        let of = |endpoint: Endpoint| {
            stream::unfold(endpoint, |it| async move {
                let incoming = it.accept().await?;
                Some((incoming, it))
            })
            .boxed()
        };
        stream::select_all(self.endpoints.iter().cloned().map(of))
    }

    /// The settings that `incoming` asks for by the hints in its connection id.
    pub(super) fn config_for(&self, incoming: &Incoming, share: Share) -> Arc<ServerConfig> {
        let Hints { cache, no_alpn } = Hints::read(&incoming.orig_dst_cid());
        let mut server = self.servers[usize::from(no_alpn)].clone();
        server.transport_config(settings(&self.transport, share.stream(&self.config, cache)));
        Arc::new(server)
    }

    /// Closes every connection, and waits a little for its client to hear of that.
    pub(super) async fn close(&self) {
        for endpoint in &self.endpoints {
            endpoint.close(close::SHUTDOWN.into(), Shutdown::REASON.as_bytes());
        }
        let idle = Vec::from_iter(self.endpoints.iter().map(Endpoint::wait_idle));
        let _ = timeout(LAST_REPLY_TIMEOUT, join_all(idle)).await;
    }
}

/// Until its hello, a connection gets one stream and next to no memory.
fn settings(transport: &Transport, stream: u64) -> Arc<TransportConfig> {
    let windows = Windows { connection: HELLO_BYTES as u64, stream, send: CONTROL_WINDOW };
    let mut settings = transport.connection(windows);
    settings.max_concurrent_bidi_streams(1u8.into());
    Arc::new(settings)
}

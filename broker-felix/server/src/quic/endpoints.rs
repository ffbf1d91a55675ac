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
use quinn::{Endpoint, Incoming, ServerConfig};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::config::Config;
use crate::error::Error;
use crate::limits::{CONTROL_WINDOW, HELLO_BYTES, LAST_REPLY_TIMEOUT};

/// One endpoint for each socket.
pub(crate) struct Endpoints {
    endpoints: Vec<Endpoint>,
    /// By [`Hints::cache`], then by [`Hints::no_alpn`].
    configs: [[Arc<ServerConfig>; 2]; 2],
}

impl Endpoints {
    /// Receives on the address of `socket`, spread over the threads of `io`.
    pub(crate) fn bind(
        config: &Config,
        transport: &Transport,
        tls: &ServerTls,
        identity: &Identity,
        socket: UdpSocket,
        io: &[Handle],
    ) -> Result<Self, Error> {
        let server = |stream, alpn| -> Result<_, Error> {
            // Until its hello, a connection gets one stream and next to no memory.
            let windows = Windows { connection: HELLO_BYTES as u64, stream, send: CONTROL_WINDOW };
            let mut settings = transport.connection(windows);
            settings.max_concurrent_bidi_streams(1u8.into());
            let mut server = felix_fila_quic::server(tls.config(alpn)?)?;
            server.transport_config(Arc::new(settings));
            Ok(Arc::new(server))
        };
        let pair = |stream| Ok::<_, Error>([server(stream, Some(ALPN))?, server(stream, None)?]);
        let configs = [pair(config.publish_window())?, pair(config.cache_stream_recv_window)?];
        let endpoint = |(socket, runtime): (_, &Handle)| {
            let _inside = runtime.enter();
            transport.server_endpoint(socket, (*configs[0][0]).clone(), identity.reset_key())
        };
        let sockets = share(socket, config.quic_sockets.unwrap_or(io.len()))?;
        let endpoints = sockets.into_iter().zip(io.iter().cycle()).map(endpoint);
        Ok(Self { endpoints: endpoints.collect::<io::Result<_>>()?, configs })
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
    pub(super) fn config_for(&self, incoming: &Incoming) -> Arc<ServerConfig> {
        let Hints { cache, no_alpn } = Hints::read(&incoming.orig_dst_cid());
        self.configs[usize::from(cache)][usize::from(no_alpn)].clone()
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

/// `count` sockets on the address of `first`, among which Linux divides peers by their addresses.
///
/// The port is opened to sharing only after it was bound alone, so a second broker is still refused.
fn share(first: UdpSocket, count: usize) -> io::Result<Vec<UdpSocket>> {
    let mut sockets = Vec::new();
    for _ in (1..count).filter(|_| cfg!(target_os = "linux")) {
        let (addr, model) = (first.local_addr()?, SockRef::from(&first));
        model.set_reuse_port(true)?;
        let socket = Socket::new(Domain::for_address(addr), Type::DGRAM, None)?;
        if addr.is_ipv6() {
            socket.set_only_v6(model.only_v6()?)?;
        }
        socket.set_reuse_port(true)?;
        socket.bind(&addr.into())?;
        sockets.push(socket.into());
    }
    sockets.insert(0, first);
    Ok(sockets)
}

//! The QUIC endpoints: who gets in, and the order of a shutdown.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;

use felix_fila_quic::{self as quic, Transport, Windows};
use felix_fila_tls::ServerTls;
use felix_fila_wire::felix::hints::Hints;
use felix_fila_wire::felix::{ALPN, close};
use futures_util::future::join_all;
use futures_util::stream::{self, Stream, StreamExt};
use quinn::{Endpoint, Incoming, ServerConfig};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::broker::{Broker, io_threads};
use crate::limits::{
    CONTROL_WINDOW, HANDSHAKES, HELLO_BYTES, LAST_REPLY_TIMEOUT, SHUTDOWN_TIMEOUT,
};
use crate::{Error, connection};

pub(crate) struct Listener {
    broker: Arc<Broker>,
    endpoints: Vec<Endpoint>,
    /// By [`Hints::cache`], then by [`Hints::no_alpn`].
    configs: [[Arc<ServerConfig>; 2]; 2],
    connections: TaskTracker,
}

impl Listener {
    pub(crate) fn new(
        broker: Arc<Broker>,
        transport: &Transport,
        tls: &ServerTls,
        reset_key: &[u8],
        socket: UdpSocket,
    ) -> Result<Self, Error> {
        let server = |stream, alpn| -> Result<_, Error> {
            // Until its hello, a connection gets one stream and next to no memory.
            let windows = Windows { connection: HELLO_BYTES as u64, stream, send: CONTROL_WINDOW };
            let mut settings = transport.connection(windows);
            settings.max_concurrent_bidi_streams(1u8.into());
            let mut server = quic::server(tls.config(alpn)?)?;
            server.transport_config(Arc::new(settings));
            Ok(Arc::new(server))
        };
        let pair = |stream| Ok::<_, Error>([server(stream, Some(ALPN))?, server(stream, None)?]);
        let config = &broker.config;
        let configs =
            [pair(connection::publish_window(config))?, pair(config.cache_stream_recv_window)?];
        let endpoint = |(thread, socket)| {
            let runtime = broker.io.pick(thread);
            let _inside = runtime.enter();
            transport.server_endpoint(socket, (*configs[0][0]).clone(), reset_key)
        };
        let sockets = share(socket, config.quic_sockets.unwrap_or(io_threads(transport)))?;
        let endpoints = sockets.into_iter().enumerate().map(endpoint).collect::<io::Result<_>>()?;
        Ok(Self { broker, endpoints, configs, connections: TaskTracker::new() })
    }

    fn incoming(&self) -> impl Stream<Item = Incoming> + Send + Unpin + use<> {
        let of = |endpoint: Endpoint| {
            stream::unfold(endpoint, |it| async move {
                let incoming = it.accept().await?;
                Some((incoming, it))
            })
            .boxed()
        };
        stream::select_all(self.endpoints.iter().cloned().map(of))
    }

    /// Spreads new connections over the I/O threads.
    pub(crate) async fn accept(&self) {
        let (broker, mut arrivals, mut id) = (&self.broker, self.incoming(), 0);
        while let Some(incoming) = arrivals.next().await {
            if broker.meters.connections.get() >= broker.config.max_connections as u64 {
                incoming.refuse();
                continue;
            }
            // A retry keeps nothing here, so forged addresses cannot push anyone out of the lobby.
            if !incoming.remote_address_validated() && broker.lobby.waiting() >= HANDSHAKES / 2 {
                let _ = incoming.retry();
                continue;
            }
            let seat = broker.lobby.enter(incoming.remote_address().ip());
            id += 1;
            let Hints { cache, no_alpn } = Hints::read(&incoming.orig_dst_cid());
            let config = self.configs[usize::from(cache)][usize::from(no_alpn)].clone();
            let served = connection::serve(broker.clone(), id, incoming, config, seat);
            self.connections.spawn_on(served, &broker.io.pick(id as usize));
        }
    }

    /// Stops reading, gets what was admitted to its subscribers, and closes every connection.
    pub(crate) async fn drain(&self) {
        let broker = &self.broker;
        let refuse = async {
            let mut arrivals = self.incoming();
            while let Some(incoming) = arrivals.next().await {
                incoming.refuse();
            }
        };
        let drained = async {
            broker.stopping.cancel();
            broker.publishing.close();
            broker.publishing.wait().await;
            broker.draining.cancel();
            self.connections.close();
            self.connections.wait().await;
        };
        tokio::select! {
            () = refuse => {}
            outcome = timeout(SHUTDOWN_TIMEOUT, drained) => if outcome.is_err() {
                tracing::warn!("some subscribers did not take their last events in time");
            },
        }
        broker.draining.cancel();
        for endpoint in &self.endpoints {
            endpoint.close(close::SHUTDOWN.into(), connection::SHUTTING_DOWN.as_bytes());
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

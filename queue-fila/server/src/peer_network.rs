//! The sockets between nodes: TCP, and beyond loopback mutual TLS from the cluster's own CA.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use felix_fila_auth::{PendingPeers, Slot, audit};
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_tls::{ClientTls, ServerTls, explain_io, rustls::pki_types::ServerName};
use fila_broker::Peers;
use fila_replication::{Listener, Network, transport::Stream};
use futures_util::future::BoxFuture;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{config, limits};

pub(crate) struct PeerNetwork {
    tls: Option<Tls>,
    pending_peers: PendingPeers,
}

struct Tls {
    server: ServerTls,
    acceptor: TlsAcceptor,
    client: ClientTls,
}

impl PeerNetwork {
    pub(crate) fn load(config: &config::Cluster) -> anyhow::Result<Arc<Self>> {
        let tls = match (&config.cert_file, &config.key_file, &config.ca_file) {
            (Some(cert), Some(key), Some(ca)) => {
                let server = ServerTls::load(cert, key, Some(ca))?;
                let acceptor = Arc::new(server.config(None)?).into();
                let identity = Some((cert.clone(), key.clone()));
                Some(Tls { server, acceptor, client: ClientTls { ca: Some(ca.clone()), identity } })
            }
            _ => None,
        };
        Ok(Arc::new(Self {
            tls,
            pending_peers: PendingPeers::new(
                descriptors::strangers(limits::STRANGERS),
                limits::HANDSHAKE,
            ),
        }))
    }

    /// Reloads the certificates when they change. Never returns.
    pub(crate) async fn watch(&self) {
        match &self.tls {
            Some(tls) => tls.server.watch().await,
            None => std::future::pending().await,
        }
    }

    /// Gives the task that serves a new connection.
    pub(crate) fn serve(
        self: &Arc<Self>,
        listener: &Arc<Listener<Peers>>,
        socket: TcpStream,
        from: SocketAddr,
    ) -> impl Future<Output = ()> + use<> {
        let (network, listener) = (self.clone(), listener.clone());
        let mut slot: Slot = self.pending_peers.enter(from.ip());
        async move {
            let greet = async { anyhow::Ok(listener.greet(network.accept(socket).await?).await?) };
            let greeted = slot.run(greet).await;
            drop(slot);
            match greeted {
                Ok(Ok(greeted)) => listener.serve(greeted).await,
                Ok(Err(why)) => audit::refused(None, from, "cluster", &why),
                Err(_) => audit::refused(None, from, "cluster", &"no hello in time"),
            }
        }
    }

    async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        Ok(Box::new(tls.acceptor.accept(socket).await.map_err(explain)?))
    }
}

impl Network for PeerNetwork {
    fn check(&self, addr: &str) -> Result<(), String> {
        config::check_peer_addr(addr, self.tls.is_some())
    }

    fn connect<'a>(&'a self, addr: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let socket = TcpStream::connect(addr).await?;
            if !descriptors::may_keep(&socket, Purpose::Peer) {
                return Err(io::Error::other(descriptors::EXHAUSTED));
            }
            socket.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return Ok(Box::new(socket) as Stream) };
            let host =
                addr.rsplit_once(':').map_or(addr, |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let config = Arc::new(tls.client.config(None).map_err(io::Error::other)?);
            let stream = TlsConnector::from(config).connect(name, socket).await.map_err(explain)?;
            Ok(Box::new(Explained(stream)))
        })
    }
}

/// Words an error of TLS for an operator.
fn explain(error: io::Error) -> io::Error {
    explain_io(&error).map_or(error, io::Error::other)
}

/// In TLS 1.3 a client learns only at its first read that its certificate was refused.
struct Explained<S>(S);

impl<S: AsyncRead + Unpin> AsyncRead for Explained<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer).map_err(explain)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Explained<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

//! What a connection passes before it is served: the bound on pending peers, TLS, its key, and the count.

use std::{net::SocketAddr, sync::Arc};

use felix_fila_admission::Buffers;
use felix_fila_auth::{LoopbackOnly, PendingPeers, Session, audit};
use felix_fila_host::descriptors;
use felix_fila_tls::{Accepted, ServerTls, accept};
use felix_fila_wire::fila::{Code, Request, Response, VERSION, Welcome, WireError};
use fila_broker::{Operations, write_response};
use fila_replication::transport::Addresses;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::TlsAcceptor;

use super::{
    addresses::is_external,
    reader::{Closed, Reader},
};
use crate::{config::Config, limits};

/// Peers that have not said who they are count as pending, and take none of the places of
/// `server.max_connections`.
pub(crate) struct Handshake {
    pub(super) operations: Operations,
    pub(super) pending_peers: PendingPeers,
    /// The memory in which requests arrive.
    pub(super) requests: Buffers,
    tls: Option<TlsAcceptor>,
    loopback_only: Option<LoopbackOnly>,
    addresses: Addresses,
    has_peers: bool,
    max_connections: usize,
    places: Arc<Semaphore>,
}

/// Where a connection is from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) peer: SocketAddr,
    /// Whether there is a file descriptor to spare for it.
    pub(super) may_stay: bool,
}

/// A client that has been welcomed.
pub(super) struct Admitted {
    pub(super) caller: Session,
    /// If it follows leaders, whether it came by the external address.
    pub(super) is_external: Option<bool>,
    /// Whether it knows a cancelled job from a lost lease.
    pub(super) cancellations: bool,
    pub(super) _place: OwnedSemaphorePermit,
}

impl Handshake {
    pub(crate) fn new(
        operations: Operations,
        config: &Config,
        tls: Option<&ServerTls>,
        addresses: Addresses,
        requests: Buffers,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            operations,
            pending_peers: PendingPeers::new(
                descriptors::strangers(limits::STRANGERS),
                limits::HANDSHAKE,
            ),
            tls: tls.map(|tls| tls.config(None)).transpose()?.map(|tls| Arc::new(tls).into()),
            loopback_only: config.clients_loopback_only(),
            addresses,
            requests,
            has_peers: config.cluster.listen_addr.is_some(),
            max_connections: config.server.max_connections,
            places: Arc::new(Semaphore::new(config.server.max_connections)),
        }))
    }

    /// Does the TLS handshake, if TLS is on. A peer that speaks plaintext instead is passed on, so
    /// that it can be told so in frames that it understands.
    pub(super) async fn open(&self, socket: TcpStream, peer: SocketAddr) -> Option<Accepted> {
        let Some(tls) = &self.tls else { return Some(Accepted::Plain(socket)) };
        accept(Some(tls), socket, |why| audit::refused(None, peer, "tls", &why)).await
    }

    /// Takes the hello of a peer and welcomes it. `names` are those in its certificate, or `None`
    /// if it speaks plaintext.
    pub(super) async fn admit(
        &self,
        reader: &mut Reader<impl AsyncRead + Unpin>,
        output: &mut (impl AsyncWrite + Unpin),
        Origin { peer, may_stay }: Origin,
        names: Option<&[String]>,
    ) -> Result<Admitted, Closed> {
        if self.tls.is_some() && names.is_none() {
            let message = "the client speaks plaintext, and this port TLS";
            return Err(WireError::refused(Code::TLS_REQUIRED, message).into());
        }
        let (id, Request::Hello(hello)) = reader.first_request().await? else {
            return Err(
                WireError::refused(Code::MALFORMED, "the first frame must be a hello").into()
            );
        };
        if hello.version != VERSION {
            let message = format!(
                "the client speaks protocol version {}, and this server version {VERSION}",
                hello.version
            );
            return Err(WireError::refused(Code::UNSUPPORTED_VERSION, message).into());
        }
        if let Some(Err(remote)) = self.loopback_only.as_ref().map(|rule| rule.check(peer)) {
            return Err(WireError::refused(Code::UNAUTHENTICATED, remote.to_string()).into());
        }
        self.operations.check_fresh()?;
        let api_key = hello.api_key.as_ref().map(|secret| secret.0.as_str());
        let caller =
            self.operations.keyring().authenticate(api_key, names.unwrap_or_default(), peer);
        let caller =
            caller.map_err(|why| WireError::refused(Code::UNAUTHENTICATED, why.to_string()))?;
        if !may_stay {
            return Err(WireError::refused(Code::LIMIT, descriptors::EXHAUSTED).into());
        }
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let most = self.max_connections;
            let message =
                format!("the server has {most} connections, which is its server.max_connections");
            WireError::refused(Code::LIMIT, message)
        })?;
        let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
        let member = self.has_peers.then(|| self.operations.member());
        let welcome = Response::Welcome(Welcome { version: VERSION, server, member });
        write_response(output, id, &welcome).await.map_err(|_| Closed::Gone)?;
        let is_external = hello.address.map(|address| is_external(&self.addresses, &address));
        Ok(Admitted { caller, is_external, cancellations: hello.cancellations, _place: place })
    }
}

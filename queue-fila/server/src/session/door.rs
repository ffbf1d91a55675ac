//! What a connection passes before it is served: the lobby, TLS, its key, and the count.

use std::{net::SocketAddr, sync::Arc};

use felix_fila_auth::{Lobby, LoopbackOnly, Session, audit};
use felix_fila_tls::{Accepted, ServerTls, accept};
use felix_fila_wire::fila::{Code, Fault, Request, Response, VERSION, Welcome};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::TlsAcceptor;

use super::{
    inlet::{Closed, Inlet},
    signpost::Signpost,
};
use crate::{limits, node::Node};

/// The way into a node. Peers that have not said who they are wait in its lobby, and take none of
/// the places of `server.max_connections`.
pub(crate) struct Door {
    pub(super) node: Arc<Node>,
    tls: Option<TlsAcceptor>,
    loopback_only: Option<LoopbackOnly>,
    pub(super) lobby: Lobby,
    places: Arc<Semaphore>,
}

impl Door {
    pub(crate) fn new(node: Arc<Node>, tls: Option<&ServerTls>) -> anyhow::Result<Arc<Self>> {
        let tls = tls.map(|tls| tls.config(None)).transpose()?.map(|tls| Arc::new(tls).into());
        let lobby = Lobby::new(limits::STRANGERS, limits::HANDSHAKE);
        let places = Arc::new(Semaphore::new(node.config.server.max_connections));
        let loopback_only = node.config.clients_loopback_only();
        Ok(Arc::new(Self { node, tls, loopback_only, lobby, places }))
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
        inlet: &mut Inlet<impl AsyncRead + Unpin>,
        output: &mut (impl AsyncWrite + Unpin),
        peer: SocketAddr,
        names: Option<&[String]>,
    ) -> Result<(Session, Option<Signpost>, OwnedSemaphorePermit), Closed> {
        if self.tls.is_some() && names.is_none() {
            let message = "the client speaks plaintext, and this port TLS";
            return Err(Fault::refused(Code::TLS_REQUIRED, message).into());
        }
        let (id, Request::Hello(hello)) = inlet.first_request().await? else {
            return Err(Fault::refused(Code::MALFORMED, "the first frame must be a hello").into());
        };
        if hello.version != VERSION {
            let message = format!(
                "the client speaks protocol version {}, and this server version {VERSION}",
                hello.version
            );
            return Err(Fault::refused(Code::UNSUPPORTED_VERSION, message).into());
        }
        if let Some(Err(remote)) = self.loopback_only.as_ref().map(|rule| rule.check(peer)) {
            return Err(Fault::refused(Code::UNAUTHENTICATED, remote.to_string()).into());
        }
        self.node.check_fresh()?;
        let api_key = hello.api_key.as_ref().map(|secret| secret.0.as_str());
        let caller = self.node.keyring.authenticate(api_key, names.unwrap_or_default(), peer);
        let caller =
            caller.map_err(|why| Fault::refused(Code::UNAUTHENTICATED, why.to_string()))?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let most = self.node.config.server.max_connections;
            let message =
                format!("the server has {most} connections, which is its server.max_connections");
            Fault::refused(Code::LIMIT, message)
        })?;
        let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
        let mesh = self.node.mesh();
        let member = self.node.config.cluster.listen_addr.map(|_| mesh.me);
        let welcome = Response::Welcome(Welcome { version: VERSION, server, member });
        super::send(output, id, &welcome).await.map_err(|_| Closed::Gone)?;
        let signpost = |address: String| Signpost::new(&mesh.status.lock().addresses, &address);
        Ok((caller, hello.address.map(signpost), place))
    }
}

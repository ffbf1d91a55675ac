//! From a new connection to a client that is known: `INFO`, TLS and `CONNECT`.

use std::net::SocketAddr;
use std::sync::Arc;

use felix_broker::Caller;
use felix_broker::cluster::Side;
use felix_broker::meters::Refused;
use felix_fila_auth::{Slot, audit};
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_tls::{Accepted, accept};
use felix_fila_wire::nats::op::{self, Op, Parsed};
use felix_fila_wire::nats::{Connect, Info};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, split};
use tokio::net::TcpStream;

use super::Shared;
use super::connection::{self, Client};
use super::end::End;
use super::input::Input;

/// What is known of a client before its `CONNECT`.
pub(super) struct Stranger {
    pub(super) peer: SocketAddr,
    pub(super) info: Info,
    /// Those in its certificate.
    pub(super) names: Vec<String>,
    /// Who it is unless it gives a secret, by the token that opened its WebSocket.
    pub(super) caller: Option<Caller>,
    /// Whether the broker has a descriptor to spare for it.
    pub(super) may_stay: bool,
    pub(super) slot: Slot,
}

pub(super) async fn over_tcp(
    shared: &Arc<Shared>,
    mut socket: TcpStream,
    (id, peer): (u64, SocketAddr),
    mut slot: Slot,
) {
    let (tls_required, tls_verify) =
        (shared.tls.is_some(), shared.parts.config.tls_client_ca_file.is_some());
    let info = Info {
        client_id: id,
        tls_required,
        tls_verify,
        connect_urls: shared.connect_urls(),
        ..shared.info.clone()
    };
    let may_stay = descriptors::may_keep(&socket, Purpose::Client);
    let refused = |why: &str| {
        shared.parts.meters.refused(Refused::Tls);
        audit::refused(None, peer, "tls", &why);
    };
    let opening = async {
        socket.write_all(info.line().as_bytes()).await.ok()?;
        match &shared.tls {
            Some(tls) => accept(Some(tls), socket, refused).await,
            None => Some(Accepted::Plain(socket)),
        }
    };
    let Ok(Some(accepted)) = slot.run(opening).await else { return };
    let mut stranger = Stranger { peer, info, names: Vec::new(), caller: None, may_stay, slot };
    match accepted {
        Accepted::Plain(socket) if tls_required => {
            let (input, output) = socket.into_split();
            connection::close(input, output, End::error("Secure Connection - TLS Required")).await;
        }
        Accepted::Plain(socket) => {
            if let Some((socket, client)) = admit(shared, socket, stranger).await {
                let (input, output) = socket.into_split();
                Box::pin(connection::serve(shared, client, Box::new(input), Box::new(output)))
                    .await;
            }
        }
        Accepted::Tls(stream, names) => {
            stranger.names = names;
            if let Some((stream, client)) = admit(shared, stream, stranger).await {
                let (input, output) = split(stream);
                Box::pin(connection::serve(shared, client, Box::new(input), Box::new(output)))
                    .await;
            }
        }
    }
}

/// Lets the client in, or tells it why not.
pub(super) async fn admit<S: AsyncRead + AsyncWrite + Unpin>(
    shared: &Shared,
    mut stream: S,
    stranger: Stranger,
) -> Option<(S, Client)> {
    let Stranger { peer, info, names, caller, may_stay, mut slot } = stranger;
    let (meters, mut input) =
        (&shared.parts.meters, Input::new(shared.parts.memory.requests.room(peer.ip())));
    let greeting = async {
        let connect = read_connect(&mut input, &mut stream).await?;
        let secret = connect.as_ref().and_then(Connect::secret);
        let caller = match caller.filter(|_| secret.is_none()) {
            Some(caller) => Ok(caller),
            None => shared.parts.sessions.of_secret(secret, &names, (peer, Side::Inside)).await,
        };
        Ok((caller.map_err(|why| End::refused(&why))?, connect))
    };
    let greeted = slot.run(greeting).await.unwrap_or_else(|_| {
        meters.refused(Refused::Stalled);
        Err(End::error("Authentication Timeout"))
    });
    let _counted = [meters.connections.enter(), meters.nats_connections.enter()];
    let has_room =
        may_stay && meters.connections.get() <= shared.parts.config.max_connections as u64;
    let end = match greeted {
        Ok((caller, connect)) if has_room => {
            return Some((stream, Client { caller, connect, info, input, _counted }));
        }
        Ok(_) => End::error("maximum connections exceeded"),
        Err(end) => end,
    };
    drop(_counted);
    let (input, output) = split(stream);
    _ = slot.run(connection::close(input, output, end)).await;
    None
}

/// `None` if the client begins with another operation, as one that is typed may.
async fn read_connect(
    input: &mut Input,
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<Option<Connect>, End> {
    loop {
        match op::parse(input.bytes(), usize::MAX >> 1)? {
            Parsed::Whole(Op::Connect(json), len) => {
                let connect = Connect::parse(json)?;
                input.consume(len);
                return Ok(Some(connect));
            }
            Parsed::Partial(0) => input.fill(stream, 0).await?,
            _ => return Ok(None),
        }
    }
}

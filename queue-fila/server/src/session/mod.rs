//! One client's connection, from its handshake to its last answer.

mod door;
mod inlet;
mod outbox;
mod router;
mod signpost;
mod upstream;
mod writer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::BytesMut;
use felix_fila_auth::{Dismissed, Seat, Session};
use felix_fila_tls::Accepted;
use felix_fila_wire::fila::{Code, Fault, Response};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

pub(crate) use self::{
    door::Door,
    outbox::{Outbox, Reply},
    signpost::Addresses,
};
use self::{
    inlet::{Closed, Inlet},
    router::Router,
    signpost::Signpost,
    writer::Writer,
};
use crate::{
    access, limits,
    node::{self, Node},
};

/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

/// Seats a new connection in the lobby, and gives the task that serves it.
pub(crate) fn serve(
    door: Arc<Door>,
    socket: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let mut seat = door.lobby.enter(peer.ip());
    async move {
        _ = socket.set_nodelay(true);
        let opening = door.node.stopping.run_until_cancelled(seat.run(door.open(socket, peer)));
        let Some(Ok(Some(transport))) = opening.await else { return };
        let closed = match transport {
            Accepted::Plain(mut socket) => talk(&door, socket.split(), seat, peer, None).await,
            Accepted::Tls(stream, names) => {
                Box::pin(talk(&door, tokio::io::split(stream), seat, peer, Some(&names))).await
            }
        };
        match closed {
            // The audit log has these, at a pace that strangers cannot raise.
            Closed::Fault(fault) if fault.code == Code::UNAUTHENTICATED => {}
            Closed::Fault(fault) if fault.code != Code::UNAVAILABLE => {
                felix_fila_auth::audit::refused(None, peer, "connect", &fault)
            }
            _ => tracing::debug!(%peer, "a connection closed"),
        }
    }
}

async fn talk(
    door: &Door,
    (input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    mut seat: Seat,
    peer: SocketAddr,
    names: Option<&[String]>,
) -> Closed {
    let mut inlet = Inlet::new(input);
    let admission = seat.run(door.admit(&mut inlet, &mut output, peer, names));
    let closed = match door.node.stopping.run_until_cancelled(admission).await {
        Some(Ok(Ok((caller, signpost, _place)))) => {
            drop(seat);
            let closed =
                converse(&door.node, &caller, false, signpost, &mut inlet, &mut output).await;
            farewell(&mut inlet, &mut output, &closed).await;
            return closed;
        }
        Some(Ok(Err(closed))) => closed,
        Some(Err(Dismissed::Evicted)) => Closed::Gone,
        Some(Err(Dismissed::TimedOut)) => {
            let message = format!("no handshake within {:?}", limits::HANDSHAKE);
            Fault::refused(Code::MALFORMED, message).into()
        }
        None => node::stopping().into(),
    };
    // A stranger keeps its seat to the end, so those that linger are bounded too.
    _ = seat.run(farewell(&mut inlet, &mut output, &closed)).await;
    closed
}

/// Serves the requests that another node passes on for one of its clients.
pub(crate) async fn serve_relayed(node: Arc<Node>, stream: crate::mesh::Stream, from: SocketAddr) {
    let Ok(caller) = access::trusted(from) else { return };
    let (input, mut output) = tokio::io::split(stream);
    let mut inlet = Inlet::new(input);
    let closed = converse(&node, &caller, true, None, &mut inlet, &mut output).await;
    farewell(&mut inlet, &mut output, &closed).await;
}

async fn converse(
    node: &Arc<Node>,
    caller: &Session,
    relayed: bool,
    signpost: Option<Signpost>,
    inlet: &mut Inlet<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Closed {
    let (outbox, letters) = Outbox::new();
    let hang_up = node.stopping.child_token();
    let read = async {
        let mut router = Router::new(node.clone(), caller.clone(), relayed, outbox);
        router.signpost = signpost;
        let closed = tokio::select! {
            biased;
            revoked = caller.revoked() => access::refusal(revoked).into(),
            () = hang_up.cancelled() => node::stopping().into(),
            closed = router.run(inlet) => closed,
        };
        router.close().await;
        closed
    };
    let cut_off = async {
        caller.revoked().await;
        sleep(LINGER).await;
    };
    // The writer ends when the router and every pending answer have let go of the outbox.
    let write = async {
        tokio::select! {
            biased;
            () = cut_off => false,
            written = Writer::new(node, output).run(letters) => {
                written.inspect_err(|_| hang_up.cancel()).is_ok()
            }
        }
    };
    match tokio::join!(read, write) {
        (closed, true) => closed,
        (_, false) => Closed::Gone,
    }
}

async fn farewell(
    inlet: &mut Inlet<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
    closed: &Closed,
) {
    let farewell = async {
        if let Closed::Fault(fault) = closed {
            send(output, 0, &Response::Fault(fault.clone())).await?;
        }
        output.shutdown().await?;
        inlet.discard().await
    };
    _ = timeout(LINGER, farewell).await;
}

async fn send(
    output: &mut (impl AsyncWrite + Unpin),
    id: u64,
    response: &Response,
) -> std::io::Result<()> {
    let mut frame = BytesMut::new();
    response.encode(id, &mut frame);
    output.write_all(&frame).await?;
    output.flush().await
}

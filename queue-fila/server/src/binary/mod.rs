//! The binary protocol: one client's connection, from its handshake to its last answer.

pub(crate) mod addresses;
mod handshake;
mod reader;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use felix_fila_auth::{Slot, SlotLost};
use felix_fila_host::descriptors::{self, Purpose};
use felix_fila_tls::Accepted;
use felix_fila_wire::fila::{Code, Response, WireError};
use fila_broker::{Operations, Session, refusal, write_response};
use fila_replication::stopping;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

pub(crate) use self::handshake::Handshake;
use self::{
    handshake::{Admitted, Origin},
    reader::{Closed, Reader},
};
use crate::limits;

/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

/// Counts a new connection as pending, and gives the task that serves it.
pub(crate) fn serve(
    handshake: Arc<Handshake>,
    socket: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let mut slot = handshake.pending_peers.enter(peer.ip());
    async move {
        let origin = Origin { peer, may_stay: descriptors::may_keep(&socket, Purpose::Client) };
        let opening = handshake
            .operations
            .shutdown()
            .run_until_cancelled(slot.run(handshake.open(socket, peer)));
        let Some(Ok(Some(transport))) = opening.await else { return };
        let closed = match transport {
            Accepted::Plain(mut socket) => {
                run(&handshake, socket.split(), slot, origin, None).await
            }
            Accepted::Tls(stream, names) => {
                Box::pin(run(&handshake, tokio::io::split(stream), slot, origin, Some(&names)))
                    .await
            }
        };
        match closed {
            // The audit log has these, at a pace that strangers cannot raise.
            Closed::Error(fault) if fault.code == Code::UNAUTHENTICATED => {}
            Closed::Error(fault) if fault.code != Code::UNAVAILABLE => {
                felix_fila_auth::audit::refused(None, peer, "connect", &fault)
            }
            _ => tracing::debug!(%peer, "a connection closed"),
        }
    }
}

async fn run(
    handshake: &Handshake,
    (input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    mut slot: Slot,
    origin: Origin,
    names: Option<&[String]>,
) -> Closed {
    let mut reader = Reader::new(input, handshake.requests.room(origin.peer.ip()));
    let admission = slot.run(handshake.admit(&mut reader, &mut output, origin, names));
    let closed = match handshake.operations.shutdown().run_until_cancelled(admission).await {
        Some(Ok(Ok(admitted))) => {
            drop(slot);
            let closed = exchange(&handshake.operations, &admitted, &mut reader, &mut output).await;
            close(&mut reader, &mut output, &closed).await;
            return closed;
        }
        Some(Ok(Err(closed))) => closed,
        Some(Err(SlotLost::Evicted)) => Closed::Gone,
        Some(Err(SlotLost::TimedOut)) => {
            let message = format!("no handshake within {:?}", limits::HANDSHAKE);
            WireError::refused(Code::MALFORMED, message).into()
        }
        None => stopping().into(),
    };
    // A stranger keeps its slot to the end, so those that linger are bounded too.
    _ = slot.run(close(&mut reader, &mut output, &closed)).await;
    closed
}

async fn exchange(
    operations: &Operations,
    Admitted { caller, is_external, cancellations, .. }: &Admitted,
    reader: &mut Reader<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Closed {
    let (mut session, mut responses) = operations.session(caller.clone());
    if !cancellations {
        responses.hide_cancellations();
    }
    is_external.inspect(|external| session.send_leader_hints(*external));
    let hang_up = operations.shutdown().child_token();
    let read = async {
        let closed = tokio::select! {
            biased;
            revoked = caller.revoked() => refusal(revoked).into(),
            () = hang_up.cancelled() => stopping().into(),
            closed = read_all(reader, &mut session) => closed,
        };
        session.close().await;
        closed
    };
    let cut_off = async {
        caller.revoked().await;
        sleep(LINGER).await;
    };
    // The writer ends when the session is closed and every request is answered.
    let write = async {
        tokio::select! {
            biased;
            () = cut_off => false,
            written = responses.write_to(output) => {
                written.inspect_err(|_| hang_up.cancel()).is_ok()
            }
        }
    };
    match tokio::join!(read, write) {
        (closed, true) => closed,
        (_, false) => Closed::Gone,
    }
}

async fn read_all(reader: &mut Reader<impl AsyncRead + Unpin>, session: &mut Session) -> Closed {
    let budget = session.budget();
    loop {
        match session.idle(reader.next(&budget)).await {
            Ok((id, request, permit)) => session.submit(id, request, permit).await,
            Err(closed) => return closed,
        }
    }
}

async fn close(
    reader: &mut Reader<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
    closed: &Closed,
) {
    let close = async {
        if let Closed::Error(fault) = closed {
            write_response(output, 0, &Response::Error(fault.clone())).await?;
        }
        output.shutdown().await?;
        reader.discard().await
    };
    _ = timeout(LINGER, close).await;
}

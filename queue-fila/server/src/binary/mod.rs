//! The binary protocol: one client's connection, from its handshake to its last answer.

pub(crate) mod addresses;
mod handshake;
mod reader;
mod writer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use felix_fila_auth::{Dismissed, Seat};
use felix_fila_tls::Accepted;
use felix_fila_wire::fila::{Code, Fault, Response};
use fila_broker::{Operations, Session, refusal};
use fila_replication::stopping;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

pub(crate) use self::handshake::Handshake;
use self::{
    handshake::Admitted,
    reader::{Closed, Reader},
};
use crate::limits;

/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

/// Seats a new connection in the lobby, and gives the task that serves it.
pub(crate) fn serve(
    handshake: Arc<Handshake>,
    socket: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let mut seat = handshake.lobby.enter(peer.ip());
    async move {
        _ = socket.set_nodelay(true);
        let opening = handshake
            .operations
            .shutdown()
            .run_until_cancelled(seat.run(handshake.open(socket, peer)));
        let Some(Ok(Some(transport))) = opening.await else { return };
        let closed = match transport {
            Accepted::Plain(mut socket) => run(&handshake, socket.split(), seat, peer, None).await,
            Accepted::Tls(stream, names) => {
                Box::pin(run(&handshake, tokio::io::split(stream), seat, peer, Some(&names))).await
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

async fn run(
    handshake: &Handshake,
    (input, mut output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    mut seat: Seat,
    peer: SocketAddr,
    names: Option<&[String]>,
) -> Closed {
    let mut reader = Reader::new(input);
    let admission = seat.run(handshake.admit(&mut reader, &mut output, peer, names));
    let closed = match handshake.operations.shutdown().run_until_cancelled(admission).await {
        Some(Ok(Ok(admitted))) => {
            drop(seat);
            let closed = exchange(&handshake.operations, &admitted, &mut reader, &mut output).await;
            close(&mut reader, &mut output, &closed).await;
            return closed;
        }
        Some(Ok(Err(closed))) => closed,
        Some(Err(Dismissed::Evicted)) => Closed::Gone,
        Some(Err(Dismissed::TimedOut)) => {
            let message = format!("no handshake within {:?}", limits::HANDSHAKE);
            Fault::refused(Code::MALFORMED, message).into()
        }
        None => stopping().into(),
    };
    // A stranger keeps its seat to the end, so those that linger are bounded too.
    _ = seat.run(close(&mut reader, &mut output, &closed)).await;
    closed
}

async fn exchange(
    operations: &Operations,
    Admitted { caller, is_external, .. }: &Admitted,
    reader: &mut Reader<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Closed {
    let (mut session, responses) = operations.session(caller.clone());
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
            written = writer::write_all(output, responses) => {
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
        if let Closed::Fault(fault) = closed {
            writer::write_one(output, 0, &Response::Fault(fault.clone())).await?;
        }
        output.shutdown().await?;
        reader.discard().await
    };
    _ = timeout(LINGER, close).await;
}

//! One client's connection, from its handshake to its last answer.

mod inlet;
mod outbox;
mod router;
mod writer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::BytesMut;
use felix_fila_wire::fila::{Code, Fault, Request, Response, VERSION, Welcome};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::timeout,
};

pub(crate) use self::outbox::{Outbox, Reply};
use self::{
    inlet::{Closed, Inlet},
    router::Router,
    writer::Writer,
};
use crate::{limits, node::Node};

/// How long a closing connection is still read, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_millis(500);

/// Serves a connection that has a `place` among the allowed ones, or tells it that it has none.
pub(crate) async fn serve(
    node: Arc<Node>,
    mut socket: TcpStream,
    peer: SocketAddr,
    place: Option<OwnedSemaphorePermit>,
) {
    _ = socket.set_nodelay(true);
    let (input, mut output) = socket.split();
    let mut inlet = Inlet::new(input);
    let closed = match place {
        Some(_) => converse(&node, &mut inlet, &mut output).await,
        None => {
            let most = node.config.server.max_connections;
            let message =
                format!("the server has {most} connections, which is its server.max_connections");
            Closed::Fault(Fault::refused(Code::LIMIT, message))
        }
    };
    let farewell = async {
        if let Closed::Fault(fault) = &closed {
            send(&mut output, 0, &Response::Fault(fault.clone())).await?;
        }
        output.shutdown().await?;
        inlet.discard().await
    };
    _ = timeout(LINGER, farewell).await;
    match closed {
        Closed::Fault(fault) if fault.code != Code::UNAVAILABLE => {
            tracing::info!(%peer, "closed a connection: {fault}")
        }
        _ => tracing::debug!(%peer, "a connection closed"),
    }
}

async fn converse(
    node: &Arc<Node>,
    inlet: &mut Inlet<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Closed {
    let late =
        || Fault::refused(Code::MALFORMED, format!("no handshake within {:?}", limits::HANDSHAKE));
    match node
        .stopping
        .run_until_cancelled(timeout(limits::HANDSHAKE, handshake(inlet, output)))
        .await
    {
        Some(Ok(Ok(()))) => {}
        Some(Ok(Err(closed))) => return closed,
        Some(Err(_)) => return Closed::Fault(late()),
        None => return Closed::Fault(crate::node::stopping()),
    }
    let (outbox, letters) = Outbox::new();
    let hang_up = node.stopping.child_token();
    let read = async {
        let mut router = Router::new(node.clone(), outbox);
        let closed = hang_up.run_until_cancelled(router.run(inlet)).await;
        router.close().await;
        closed.unwrap_or_else(|| Closed::Fault(crate::node::stopping()))
    };
    // The writer ends when the router and every pending answer have let go of the outbox.
    let write =
        async { Writer::new(node, output).run(letters).await.inspect_err(|_| hang_up.cancel()) };
    match tokio::join!(read, write) {
        (closed, Ok(())) => closed,
        (_, Err(_)) => Closed::Gone,
    }
}

async fn handshake(
    inlet: &mut Inlet<impl AsyncRead + Unpin>,
    output: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Closed> {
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
    let server = concat!("fila ", env!("CARGO_PKG_VERSION")).to_owned();
    send(output, id, &Response::Welcome(Welcome { version: VERSION, server }))
        .await
        .map_err(|_| Closed::Gone)
}

async fn send(
    output: &mut (impl AsyncWrite + Unpin),
    id: u64,
    response: &Response,
) -> std::io::Result<()> {
    let mut frame = BytesMut::new();
    response.encode(id, &mut frame);
    output.write_all(&frame).await
}

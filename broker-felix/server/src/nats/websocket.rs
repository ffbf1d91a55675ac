//! The same protocol in the messages of a WebSocket, whose bounds mean nothing to it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use axum::extract::{Request, State};
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use felix_broker::Shutdown;
use felix_fila_admission::{Room, SMALL, STALL};
use felix_fila_http::{Peer, Refusal};
use felix_fila_wire::nats::Info;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, split};
use tokio::time::{Instant, Sleep, sleep};
use tokio_websockets::{Limits, Message, ServerBuilder, WebSocketStream};

use super::handshake::{self, Stranger};
use super::{Shared, connection};
use crate::access::access_token;
use crate::limits::NATS_WRITE_BYTES;

/// How much longer than the longest payload a client's WebSocket message may be, since it may hold several.
const SPARE_BYTES: usize = 1 << 20;

/// The request has passed the checks on its origin and its host.
pub(super) async fn upgrade(
    State(shared): State<Arc<Shared>>,
    peer: Peer,
    request: Request,
) -> Result<Response, Refusal> {
    let unavailable =
        |why: String| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", why);
    if shared.lame_duck.is_cancelled() {
        return Err(unavailable(Shutdown::REASON.into()));
    }
    let (mut head, _) = request.into_parts();
    let why = "this is for NATS, over a WebSocket of version 13";
    let accept = accept_key(&head.headers).ok_or_else(|| Refusal::invalid(why))?;
    let caller = match access_token(&head.uri)? {
        Some(token) => {
            let caller = shared.parts.sessions.of_request(&peer, &head.headers, Some(&token)).await;
            Some(caller.map_err(|why| unavailable(why.message))??)
        }
        None => None,
    };
    let upgraded = head
        .extensions
        .remove::<OnUpgrade>()
        .ok_or_else(|| Refusal::invalid("a WebSocket needs HTTP/1.1"))?;
    let (id, auth_required) =
        (shared.last_id.fetch_add(1, Relaxed), shared.info.auth_required && caller.is_none());
    let info = Info { client_id: id, auth_required, ..shared.info.clone() };
    let (names, slot) = (peer.names().into(), shared.strangers.enter(peer.addr().ip()));
    let stranger =
        Stranger { peer: peer.addr(), info, names, caller, may_stay: peer.may_stay(), slot };
    shared.clone().spawn(id, async move { serve(&shared, upgraded, stranger).await.unwrap_or(()) });
    let headers =
        [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &accept)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// What RFC 6455 has a server answer, if these are the headers of an opening handshake.
fn accept_key(headers: &HeaderMap) -> Option<String> {
    const GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    let says = |name, value: &[u8]| {
        headers.get(name).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(value))
    };
    let key = headers
        .get(SEC_WEBSOCKET_KEY)
        .filter(|_| says(UPGRADE, b"websocket") && says(SEC_WEBSOCKET_VERSION, b"13"))?;
    Some(STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), GUID].concat())))
}

async fn serve(shared: &Shared, upgraded: OnUpgrade, mut stranger: Stranger) -> Option<()> {
    let room = shared.parts.memory.requests.room(stranger.peer.ip());
    let opening = async {
        let socket = TokioIo::new(upgraded.await.ok()?);
        let socket = Metered { socket, room, arrived: 0, stall: Box::pin(sleep(STALL)) };
        let messages = ServerBuilder::new()
            .limits(Limits::default().max_payload_len(Some(SMALL)))
            .serve(socket);
        let mut stream = WebSocket { messages, unread: Bytes::new(), owes_pong: false };
        stream.write_all(stranger.info.line().as_bytes()).await.ok()?;
        stream.flush().await.ok().map(|()| stream)
    };
    let stream = stranger.slot.run(opening).await.ok()??;
    let (mut stream, client) = handshake::admit(shared, stream, stranger).await?;
    stream.messages.limits_mut().set_max_payload_len(Some(shared.info.max_payload + SPARE_BYTES));
    let (input, output) = split(stream);
    Box::pin(connection::serve(shared, client, Box::new(input), Box::new(output))).await;
    Some(())
}

/// The payloads of a WebSocket's messages, as one stream of bytes.
struct WebSocket {
    messages: WebSocketStream<Metered>,
    unread: Bytes,
    /// Whether a ping's answer has yet to be written. Nothing is read meanwhile, or those would pile up.
    owes_pong: bool,
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            if self.owes_pong {
                ready!(self.as_mut().poll_flush(cx))?;
            }
            let Some(message) = ready!(self.messages.poll_next_unpin(cx)) else { break };
            let message = message.map_err(io::Error::other)?;
            self.owes_pong = message.is_ping();
            if message.is_binary() || message.is_text() {
                self.unread = message.into_payload().into();
            }
            // Pings may come between the parts of a message, so they end nothing.
            if !self.unread.is_empty() {
                self.messages.get_mut().arrived = 0;
            }
        }
        let len = buf.remaining().min(self.unread.len());
        buf.put_slice(&self.unread.split_to(len));
        if self.unread.is_empty() {
            self.unread = Bytes::new();
            drop(self.messages.get_mut().room.take());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let part = Bytes::copy_from_slice(&bytes[..bytes.len().min(2 * NATS_WRITE_BYTES)]);
        let len = part.len();
        Poll::Ready(
            self.messages
                .start_send_unpin(Message::binary(part))
                .map(|()| len)
                .map_err(io::Error::other),
        )
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(cx).map_err(io::Error::other)
    }
}

/// Charges a message as it arrives, since none of it is read until it is whole. One that finds no room,
/// or stalls while it holds room that another wants, ends its connection.
struct Metered {
    socket: TokioIo<Upgraded>,
    room: Room,
    arrived: usize,
    stall: Pin<Box<Sleep>>,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (&mut *self, buf.filled().len());
        while !this.room.is_empty() && this.stall.as_mut().poll(cx).is_ready() {
            if this.room.is_wanted() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            this.stall.as_mut().reset(Instant::now() + STALL);
        }
        ready!(Pin::new(&mut this.socket).poll_read(cx, buf))?;
        if this.room.is_empty() && this.arrived + buf.filled().len() - before > SMALL {
            this.stall.as_mut().reset(Instant::now() + STALL);
        }
        this.arrived += buf.filled().len() - before;
        Poll::Ready(
            this.room
                .try_reserve(this.arrived)
                .then_some(())
                .ok_or(io::ErrorKind::OutOfMemory.into()),
        )
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

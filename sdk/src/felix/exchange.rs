//! Requests and their replies on one QUIC stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use felix_fila_quic::{FrameReader, ReadError};
use felix_fila_wire::felix::cluster::{View, ViewId};
use felix_fila_wire::felix::control::{MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Request, check_size};
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::{NO_REPLY, from_json, kind, next_id, put_json};
use foldhash::HashMap;
use parking_lot::Mutex;
use quinn::{RecvStream, SendStream};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, oneshot};

use super::error::{CallError, describe};

/// The bytes of requests that may await their replies. Callers wait for room.
const MAX_PENDING_BYTES: usize = 4 * 1024 * 1024;
/// What a pending request counts for at the least.
const MIN_REQUEST_BYTES: usize = 256;
/// The most that an idle stream keeps for its next requests.
const KEPT_BYTES: usize = 128 << 10;

/// A setting's name and value.
type Limit = (&'static str, usize);

/// What is done with each view that a broker sends unasked.
pub(super) type Told = Arc<dyn Fn(View) + Send + Sync>;

/// Sends requests from any number of tasks. Those made while a write is under way share the next.
#[derive(Debug, Clone)]
pub(super) struct Exchange(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    unsent: Notify,
    room: Semaphore,
}

#[derive(Debug, Default)]
struct State {
    out: BytesMut,
    last_id: u32,
    /// Who waits for each reply, and the room that its request holds.
    pending: HashMap<u32, (oneshot::Sender<Result<Bytes, CallError>>, usize)>,
    /// The view that the broker takes requests to be routed by.
    view: Option<ViewId>,
    lost: Option<String>,
}

impl Exchange {
    /// Serves `stream` until it or its connection ends. A reply over `limit` fails its request.
    pub(super) fn start(
        runtime: &Handle,
        (send, recv): (SendStream, RecvStream),
        limit: Limit,
        told: Option<Told>,
    ) -> Self {
        let room = Semaphore::new(MAX_PENDING_BYTES);
        let shared = Arc::new(Shared { state: Mutex::default(), unsent: Notify::new(), room });
        let exchange = Self(shared.clone());
        runtime.spawn(async move {
            let reason = tokio::select! {
                () = shared.write(send) => unreachable!("the writer leaves the end to the reader"),
                reason = shared.read(FrameReader::new(recv), limit, told) => reason,
            };
            let mut state = shared.state.lock();
            for (_, (sender, _)) in state.pending.drain() {
                let _ = sender.send(Err(CallError::Lost(reason.clone())));
            }
            *state = State { lost: Some(reason), ..State::default() };
            shared.room.close();
        });
        exchange
    }

    /// Why the stream has ended, if it has.
    pub(super) fn lost(&self) -> Option<String> {
        self.0.state.lock().lost.clone()
    }

    /// Sends the frame of about `len` bytes that `put` writes, and returns its reply's body.
    /// Once polled, the request may be made even if this is dropped.
    pub(super) async fn call(
        &self,
        len: usize,
        put: impl FnOnce(&mut BytesMut, u32),
    ) -> Result<Bytes, CallError> {
        match self.0.room.acquire_many(room_for(len)).await {
            Ok(room) => self.send(room, put).await,
            Err(_) => Err(CallError::Lost(self.lost().unwrap_or_default())),
        }
    }

    /// As [`call`](Self::call), unless that would have to wait for room, or the stream is lost.
    pub(super) fn try_call(
        &self,
        len: usize,
        put: impl FnOnce(&mut BytesMut, u32),
    ) -> Option<Reply> {
        Some(self.send(self.0.room.try_acquire_many(room_for(len)).ok()?, put))
    }

    fn send(&self, room: SemaphorePermit, put: impl FnOnce(&mut BytesMut, u32)) -> Reply {
        let (sender, reply) = oneshot::channel();
        let held = room.num_permits();
        room.forget();
        self.with_state(|state| {
            state.last_id = next_id(state.last_id);
            state.pending.insert(state.last_id, (sender, held));
            put(&mut state.out, state.last_id);
        });
        Reply(reply)
    }

    /// Makes a control request.
    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<T, CallError> {
        let mut frame = BytesMut::new();
        put_json(&mut frame, kind::CONTROL, NO_REPLY, request);
        check_size("it", frame.len(), [("the limit of a control request", MAX_REQUEST_BYTES)])?;
        let reply = self.call(frame.len(), |out, id| put_json(out, kind::CONTROL, id, request));
        from_json(&reply.await?).map_err(CallError::garbled)
    }

    /// Sends the frame that `put` writes, which wants no reply.
    pub(super) fn tell(&self, put: impl FnOnce(&mut BytesMut)) {
        self.with_state(|state| put(&mut state.out));
    }

    /// Says which view the next requests are routed by, unless the broker knows.
    pub(super) fn use_view(&self, view: &Option<ViewId>) {
        if let Some(view) = view
            && self.0.state.lock().view.as_ref() != Some(view)
        {
            self.with_state(|state| state.view.insert(view.clone()).put(&mut state.out));
        }
    }

    fn with_state(&self, write: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        if state.lost.is_none() {
            if state.out.is_empty() {
                self.0.unsent.notify_one();
            }
            write(&mut state);
        }
    }
}

/// The reply to a request that has been sent.
pub(super) struct Reply(oneshot::Receiver<Result<Bytes, CallError>>);

impl Future for Reply {
    type Output = Result<Bytes, CallError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let lost = |_| Err(CallError::Lost("the stream ended as the request was sent".into()));
        Pin::new(&mut self.0).poll(cx).map(|reply| reply.unwrap_or_else(lost))
    }
}

fn room_for(len: usize) -> u32 {
    len.clamp(MIN_REQUEST_BYTES, MAX_PENDING_BYTES) as u32
}

impl Shared {
    /// Never returns. If the stream breaks, the reader will learn why.
    async fn write(&self, mut send: SendStream) {
        loop {
            self.unsent.notified().await;
            let out = {
                let out = &mut self.state.lock().out;
                // The next write is mostly like this one, and is then never moved to grow.
                std::mem::replace(out, BytesMut::with_capacity(out.len().min(KEPT_BYTES)))
            };
            if send.write_chunk(out.freeze()).await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    async fn read(&self, mut reader: FrameReader, limit: Limit, told: Option<Told>) -> String {
        loop {
            match read_reply(&mut reader, limit).await {
                Ok((NO_REPLY, Ok(body))) => {
                    if let (Some(told), Ok(view)) = (&told, from_json(&body)) {
                        told(view);
                    }
                }
                Ok((id, reply)) => {
                    let pending = self.state.lock().pending.remove(&id);
                    if let Some((sender, room)) = pending {
                        self.room.add_permits(room);
                        let _ = sender.send(reply);
                    }
                }
                Err(reason) => return reason,
            }
        }
    }
}

/// The next reply's id and body, or why there will be no more.
pub(super) async fn read_reply(
    reader: &mut FrameReader,
    limit: Limit,
) -> Result<(u32, Result<Bytes, CallError>), String> {
    let ended = |error| match error {
        ReadError::Lost(quinn::ReadError::ConnectionLost(error)) => describe(&error),
        other => other.to_string(),
    };
    let head =
        reader.head(usize::MAX).await.map_err(ended)?.ok_or("the broker ended the stream")?;
    let id = reader.u32().await.map_err(ended)?;
    let is_error = head.kind == kind::ERROR;
    let limit = if is_error { ("the limit of an error", MAX_REPLY_BYTES) } else { limit };
    if let Err(failure) = check_size("its reply", head.len, [limit]) {
        return Ok((id, Err(failure.into())));
    }
    let body = reader.body().await.map_err(ended)?;
    if !is_error {
        return Ok((id, Ok(body)));
    }
    let fault = from_json::<RequestError>(&body).map_or_else(CallError::garbled, CallError::from);
    if id == NO_REPLY { Err(fault.to_string()) } else { Ok((id, Err(fault))) }
}

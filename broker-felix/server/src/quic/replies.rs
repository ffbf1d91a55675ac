//! The replies to one stream of requests, and how such a stream ends.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bytes::BytesMut;
use felix_broker::publish::{Acks, late_commit};
use felix_fila_admission::{Room, Stalled};
use felix_fila_quic::{FrameReader, Head, ReadError};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::publish::Ack;
use felix_fila_wire::felix::{NO_REPLY, close};
use parking_lot::Mutex;
use quinn::SendStream;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::limits::{LAST_REPLY_TIMEOUT, REPLY_BACKLOG_BYTES, REPLY_PATIENCE};

/// Why no more requests are read from a stream.
#[derive(Debug)]
pub(super) enum End {
    /// The client is told this, with no id.
    Error(RequestError),
    /// There is nobody to tell.
    Lost,
}

impl From<DecodeError> for End {
    fn from(error: DecodeError) -> Self {
        Self::Error(error.into())
    }
}

impl From<ReadError> for End {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Malformed(error) => error.into(),
            ReadError::Lost(_) => Self::Lost,
        }
    }
}

/// Replies that wait to be written. Those made during one turn of a task share a write.
#[derive(Debug, Default)]
pub(super) struct Replies {
    state: Mutex<State>,
    changed: Notify,
    written: Notify,
}

#[derive(Debug, Default)]
struct State {
    out: BytesMut,
    /// The memory that the large ones among them hold.
    room: Option<Room>,
    /// The size of the last write. The next is mostly like it, and is then never moved to grow.
    last_write: usize,
    /// The id and the deadline of each commit ack that is owed, oldest first.
    owed: BTreeMap<u64, (u32, Instant)>,
    promised: u64,
    finished: bool,
}

impl Acks for Replies {
    fn ack(&self, id: u32, ack: &Ack) {
        self.append(|out| ack.put(out, id));
    }

    /// The oldest promise is the first to be answered as late, so a patient one delays those behind it.
    fn promise(&self, id: u32, patience: Duration) -> u64 {
        let state = &mut *self.state.lock();
        state.promised += 1;
        state.owed.insert(state.promised, (id, Instant::now() + patience));
        self.changed.notify_one();
        state.promised
    }

    fn keep(&self, promise: u64, ack: &Ack) {
        self.settle(promise, |out, id| ack.put(out, id));
    }

    fn fail_promise(&self, promise: u64, error: &RequestError) {
        self.settle(promise, |out, id| error.put(out, id));
    }
}

impl Replies {
    /// Starts the next request, once the client has read enough replies: its head and its id.
    /// `limit` names a setting and gives its value.
    pub(super) async fn next_request(
        &self,
        reader: &mut FrameReader,
        (setting, limit): (&str, usize),
    ) -> Result<Option<(Head, u32)>, End> {
        while self.state.lock().out.len() > REPLY_BACKLOG_BYTES {
            self.written.notified().await;
        }
        match reader.head(limit).await {
            Ok(Some(head)) => Ok(Some((head, reader.u32().await?))),
            Ok(None) => Ok(None),
            Err(ReadError::Malformed(DecodeError::TooLarge { size, .. })) => {
                let why = format!("a frame claims {size} bytes, and {setting} is {limit}");
                Err(End::Error(RequestError::refused(Code::TooLarge, why)))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Sends the reply that `put` writes, if request `id` wants one.
    pub(super) fn send(&self, id: u32, put: impl FnOnce(&mut BytesMut)) {
        if id != NO_REPLY {
            self.append(put);
        }
    }

    /// Keeps `room` until the reply that is sent next has been written.
    pub(super) fn hold(&self, room: Room) {
        match &mut self.state.lock().room {
            Some(held) => held.keep(room),
            none => *none = Some(room),
        }
    }

    /// Sends a frame that answers no request, unless the client has stopped reading.
    pub(super) fn push(&self, put: impl FnOnce(&mut BytesMut)) {
        if self.state.lock().out.len() <= REPLY_BACKLOG_BYTES {
            self.append(put);
        }
    }

    /// Fails request `id`. One that wants no reply can only be failed by ending its stream.
    pub(super) fn fail(&self, id: u32, error: RequestError) -> Result<(), End> {
        if id == NO_REPLY {
            return Err(End::Error(error));
        }
        self.append(|out| error.put(out, id));
        Ok(())
    }

    /// Writes replies to `send` while `requests` runs, and for up to `patience` after. Returns the
    /// error that ended the requests, which the client has been sent.
    pub(super) async fn write_during(
        &self,
        mut send: SendStream,
        requests: impl Future<Output = Result<(), End>>,
        patience: Duration,
    ) -> Option<RequestError> {
        let error = {
            let mut writing = pin!(self.write(&mut send));
            let outcome = tokio::select! {
                biased;
                outcome = requests => outcome,
                // It ends first only if the client has stalled.
                () = &mut writing => Err(End::Lost),
            };
            let error = match outcome {
                Ok(()) => None,
                Err(End::Error(error)) => Some(error),
                Err(End::Lost) => return None,
            };
            error.iter().for_each(|error| self.append(|out| error.put(out, NO_REPLY)));
            self.state.lock().finished = true;
            self.changed.notify_one();
            let _ = timeout(patience, writing).await;
            error
        };
        let _ = send.finish();
        let _ = timeout(LAST_REPLY_TIMEOUT, send.stopped()).await;
        error
    }

    fn settle(&self, promise: u64, put: impl FnOnce(&mut BytesMut, u32)) {
        let state = &mut *self.state.lock();
        if let Some((id, _)) = state.owed.remove(&promise) {
            put(&mut state.out, id);
            self.changed.notify_one();
        }
    }

    fn append(&self, put: impl FnOnce(&mut BytesMut)) {
        let state = &mut *self.state.lock();
        if state.out.is_empty() {
            state.out.reserve(state.last_write.min(REPLY_BACKLOG_BYTES));
            self.changed.notify_one();
        }
        put(&mut state.out);
    }

    /// Writes replies until the requests have ended and nothing is owed.
    async fn write(&self, send: &mut SendStream) {
        loop {
            let (out, room, deadline, finished) = {
                let mut state = self.state.lock();
                let deadline = state.expire();
                if !state.out.is_empty() {
                    state.last_write = state.out.len();
                }
                (std::mem::take(&mut state.out), state.room.take(), deadline, state.finished)
            };
            if !out.is_empty() {
                self.written.notify_one();
                // A client may stop listening and go on sending.
                let Some(room) = room else {
                    let _ = send.write_chunk(out.freeze()).await;
                    continue;
                };
                if write_in(send, &out, room).await.is_err() {
                    let _ = send.reset(close::PROTOCOL.into());
                    return;
                }
            } else if let Some(deadline) = deadline {
                let _ = timeout_at(deadline, self.changed.notified()).await;
            } else if finished {
                return;
            } else {
                self.changed.notified().await;
            }
        }
    }
}

/// Gives QUIC copies, so that nothing keeps `bytes` in memory once their `room` is gone.
async fn write_in(send: &mut SendStream, mut bytes: &[u8], mut room: Room) -> Result<(), Stalled> {
    while !bytes.is_empty()
        && let Ok(written) = room.pace(REPLY_PATIENCE, send.write(bytes)).await?
    {
        room.moved(written);
        bytes = &bytes[written..];
    }
    Ok(())
}

impl State {
    /// Answers for the commit acks that are overdue, and returns when the next will be.
    fn expire(&mut self) -> Option<Instant> {
        while let Some(oldest) = self.owed.first_entry() {
            let (id, deadline) = *oldest.get();
            if deadline > Instant::now() {
                return Some(deadline);
            }
            oldest.remove();
            late_commit().put(&mut self.out, id);
        }
        None
    }
}

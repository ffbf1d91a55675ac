//! The task that writes one outbox to a QUIC stream and reads its acks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use felix_fila_admission::Permit;
use felix_fila_tls::quic::FrameReader;
use felix_fila_wire::felix::control::{MAX_REPLY_BYTES, Role};
use felix_fila_wire::felix::{NO_REPLY, next_id, publish};
use parking_lot::Mutex;
use quinn::{SendStream, WriteError};

use super::chunker::Chunker;
use super::draft::Mode;
use super::outbox::{Batch, Outbox, Reply};
use crate::felix::ConnectError;
use crate::felix::error::Fault;
use crate::felix::link::read_reply;

/// How many connections an at-least-once publish may go down with before it is given up on.
const MAX_RESENDS: u32 = 16;

pub(super) struct Worker {
    outbox: Arc<Outbox>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u32,
    /// Counts the frames taken, so that they can be told apart in order when ids wrap.
    taken: u64,
    awaited: BTreeMap<u32, Sent>,
    /// At-least-once frames from a lost connection, oldest first.
    again: VecDeque<(u32, Sent)>,
    /// The number of the latest un-acked frame that no flush has accounted for.
    unflushed: Option<u64>,
    /// What the next flush has to report.
    loss: Option<Fault>,
}

/// A frame that awaits its reply.
struct Sent {
    number: u64,
    reply: Reply,
    is_flush: bool,
    /// The frame and how often it was sent again, if it may be.
    resend: Option<(Bytes, u32)>,
    _permit: Permit,
}

impl Worker {
    pub(super) fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, state: Mutex::default() }
    }

    pub(super) async fn run(self) {
        let Outbox { link, slot, .. } = &*self.outbox;
        let open = || async {
            let connection = slot.get(link, || link.dial(Role::Publish)).await?;
            Ok((connection.open().await?, connection))
        };
        loop {
            let has_resends = !self.state.lock().again.is_empty();
            if !has_resends && !self.outbox.has_work().await {
                return;
            }
            let error = match link.for_call(open).await {
                Ok(((send, recv), _connection)) => {
                    let reason = tokio::select! {
                        () = self.write(send) => unreachable!("the writer leaves the end to the reader"),
                        reason = self.read(FrameReader::new(recv)) => reason,
                    };
                    self.state.lock().lose(&reason);
                    if link.reconnects() {
                        continue;
                    }
                    link.check_open().err().unwrap_or(ConnectError::Lost(reason))
                }
                Err(error) => error,
            };
            if !link.reconnects() {
                self.outbox.abandon(error.clone());
            }
            self.fail_queued(&error.into());
        }
    }

    /// Never returns. The reader learns why the stream ended, also when this finishes it.
    async fn write(&self, mut send: SendStream) {
        let mut writer = Chunker::new(self.outbox.link.config.publish_chunk_bytes);
        let mut frames = self.state.lock().resend();
        let _: Result<(), WriteError> = async {
            loop {
                for (frame, _permit) in frames.drain(..) {
                    writer.push(frame);
                    writer.write(&mut send, false).await?;
                }
                writer.write(&mut send, true).await?;
                if !self.outbox.has_work().await {
                    // The broker is quick to give up on replies once the stream is finished.
                    self.all_answered().await;
                    return Ok(send.finish()?);
                }
                let mut state = self.state.lock();
                self.outbox.take(writer.limit, |batch| frames.push(state.seal(batch)));
            }
        }
        .await;
        std::future::pending().await
    }

    async fn all_answered(&self) {
        let last =
            self.state.lock().awaited.values().map(|sent| sent.reply.clone()).collect::<Vec<_>>();
        for reply in last {
            reply.wait().await;
        }
    }

    async fn read(&self, mut reader: FrameReader) -> String {
        loop {
            match read_reply(&mut reader, ("the limit of a reply", MAX_REPLY_BYTES)).await {
                Ok((id, reply)) => self.state.lock().answer(id, reply),
                Err(reason) => return reason,
            }
        }
    }

    fn fail_queued(&self, fault: &Fault) {
        let mut state = self.state.lock();
        for (_, sent) in std::mem::take(&mut state.again) {
            let _ = sent.reply.set(Err(Fault::Lost(fault.to_string())));
        }
        self.outbox.take(usize::MAX, |batch| match batch.reply {
            Some(reply) => {
                state.loss.take_if(|_| batch.stream.is_empty());
                let _ = reply.set(Err(fault.clone()));
            }
            None => state.loss = Some(fault.clone()),
        });
    }
}

impl State {
    /// Finishes a batch's frame. An un-acked one comes with its budget, to free once written.
    fn seal(&mut self, batch: Batch) -> (Bytes, Permit) {
        let Batch { mut frame, stream, mode, reply, permit, events, .. } = batch;
        self.taken += 1;
        let Some(reply) = reply else {
            publish::seal(&mut frame, NO_REPLY, events as u32);
            self.unflushed = Some(self.taken);
            return (frame.freeze(), permit);
        };
        self.last_id = next_id(self.last_id);
        publish::seal(&mut frame, self.last_id, events as u32);
        let frame = frame.freeze();
        let resend = (mode == Mode::AtLeastOnce).then(|| (frame.clone(), 0));
        let is_flush = stream.is_empty();
        let sent = Sent { number: self.taken, reply, is_flush, resend, _permit: permit };
        self.awaited.insert(self.last_id, sent);
        (frame, Permit::default())
    }

    fn answer(&mut self, id: u32, mut reply: Result<Bytes, Fault>) {
        let Some(sent) = self.awaited.remove(&id) else { return };
        if sent.is_flush {
            self.unflushed.take_if(|number| *number < sent.number);
            reply = self.loss.take().map_or(reply, Err);
        }
        let _ = sent.reply.set(reply);
    }

    /// Settles what was on a stream that has ended.
    fn lose(&mut self, reason: &str) {
        let fault = Fault::Lost(reason.into());
        let mut awaited = Vec::from_iter(std::mem::take(&mut self.awaited));
        awaited.sort_by_key(|(_, sent)| sent.number);
        for (id, sent) in awaited {
            if sent.resend.as_ref().is_some_and(|(_, times)| *times < MAX_RESENDS) {
                self.again.push_back((id, sent));
            } else {
                self.unflushed.take_if(|number| sent.is_flush && *number < sent.number);
                let _ = sent.reply.set(Err(fault.clone()));
            }
        }
        if self.unflushed.take().is_some() {
            self.loss = Some(fault);
        }
    }

    /// The frames that open a new stream.
    fn resend(&mut self) -> Vec<(Bytes, Permit)> {
        let mut frames = Vec::new();
        for (id, mut sent) in std::mem::take(&mut self.again) {
            if let Some((frame, times)) = &mut sent.resend {
                *times += 1;
                frames.push((frame.clone(), Permit::default()));
            }
            self.awaited.insert(id, sent);
        }
        frames
    }
}

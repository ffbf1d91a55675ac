//! One worker's QUIC stream to one broker: writing its batches, and reading their acks.

use std::future::pending;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use felix_fila_admission::Permit;
use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::control::{MAX_REPLY_BYTES, Role};
use felix_fila_wire::felix::publish::put_number;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use parking_lot::Mutex;
use quinn::{SendStream, WriteError};

use super::chunker::Chunker;
use super::draft::Mode;
use super::outbox::Outbox;
use super::queue::{Batch, Queue};
use super::unacked::Unacked;
use crate::felix::ConnectError;
use crate::felix::connection::Connection;
use crate::felix::error::CallError;
use crate::felix::exchange::read_reply;
use crate::felix::pool::Node;

/// As a stream, so that a reply that is half read outlasts the end of a round.
type Replies = BoxStream<'static, Result<(u32, Result<Bytes, CallError>), String>>;

pub(super) struct PublishStream {
    pub(super) node: Arc<Node>,
    pub(super) unacked: Mutex<Unacked>,
    stream: Option<(SendStream, Replies, Arc<Connection>)>,
}

/// One publish stream's part in one round.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub(super) outbox: &'a Outbox,
    pub(super) view: Option<&'a ViewId>,
    /// The index of the publish stream's broker in that view.
    pub(super) owner: usize,
}

impl PublishStream {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, unacked: Mutex::default(), stream: None }
    }

    /// Sends its broker's batches until the round is over, and the broker has admitted, shed or
    /// refused each of them. Not cancel safe.
    pub(super) async fn carry(&mut self, round: Round<'_>) {
        loop {
            let Some((send, replies, connection)) = &mut self.stream else {
                if !round.outbox.has_work(round.owner).await {
                    return;
                }
                tokio::select! {
                    biased;
                    () = round.outbox.paused() => return,
                    () = self.open(round) => continue,
                }
            };
            let ended = tokio::select! {
                () = write(send, &self.unacked, round, connection.welcome.topics) => Ok(()),
                ended = read(replies, &self.unacked, round.outbox, |_, flushed| flushed) => ended,
            };
            let Err(reason) = ended else { return };
            self.lose(round, reason);
        }
    }

    /// Waits for the acks that a broker sends only on commit.
    pub(super) async fn settle(&mut self, round: Round<'_>) {
        let is_settled = |unacked: &Unacked, _| unacked.is_settled();
        if let Some((_, replies, _)) = &mut self.stream
            && !self.unacked.get_mut().is_settled()
            && let Err(reason) = read(replies, &self.unacked, round.outbox, is_settled).await
        {
            self.lose(round, reason);
        }
    }

    /// Returns to the queue what has to be sent again.
    pub(super) fn give_back(&mut self, outbox: &Outbox) {
        let again = self.unacked.get_mut().take_again();
        outbox.queue(|queue| queue.give_back(again));
    }

    /// Opens the stream, or else fails the batches that wait for it.
    async fn open(&mut self, round: Round<'_>) {
        let (connections, node) = (&*round.outbox.connections, &*self.node);
        let open = || async {
            let slot = &node.publish[round.outbox.slot];
            let connection =
                slot.get(connections, || node.dial(connections, Role::Publish)).await?;
            Ok((connection.open().await?, connection))
        };
        match connections.for_call(open).await {
            Ok(((send, recv), connection)) => {
                let replies = unfold(FrameReader::new(recv), |mut reader| async {
                    let limit = ("the limit of a reply", MAX_REPLY_BYTES);
                    Some((read_reply(&mut reader, limit).await, reader))
                });
                self.stream = Some((send, replies.boxed(), connection));
            }
            Err(_) if node.departed.is_cancelled() => round.outbox.queue(Queue::pause),
            Err(error) => self.fail_queued(round, error),
        }
    }

    fn lose(&mut self, round: Round<'_>, reason: String) {
        let connections = &round.outbox.connections;
        self.stream = None;
        self.unacked.get_mut().lose(&reason, connections.reconnects());
        self.give_back(round.outbox);
        if !connections.reconnects() {
            self.fail_queued(
                round,
                connections.check_open().err().unwrap_or(ConnectError::Lost(reason)),
            );
        }
    }

    fn fail_queued(&mut self, round: Round<'_>, error: ConnectError) {
        if !round.outbox.connections.reconnects() {
            round.outbox.abandon(error.clone());
        }
        let (report, fault) = (&mut self.unacked.get_mut().report, CallError::from(error));
        round.outbox.take(round.owner, usize::MAX, |batch| match batch.reply {
            Some(reply) if batch.resends > 0 => {
                _ = reply.set(Err(CallError::Lost(fault.to_string())))
            }
            Some(reply) => _ = reply.set(Err(fault.clone())),
            None => report.fault = Some(fault.clone()),
        });
    }
}

/// Returns if the round is over with nothing to flush. Otherwise the reader sees the end.
async fn write(send: &mut SendStream, unacked: &Mutex<Unacked>, round: Round<'_>, numbers: bool) {
    let Round { outbox, view, owner } = round;
    let (mut writer, mut frames) =
        (Chunker::new(outbox.connections.config.publish_chunk_bytes), Vec::new());
    // Said in every round, since it also tells the broker that its redirects have been seen.
    let mut unsaid = view;
    let flushing = async {
        while outbox.has_work(owner).await {
            if let Some(view) = unsaid.take() {
                let mut frame = BytesMut::new();
                view.put(&mut frame);
                writer.push(frame.freeze());
            }
            {
                let mut unacked = unacked.lock();
                let seal = |mut batch: Batch| {
                    if numbers && batch.mode == Mode::AtLeastOnce {
                        let numbered =
                            batch.numbered.get_or_insert_with(|| outbox.numbers.take(batch.events));
                        let mut frame = BytesMut::new();
                        put_number(&mut frame, numbered.sequence());
                        frames.push((frame.freeze(), Permit::default()));
                    }
                    frames.push(unacked.seal(batch, view.is_some()));
                };
                outbox.take(owner, writer.limit, seal);
            }
            for (frame, _permit) in frames.drain(..) {
                writer.push(frame);
                writer.write(send, false).await?;
            }
            writer.write(send, true).await?;
        }
        let Some(flush) = unacked.lock().flush() else { return Ok(false) };
        send.write_chunk(flush).await?;
        Ok::<_, WriteError>(true)
    };
    if flushing.await != Ok(false) {
        pending().await
    }
}

/// Reads replies until `done`, which is told if the last was a flush's, or says why it cannot.
async fn read(
    replies: &mut Replies,
    unacked: &Mutex<Unacked>,
    outbox: &Outbox,
    done: impl Fn(&Unacked, bool) -> bool,
) -> Result<(), String> {
    loop {
        let (id, reply) = replies.next().await.ok_or("the broker ended the stream")??;
        let follow =
            reply.as_ref().is_err_and(CallError::is_redirect) && outbox.connections.reconnects();
        if follow {
            outbox.queue(Queue::pause);
        }
        let mut unacked = unacked.lock();
        let flushed = unacked.answer(id, reply, follow);
        if done(&unacked, flushed) {
            return Ok(());
        }
    }
}

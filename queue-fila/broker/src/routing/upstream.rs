//! Passing a client's requests on to the node that leads their queue, and its frames back.
//!
//! So a client may connect to any node, also through a load balancer, and needs to reach no other.

use std::{collections::BTreeMap, sync::Arc};

use bytes::BytesMut;
use felix_fila_admission::{Permit, Room};
use felix_fila_wire::fila::{Code, Request, Response, WireError, limits};
use fila_core::ConsumerId;
use fila_replication::Peer;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};

use super::frames::Frames;
use crate::{
    outbox::{Outbox, Reply},
    peer_calls::PeerPurpose,
};

/// One client's connection to one other node.
pub(super) struct Upstream {
    requests: mpsc::UnboundedSender<(Request, Permit, Option<Reply>)>,
    /// The client's consumers there, and their queues.
    consumers: Arc<Mutex<BTreeMap<ConsumerId, String>>>,
    outbox: Outbox,
}

type Waiting = Mutex<BTreeMap<u64, (Reply, Permit, Option<ConsumerId>)>>;

impl Upstream {
    /// The future ends once this is dropped and the answers have come, or the node is lost. Each
    /// frame from there is read once it has `room`.
    pub(super) fn open(
        peer: Arc<Peer>,
        outbox: Outbox,
        room: Room,
    ) -> (Self, impl Future<Output = ()>) {
        // Each request holds its client's room for an answer, which bounds them.
        let (requests, mut to_send) = mpsc::unbounded_channel();
        let upstream = Self { requests, consumers: Arc::default(), outbox: outbox.clone() };
        let consumers = upstream.consumers.clone();
        let relay = async move {
            let lost = WireError::refused(
                Code::UNAVAILABLE,
                format!("node {}, which led the queue, is out of reach", peer.id),
            );
            if let Ok((stream, peer_down)) = peer.connect(PeerPurpose::Session).await {
                let ((input, output), waiting) = (tokio::io::split(stream), Waiting::default());
                tokio::select! {
                    () = peer_down.cancelled() => {}
                    _ = receive(input, &waiting, &consumers, &outbox, room) => {}
                    Err(_) = send(output, &mut to_send, &waiting) => {}
                }
            }
            to_send.close();
            while let Some((_, _, reply)) = to_send.recv().await {
                reply.into_iter().for_each(|reply| reply.fail(lost.clone()));
            }
            let ended = std::mem::take(&mut *consumers.lock());
            ended.into_keys().for_each(|consumer| outbox.end(consumer, lost.clone()));
        };
        (upstream, relay)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.requests.is_closed()
    }

    pub(super) fn forward(&self, request: Request, permit: Permit, reply: Reply) {
        if let Request::Consume(consume) = &request {
            self.consumers.lock().insert(consume.consumer, consume.queue.clone());
        }
        _ = self.requests.send((request, permit, Some(reply)));
    }

    /// Stops passing on the frames of a consumer that has ended, or has moved to another node.
    pub(super) fn forget(&self, consumer: ConsumerId) {
        self.consumers.lock().remove(&consumer);
    }

    /// Ends the consumers of the queues for which `denial` has a fault, and returns their leases.
    pub(super) fn expel(&self, denial: impl Fn(&str) -> Option<WireError>) {
        self.consumers.lock().retain(|&consumer, queue| {
            let Some(fault) = denial(queue) else { return true };
            let cancel = Request::Cancel { queue: queue.clone(), consumer, keep: Vec::new() };
            _ = self.requests.send((cancel, Permit::default(), None));
            self.outbox.end(consumer, fault);
            false
        });
    }
}

async fn send(
    mut output: impl AsyncWrite + Unpin,
    requests: &mut mpsc::UnboundedReceiver<(Request, Permit, Option<Reply>)>,
    waiting: &Waiting,
) -> std::io::Result<()> {
    let (mut batch, mut last_id) = (Vec::new(), 0);
    loop {
        match timeout(limits::PING_INTERVAL, requests.recv_many(&mut batch, 64)).await {
            Ok(0) => return output.shutdown().await,
            Ok(_) => {}
            Err(_) => batch.push((Request::Ping, Permit::default(), None)),
        }
        let mut buffer =
            BytesMut::with_capacity(batch.iter().map(|(_, permit, _)| 256 + permit.bytes()).sum());
        for (request, permit, reply) in batch.drain(..) {
            last_id += 1;
            request.encode(last_id, &mut buffer);
            let consumer =
                if let Request::Consume(consume) = request { Some(consume.consumer) } else { None };
            waiting.lock().extend(reply.map(|reply| (last_id, (reply, permit, consumer))));
        }
        output.write_all(&buffer).await?;
        output.flush().await?;
    }
}

async fn receive(
    input: impl AsyncRead + Unpin,
    waiting: &Waiting,
    consumers: &Mutex<BTreeMap<ConsumerId, String>>,
    outbox: &Outbox,
    mut room: Room,
) -> Option<()> {
    let mut frames = Frames::new(input);
    loop {
        room.reserve(frames.size().await?).await;
        let (frame, room) = (frames.next().await?, room.take());
        match Response::decode(&frame).ok()? {
            (
                0,
                response @ (Response::Deliver { consumer, .. }
                | Response::Cancelled { consumer, .. }),
            ) if consumers.lock().contains_key(&consumer) => {
                outbox.relay(response, room);
            }
            (0, Response::Ended { consumer, fault })
                if consumers.lock().remove(&consumer).is_some() =>
            {
                outbox.end(consumer, fault);
            }
            (id, response) => {
                let Some((reply, _permit, consumer)) = waiting.lock().remove(&id) else {
                    continue;
                };
                if let (Some(refused), Response::Error(_)) = (consumer, &response) {
                    consumers.lock().remove(&refused);
                }
                reply.send_in(response, room);
            }
        }
    }
}

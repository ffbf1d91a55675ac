//! A connection's responses, with the contents of its deliveries read from the log.

use std::{io, sync::Arc};

use felix_fila_admission::Room;
use felix_fila_telemetry::Tracer;
use felix_fila_wire::fila::{Response, Settled, limits::BATCH};
use fila_core::{Action, Body, ConsumerId, Delivery, Seq, Side};
use fila_replication::Storage;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{
    catalog::Catalog,
    format::{self, content::Content},
    limits,
    outbox::Outgoing,
    queue::{Input, Queue, portion},
    spans, translate,
};

/// Each response comes with the id of its request, or 0. Every call is cancel safe.
///
/// Deliveries are read from the log only once there is room for them in memory. That room adds up
/// until it is [taken](Self::take_room), to be dropped with them.
pub struct Responses {
    outgoing: UnboundedReceiver<Box<Outgoing>>,
    /// What has been taken from there and not given out, and how many of its deliveries have.
    current: Option<(Outgoing, usize)>,
    catalog: Arc<Catalog>,
    storage: Storage,
    tracer: Tracer,
    room: Room,
    /// The bytes of deliveries that have been given out in that room.
    given_bytes: usize,
    /// The ordering groups of the current deliveries of which one went unsent. The rest of each
    /// must not overtake it.
    unsent_groups: Vec<u64>,
    tells_cancellations: bool,
}

impl Responses {
    pub(super) fn new(
        outgoing: UnboundedReceiver<Box<Outgoing>>,
        catalog: Arc<Catalog>,
        storage: Storage,
        tracer: Tracer,
        room: Room,
    ) -> Self {
        Self {
            outgoing,
            current: None,
            catalog,
            storage,
            tracer,
            room,
            given_bytes: 0,
            unsent_groups: Vec::new(),
            tells_cancellations: true,
        }
    }

    /// Has the leases of cancelled jobs seem lost, for a client that knows no better.
    pub fn hide_cancellations(&mut self) {
        self.tells_cancellations = false;
    }

    /// The room of the responses that have been given out since this was last called.
    pub fn take_room(&mut self) -> Room {
        self.given_bytes = 0;
        self.room.take()
    }

    /// Takes further room for another client, such as `room` is for.
    pub(super) fn serve(&mut self, room: Room) {
        (self.room, self.given_bytes) = (room, 0);
    }

    /// Whether what has been given out holds any room.
    pub(super) fn holds_room(&self) -> bool {
        !self.room.is_empty()
    }

    /// The answer to request `wanted`. Whatever comes before it is passed over, unread.
    pub(super) async fn answer_to(&mut self, wanted: u64) -> Option<Response> {
        loop {
            let outgoing = match self.current.take() {
                Some((outgoing, _)) => outgoing,
                None => *self.outgoing.recv().await?,
            };
            if let Outgoing::Response { id, response, .. } = outgoing
                && id == wanted
            {
                return Some(response);
            }
        }
    }

    /// The next response, unless there will be no more.
    pub async fn next(&mut self) -> Option<(u64, Response)> {
        while self.wait().await {
            if let Some(response) = self.next_ready().await {
                return Some(response);
            }
        }
        None
    }

    /// Waits until a response may be ready. `false` says that there will be no more.
    pub async fn wait(&mut self) -> bool {
        if self.current.is_none() {
            self.current = self.outgoing.recv().await.map(|outgoing| (*outgoing, 0));
        }
        if let Some((_, bytes)) = self.next_portion() {
            self.room.reserve(self.given_bytes + bytes).await;
        }
        self.current.is_some()
    }

    /// How many deliveries are read next, and their bytes, if it is their turn.
    fn next_portion(&self) -> Option<(usize, usize)> {
        let (Outgoing::Deliveries { deliveries, .. }, given) = self.current.as_ref()? else {
            return None;
        };
        let bodies = deliveries[*given..].iter().take(BATCH).map(|one| one.message.body);
        let count = portion(bodies.clone(), limits::READ_BYTES);
        (count > 0).then(|| (count, bodies.take(count).map(|body| body.len as usize).sum()))
    }

    /// The next response, if there is one now and room for it. It waits only for the disk.
    pub async fn next_ready(&mut self) -> Option<(u64, Response)> {
        loop {
            if self.current.is_none() {
                self.current = Some((*self.outgoing.try_recv().ok()?, 0));
            }
            if let Some((Outgoing::Deliveries { queue, consumer, deliveries }, given)) =
                &self.current
                && let Some((count, bytes)) = self.next_portion()
                && let Some(queue) = self.catalog.kept(*queue)
            {
                if !self.room.try_reserve(self.given_bytes + bytes) {
                    return None;
                }
                let mut unsent = if *given > 0 { self.unsent_groups.clone() } else { Vec::new() };
                let some = &deliveries[*given..][..count];
                // Boxed, so that a poll which waits holds no room for it.
                let response = Box::pin(self.deliver(&queue, *consumer, some, &mut unsent)).await;
                self.unsent_groups = unsent;
                self.current.iter_mut().for_each(|(_, given)| *given += count);
                self.given_bytes += bytes;
                if let Some(response) = response {
                    return Some((0, response));
                }
            } else if let Some((Outgoing::Response { id, mut response, memory, .. }, _)) =
                self.current.take()
            {
                memory.into_iter().for_each(|memory| self.room.keep(memory));
                match &mut response {
                    _ if self.tells_cancellations => {}
                    Response::Cancelled { .. } => continue,
                    Response::Settled(results) => {
                        let cancelled = results.iter_mut().filter(|it| **it == Settled::Cancelled);
                        cancelled.for_each(|result| *result = Settled::LeaseLost);
                    }
                    _ => {}
                }
                return Some((id, response));
            }
        }
    }

    async fn deliver(
        &self,
        queue: &Arc<Queue>,
        consumer: ConsumerId,
        some: &[Delivery],
        unsent_groups: &mut Vec<u64>,
    ) -> Option<Response> {
        let contents = match self.contents(queue, some).await {
            Ok(contents) => contents,
            // The queue was deleted, and its files with it.
            Err(_) if queue.is_stopped() => return None,
            Err(error) => {
                return Some(Response::Ended {
                    consumer,
                    fault: self.storage.shutdown.fail(error),
                });
            }
        };
        if contents.iter().any(Option::is_none) {
            self.storage.wait_for_healing().await;
        }
        let mut deliveries = Vec::with_capacity(some.len());
        for (delivery, content) in some.iter().zip(contents) {
            let group = delivery.message.group();
            let action = match content {
                _ if group.is_some_and(|group| unsent_groups.contains(&group)) => Action::Unsent,
                Some(content) if content.is_lost() && delivery.message.side() == Side::Main => {
                    Action::Bury("its contents were damaged on disk, and are lost".into())
                }
                Some(content) => {
                    deliveries.push(translate::delivery(queue, delivery, content));
                    continue;
                }
                None => {
                    unsent_groups.extend(group);
                    Action::Unsent
                }
            };
            queue.send(Input::Unsent(delivery.seq, delivery.lease.token, action)).await;
        }
        spans::deliveries(&self.tracer, queue, &mut deliveries);
        Some(Response::Deliver { consumer, deliveries })
    }

    /// From the cache if they are all there, as they are unless the queue has a backlog.
    async fn contents(
        &self,
        queue: &Arc<Queue>,
        deliveries: &[Delivery],
    ) -> io::Result<Vec<Option<Content>>> {
        let cached = |delivery: &Delivery| {
            let bytes = self.storage.log.cached(format::location(delivery.message.body))?;
            Some(Content::decode(&bytes).map(Some))
        };
        if let Some(contents) = deliveries.iter().map(cached).collect() {
            return contents;
        }
        let bodies: Vec<(Seq, Body)> =
            deliveries.iter().map(|one| (one.seq, one.message.body)).collect();
        let (queue, storage) = (queue.clone(), self.storage.clone());
        self.storage.executor.spawn(move || queue.contents(&storage, &bodies)).await?
    }
}

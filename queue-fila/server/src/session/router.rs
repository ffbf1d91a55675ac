//! Checking a connection's requests, and handing each to whoever answers it.

use std::{pin::pin, sync::Arc};

use felix_fila_admission::Permit;
use felix_fila_auth::Session;
use felix_fila_wire::fila::{self as wire, Code, Fault, Request, Response};
use fila_core::Side;
use foldhash::HashMap;
use tokio::{
    io::AsyncRead,
    sync::{Semaphore, oneshot},
    task::JoinSet,
    time::timeout,
};

use super::{
    inlet::{Closed, Inlet},
    outbox::{Outbox, Reply},
    signpost::Signpost,
    upstream::Upstream,
};
use crate::{
    access::Operation,
    admin, archive, housekeeping, limits,
    mesh::Peer,
    node::Node,
    queue::{self, Order, Queue, Ticket},
};

pub(super) struct Router {
    node: Arc<Node>,
    caller: Session,
    outbox: Outbox,
    /// Tells it from other connections.
    id: u64,
    /// Room for answers that have not been written.
    room: Arc<Semaphore>,
    /// The queues that it has had consumers on, by name.
    consumed: HashMap<String, Arc<Queue>>,
    admin_calls: JoinSet<()>,
    /// Its requests come from another node, and go no further.
    relayed: bool,
    /// The connections to the nodes that lead its other queues, by node id.
    upstreams: HashMap<u64, Upstream>,
    relays: JoinSet<()>,
    /// For a client that follows leaders.
    pub(super) signpost: Option<Signpost>,
}

impl Router {
    pub(super) fn new(node: Arc<Node>, caller: Session, relayed: bool, outbox: Outbox) -> Self {
        let room = Arc::new(Semaphore::new(limits::ANSWER_UNITS as usize));
        Self {
            node,
            caller,
            outbox,
            id: fastrand::u64(..),
            room,
            consumed: HashMap::default(),
            admin_calls: JoinSet::new(),
            relayed,
            upstreams: HashMap::default(),
            relays: JoinSet::new(),
            signpost: None,
        }
    }

    /// Takes requests until the connection ends. If this is cancelled, the request in hand is
    /// answered as of unknown outcome.
    pub(super) async fn run(&mut self, inlet: &mut Inlet<impl AsyncRead + Unpin>) -> Closed {
        let budget =
            self.node.budget.child("the limit of one connection", limits::CONNECTION_BYTES);
        let (room, outbox) = (self.room.clone(), self.outbox.clone());
        let frame_room = self.node.frame_room.clone();
        loop {
            let mut next = pin!(async {
                let (id, request, permit) = inlet.next(&budget, &frame_room).await?;
                let room = room.clone().acquire_many_owned(answer_units(&request)).await;
                Ok((request, permit, outbox.reply(id, room.map_err(|_| Closed::Gone)?)))
            });
            let next = loop {
                tokio::select! {
                    biased;
                    () = self.caller.changed() => self.expel_denied().await,
                    next = &mut next => break next,
                }
            };
            match next {
                Ok((request, permit, reply)) => self.route(request, permit, reply).await,
                Err(closed) => return closed,
            }
        }
    }

    /// Ends the consumers that the caller's key no longer allows. They get no grace.
    async fn expel_denied(&mut self) {
        for upstream in self.upstreams.values() {
            upstream.expel(|queue| Operation::consuming(queue).check(&self.caller).err());
        }
        for (name, queue) in self.consumed.clone() {
            if let Err(fault) = Operation::consuming(&name).check(&self.caller) {
                queue.send(Order::Disconnect(self.outbox.clone(), Some(fault))).await;
                self.consumed.remove(&name);
            }
        }
    }

    /// Tells its queues that the connection is gone, and waits for its admin calls. Pings are no
    /// longer read, so the client is told meanwhile that its answers are still coming.
    pub(super) async fn close(mut self) {
        self.expel_denied().await;
        for queue in self.consumed.values() {
            queue.send(Order::Disconnect(self.outbox.clone(), None)).await;
        }
        self.upstreams.clear();
        for mut tasks in [self.admin_calls, self.relays] {
            while !tasks.is_empty() {
                if timeout(limits::CLOSING_PULSE, tasks.join_next()).await.is_err() {
                    self.outbox.tell(Response::Done);
                }
            }
        }
    }

    async fn route(&mut self, request: Request, permit: Permit, reply: Reply) {
        match self.locate(&request).await {
            Ok(None) => {}
            Ok(Some(peer)) => {
                if let Some((signpost, queue)) = self.signpost.as_mut().zip(request.queue())
                    && let Some(leader) = signpost.point(queue, &peer)
                {
                    self.outbox.tell(Response::Leader(leader));
                }
                return self.upstream(peer).forward(request, permit, reply);
            }
            Err(fault) => return reply.fail(fault),
        }
        match request {
            Request::Hello(_) => {
                reply.fail(Fault::refused(Code::MALFORMED, "the handshake is already done"))
            }
            Request::Ping => reply.send(Response::Done),
            Request::Enqueue(enqueue) => match self.for_enqueue(&enqueue) {
                Ok((queue, _)) => self.enqueue(&queue, enqueue, permit, reply).await,
                Err(fault) => reply.fail(fault),
            },
            Request::Consume(consume) => {
                let queue = self.for_consume(&consume).await;
                forward(queue, reply, |side, reply| Order::Consume(side, Box::new(consume), reply))
                    .await;
            }
            Request::Cancel { queue, consumer, keep } => {
                forward(self.consumed_queue(&queue), reply, |_, reply| {
                    Order::Cancel(consumer, keep, reply)
                })
                .await;
            }
            Request::Settle { queue, settlements } => {
                let checked = settlements
                    .iter()
                    .try_for_each(|one| one.action.check())
                    .map_err(Fault::invalid);
                let queue = checked.and_then(|()| self.node.queue(&queue));
                forward(queue, reply, |side, reply| Order::Settle(side, settlements, reply)).await;
            }
            // Its parts need room of their own, which several backups could all wait for.
            Request::Backup if !self.admin_calls.is_empty() => {
                reply.fail(Fault::invalid("a backup needs a connection of its own"));
            }
            Request::Backup => {
                self.caller.audit("backup", "*");
                _ = self.admin_calls.spawn(archive::stream(self.node.clone(), reply))
            }
            Request::Admin(json) => {
                while self.admin_calls.try_join_next().is_some() {}
                let (node, caller) = (self.node.clone(), self.caller.clone());
                self.admin_calls.spawn(async move {
                    reply.send(
                        admin::answer(&node, &caller, &json)
                            .await
                            .map_or_else(Response::Fault, Response::Answer),
                    );
                });
            }
        }
    }

    /// While the room for requests that wait for hooks is half full, each connection gets one at a
    /// time into it. That slows down those who filled it, and leaves the rest for the others.
    async fn enqueue(
        &mut self,
        queue: &Queue,
        enqueue: wire::Enqueue,
        permit: Permit,
        reply: Reply,
    ) {
        housekeeping::wait_for_room(&self.node).await;
        let (room, mut hook_room, mut prepared) = (&self.node.hook_room, None, None);
        if queue.profile().definition.settings.on_enqueue.is_some() {
            let Ok(part) = room.try_acquire(permit.bytes().min(room.limit())) else {
                let message = "half of server.max_inflight already waits for on_enqueue hooks";
                return reply.fail(Fault::refused(Code::UNAVAILABLE, message));
            };
            let (sender, receiver) = oneshot::channel();
            hook_room = Some((part, sender));
            prepared = (room.in_use() > room.limit() / 2).then_some(receiver);
        }
        let ticket = Ticket { permit, connection: self.id, hook_room };
        queue.send(Order::Enqueue(enqueue, ticket, reply)).await;
        if let Some(prepared) = prepared {
            _ = prepared.await;
        }
    }

    /// Checks that the caller may make a request, and gives the peer that must take it, if any.
    async fn locate(&self, request: &Request) -> Result<Option<Arc<Peer>>, Fault> {
        if !self.relayed && *request != Request::Ping {
            self.node.check_fresh()?;
        }
        Operation::of_request(request).check(&self.caller)?;
        let Some(queue) = request.queue() else { return Ok(None) };
        if let Request::Consume(wire::Consume { consumer, .. }) | Request::Cancel { consumer, .. } =
            request
        {
            self.upstreams.values().for_each(|upstream| upstream.forget(*consumer));
        }
        self.node.locate(queue, self.relayed).await
    }

    fn upstream(&mut self, peer: Arc<Peer>) -> &Upstream {
        self.upstreams.retain(|_, upstream| upstream.is_open());
        self.upstreams.entry(peer.id).or_insert_with(|| {
            let (upstream, relay) =
                Upstream::open(self.node.mesh().clone(), peer, self.outbox.clone());
            while self.relays.try_join_next().is_some() {}
            self.relays.spawn(relay);
            upstream
        })
    }

    fn for_enqueue(&self, enqueue: &wire::Enqueue) -> Result<(Arc<Queue>, Side), Fault> {
        if let Some(wire::Sequence { number, oldest, .. }) = enqueue.sequence
            && (oldest == 0
                || number
                    .checked_sub(oldest)
                    .is_none_or(|ahead| ahead >= wire::limits::PRODUCER_WINDOW))
        {
            let window = wire::limits::PRODUCER_WINDOW;
            return Err(Fault::invalid(format!(
                "sequence number {number} is not among the {window} from {oldest}, or that is 0"
            )));
        }
        match self.node.queue(&enqueue.queue)? {
            (queue, Side::Dead) => Err(Fault::invalid(format!(
                "only failures enter a dead-letter queue; enqueue to \"{}\"",
                queue.name
            ))),
            main => Ok(main),
        }
    }

    async fn for_consume(&mut self, consume: &wire::Consume) -> Result<(Arc<Queue>, Side), Fault> {
        consume.check().map_err(Fault::invalid)?;
        if !consume.throttles.is_empty() {
            queue::declare(&self.node, &consume.queue, consume.throttles.clone()).await?;
        }
        self.consumed_queue(&consume.queue)
    }

    fn consumed_queue(&mut self, name: &str) -> Result<(Arc<Queue>, Side), Fault> {
        let (queue, side) = self.node.queue(name)?;
        if self.consumed.len() == self.consumed.capacity() {
            self.consumed.retain(|_, queue| !queue.is_stopped());
        }
        self.consumed.insert(name.into(), queue.clone());
        Ok((queue, side))
    }
}

async fn forward(
    queue: Result<(Arc<Queue>, Side), Fault>,
    reply: Reply,
    order: impl FnOnce(Side, Reply) -> Order,
) {
    match queue {
        Ok((queue, side)) => queue.send(order(side, reply)).await,
        Err(fault) => reply.fail(fault),
    }
}

/// How much room the answer to `request` may need.
fn answer_units(request: &Request) -> u32 {
    let results = match request {
        Request::Enqueue(enqueue) => enqueue.messages.len(),
        Request::Settle { settlements, .. } => settlements.len(),
        Request::Consume(consume) => consume.held.len() / 4,
        Request::Cancel { keep, .. } => keep.len() / 4,
        Request::Admin(_) => return limits::ADMIN_UNITS,
        Request::Hello(_) | Request::Ping | Request::Backup => 0,
    };
    1 + results as u32 / 16
}

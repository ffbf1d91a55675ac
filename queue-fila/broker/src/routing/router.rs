//! One connection's way to its queues and topics.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use felix_fila_admission::Permit;
use felix_fila_telemetry::Tracer;
use felix_fila_wire::fila::{self as wire, Code, Request, Response, WireError};
use fila_core::Side;
use fila_replication::{NodeId, Peer, Storage};
use tokio::{sync::oneshot, task::JoinSet};

use super::{leader_hints::LeaderHints, responses::Responses, upstream::Upstream};
use crate::{
    budgets::{Budgets, ConnectionBudget, NODES},
    catalog::Catalog,
    definitions::Definitions,
    limits,
    outbox::{Outbox, Reply},
    queue::{Input, Queue, Ticket},
};

/// What all of a node's routers share.
pub(crate) struct Routing {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) definitions: Definitions,
    pub(crate) budgets: Budgets,
    pub(crate) storage: Storage,
    pub(crate) tracer: Tracer,
}

impl Routing {
    /// For a `client`, or else for another node, whose requests go no further.
    pub(crate) fn open(self: &Arc<Self>, client: Option<IpAddr>) -> (Router, Responses) {
        let (relayed, client) = (client.is_none(), client.unwrap_or(NODES));
        let (outbox, outgoing) = Outbox::new();
        let router = Router {
            routing: self.clone(),
            outbox,
            id: fastrand::u64(..),
            consumed: BTreeMap::new(),
            relayed,
            client,
            upstreams: BTreeMap::new(),
            relays: JoinSet::new(),
            reads: JoinSet::new(),
            hints: None,
        };
        let (catalog, storage) = (self.catalog.clone(), self.storage.clone());
        let room = self.budgets.answers.room(client);
        (router, Responses::new(outgoing, catalog, storage, self.tracer.clone(), room))
    }
}

pub(crate) struct Router {
    routing: Arc<Routing>,
    outbox: Outbox,
    /// Tells it from other connections.
    id: u64,
    /// The queues here that it has had consumers on, by name.
    consumed: BTreeMap<String, Arc<Queue>>,
    relayed: bool,
    client: IpAddr,
    /// The connections to the nodes that lead its other queues.
    upstreams: BTreeMap<NodeId, Upstream>,
    relays: JoinSet<()>,
    /// The reads of topics here that are under way.
    reads: JoinSet<()>,
    hints: Option<LeaderHints>,
}

impl Router {
    pub(crate) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(crate) fn budget(&self) -> ConnectionBudget {
        self.routing.budgets.for_connection()
    }

    pub(crate) fn send_leader_hints(&mut self, external: bool) {
        self.hints = Some(LeaderHints::new(external));
    }

    /// Hands a request to its queue's leader. One for no queue is taken for a ping.
    pub(crate) async fn route(&mut self, request: Request, permit: Permit, reply: Reply) {
        let Some(name) = request.queue() else { return reply.send(Response::Done) };
        if let Request::Consume(wire::Consume { consumer, .. }) | Request::Cancel { consumer, .. } =
            &request
        {
            self.upstreams.values().for_each(|upstream| upstream.forget(*consumer));
        }
        let (catalog, relayed) = (&self.routing.catalog, self.relayed);
        let leader = match request {
            Request::Publish(_) | Request::Read(_) => catalog.locate_topic(name, relayed).await,
            _ => catalog.locate(name, relayed).await,
        };
        match leader {
            Ok(None) => self.route_here(request, permit, reply).await,
            Ok(Some(peer)) => {
                if let Some(leader) = self.hints.as_mut().and_then(|hints| hints.hint(name, &peer))
                {
                    self.outbox.tell(Response::Leader(leader));
                }
                self.upstream(peer).forward(request, permit, reply);
            }
            Err(fault) => reply.fail(fault),
        }
    }

    /// Ends the consumers of the queues for which `denial` has an error. They get no grace.
    pub(crate) async fn expel(&mut self, denial: impl Fn(&str) -> Option<WireError>) {
        self.upstreams.values().for_each(|upstream| upstream.expel(&denial));
        for (name, queue) in self.consumed.clone() {
            if let Some(fault) = denial(&name) {
                queue.send(Input::Disconnect(self.outbox.clone(), Some(fault))).await;
                self.consumed.remove(&name);
            }
        }
    }

    /// Tells its queues that the connection is gone, and waits for other nodes' answers.
    pub(crate) async fn close(mut self) {
        for queue in self.consumed.values() {
            queue.send(Input::Disconnect(self.outbox.clone(), None)).await;
        }
        self.upstreams.clear();
        self.reads.shutdown().await;
        self.outbox.wait_for(self.relays).await;
    }

    async fn route_here(&mut self, request: Request, permit: Permit, reply: Reply) {
        match request {
            Request::Enqueue(enqueue) => match self.for_enqueue(&enqueue) {
                Ok(queue) => self.enqueue(&queue, enqueue, permit, reply).await,
                Err(fault) => reply.fail(fault),
            },
            Request::Consume(consume) => {
                let queue = self.for_consume(&consume).await;
                send(queue, reply, |side, reply| Input::Consume(side, Box::new(consume), reply))
                    .await;
            }
            Request::Cancel { queue, consumer, keep } => {
                let queue = self.consumed_queue(&queue);
                send(queue, reply, |_, reply| Input::Cancel(consumer, keep, reply)).await;
            }
            Request::Settle { queue, settlements } => {
                let checked = settlements.iter().try_for_each(|one| one.action.check());
                let queue = checked
                    .map_err(WireError::invalid)
                    .and_then(|()| self.routing.catalog.queue(&queue));
                send(queue, reply, |side, reply| Input::Settle(side, settlements, permit, reply))
                    .await;
            }
            Request::Publish(publish) => {
                let Routing { catalog, budgets, storage, .. } = &*self.routing;
                match check_window(publish.sequence).and_then(|()| catalog.topic(&publish.topic)) {
                    Ok(topic) => {
                        storage.wait_for_room(|| budgets.enqueues.in_use(), limits::ROOM).await;
                        topic.publish(publish, permit, reply).await;
                    }
                    Err(fault) => reply.fail(fault),
                }
            }
            Request::Read(read) => {
                let (routing, client) = (self.routing.clone(), self.client);
                while self.reads.try_join_next().is_some() {}
                self.reads.spawn(async move {
                    let Routing { catalog, budgets, .. } = &*routing;
                    let mut room = budgets.answers.room(client);
                    let page = async {
                        catalog.topic(&read.topic)?.read(&read, &mut room, &budgets.waits).await
                    };
                    match page.await {
                        Ok(page) => reply.send_in(Response::Page(page), room),
                        Err(fault) => reply.fail(fault),
                    }
                });
            }
            Request::Hello(_) | Request::Ping | Request::Admin(_) | Request::Backup => {}
        }
    }

    /// While the budget for requests that wait for hooks is half used, each connection gets one at a
    /// time into it. That slows down those who filled it, and leaves the rest for the others.
    async fn enqueue(&self, queue: &Queue, enqueue: wire::Enqueue, permit: Permit, reply: Reply) {
        let Routing { budgets: Budgets { enqueues, hooks, .. }, storage, .. } = &*self.routing;
        storage.wait_for_room(|| enqueues.in_use(), limits::ROOM).await;
        let (mut hook_room, mut prepared) = (None, None);
        if queue.config().definition.settings.on_enqueue.is_some() {
            let Ok(part) = hooks.try_acquire(permit.bytes().min(hooks.limit())) else {
                let message = "half of server.max_inflight already waits for on_enqueue hooks";
                return reply.fail(WireError::refused(Code::UNAVAILABLE, message));
            };
            let (sender, receiver) = oneshot::channel();
            hook_room = Some((part, sender));
            prepared = (hooks.in_use() > hooks.limit() / 2).then_some(receiver);
        }
        let ticket = Ticket { permit, connection: self.id, _hook_room: hook_room };
        queue.send(Input::Enqueue(enqueue, ticket, reply)).await;
        if let Some(prepared) = prepared {
            _ = prepared.await;
        }
    }

    fn upstream(&mut self, peer: Arc<Peer>) -> &Upstream {
        self.upstreams.retain(|_, upstream| upstream.is_open());
        self.upstreams.entry(peer.id).or_insert_with(|| {
            let room = self.routing.budgets.relayed.room(self.client);
            let (upstream, relay) = Upstream::open(peer, self.outbox.clone(), room);
            while self.relays.try_join_next().is_some() {}
            self.relays.spawn(relay);
            upstream
        })
    }

    fn for_enqueue(&self, enqueue: &wire::Enqueue) -> Result<Arc<Queue>, WireError> {
        check_window(enqueue.sequence)?;
        match self.routing.catalog.queue(&enqueue.queue)? {
            (queue, Side::Main) => Ok(queue),
            (queue, Side::Dead) => Err(WireError::invalid(format!(
                "only failures enter a dead-letter queue; enqueue to \"{}\"",
                queue.name
            ))),
        }
    }

    async fn for_consume(
        &mut self,
        consume: &wire::Consume,
    ) -> Result<(Arc<Queue>, Side), WireError> {
        consume.check().map_err(WireError::invalid)?;
        if !consume.throttles.is_empty() {
            let definitions = &self.routing.definitions;
            Box::pin(definitions.declare(&consume.queue, consume.throttles.clone())).await?;
        }
        self.consumed_queue(&consume.queue)
    }

    fn consumed_queue(&mut self, name: &str) -> Result<(Arc<Queue>, Side), WireError> {
        let (queue, side) = self.routing.catalog.queue(name)?;
        let is_new = self.consumed.insert(name.into(), queue.clone()).is_none();
        if is_new && self.consumed.len().is_power_of_two() {
            self.consumed.retain(|_, queue| !queue.is_stopped());
        }
        Ok((queue, side))
    }
}

fn check_window(sequence: Option<wire::Sequence>) -> Result<(), WireError> {
    let window = wire::limits::PRODUCER_WINDOW;
    match sequence {
        Some(wire::Sequence { number, oldest, .. })
            if oldest == 0 || number.checked_sub(oldest).is_none_or(|ahead| ahead >= window) =>
        {
            Err(WireError::invalid(format!(
                "sequence number {number} is not among the {window} from {oldest}, or that is 0"
            )))
        }
        _ => Ok(()),
    }
}

async fn send(
    queue: Result<(Arc<Queue>, Side), WireError>,
    reply: Reply,
    input: impl FnOnce(Side, Reply) -> Input,
) {
    match queue {
        Ok((queue, side)) => queue.send(input(side, reply)).await,
        Err(fault) => reply.fail(fault),
    }
}

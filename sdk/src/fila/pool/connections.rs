//! A pool's open connections: its home, and one to each node that leads some of its queues.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use felix_fila_wire::fila::{Leader, Request};
use foldhash::HashMap;
use tokio::task::JoinSet;

use super::connection::Connection;
use super::outbox::{ConnectionId, HOME};
use super::{Dialer, Outbox, Socket};

/// How long a node that could not be reached, or was lost, is reached through the others instead.
const AVOID_FOR: Duration = Duration::from_secs(10);
/// A cluster has no more nodes than this.
const MAX_NODES: usize = 64;

/// A connection that is no good any more, and why.
pub(super) struct Lost(pub(super) ConnectionId, pub(super) String);

pub(super) struct Connections {
    dialer: Arc<Dialer>,
    /// By id. A connection that has been closed leaves its place empty.
    open: Vec<Option<Connection>>,
    dials: JoinSet<(u64, Option<Socket>)>,
    /// The queues that wait for a dial, by its node.
    waiting: HashMap<u64, Vec<String>>,
    avoided: HashMap<u64, Instant>,
    /// The connection that is polled first. They take turns.
    turn: usize,
}

impl Connections {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        let (open, dials, waiting, avoided) = Default::default();
        Self { dialer, open, dials, waiting, avoided, turn: 0 }
    }

    pub(super) fn start(&mut self, home: Socket, outbox: &mut Outbox) {
        outbox.reset(home.member.is_some());
        self.open = vec![Some(Connection::new(home))];
    }

    /// Closes every connection because of one. If that one is home, gives another node to try
    /// first, as its address and member id.
    pub(super) fn close(&mut self, lost: ConnectionId) -> Option<(String, u64)> {
        let mut open = std::mem::take(&mut self.open);
        (self.dials, self.waiting) = Default::default();
        let socket = open.get_mut(lost)?.take()?.socket;
        self.avoided.extend(socket.member.map(|member| (member, Instant::now())));
        if lost != HOME {
            return None;
        }
        self.dialer.pass_over(&socket);
        open.into_iter()
            .flatten()
            .find_map(|connection| Some((connection.socket.address, connection.socket.member?)))
    }

    pub(super) fn get(&mut self, id: ConnectionId) -> &mut Connection {
        self.open[id].as_mut().expect("only open connections are heard from")
    }

    /// Whether the pool knows of another node than the one at the end of any one connection.
    pub(super) fn has_choice(&self) -> bool {
        self.dialer.has_choice() || self.open.iter().flatten().nth(1).is_some()
    }

    /// Waits until something has been written, read or connected. Gives the connection that has new
    /// bytes, if one has. Cancel safe.
    pub(super) async fn exchange(
        &mut self,
        outbox: &mut Outbox,
    ) -> Result<Option<ConnectionId>, Lost> {
        poll_fn(|cx| {
            if let Poll::Ready(Some(Ok((member, socket)))) = self.dials.poll_join_next(cx) {
                self.dialled(member, socket, outbox);
                return Poll::Ready(Ok(None));
            }
            for _ in 0..self.open.len() {
                self.turn = (self.turn + 1) % self.open.len();
                let (id, output) = (self.turn, &mut outbox.buffers[self.turn]);
                if let Some(Poll::Ready(read)) = self.open[id].as_mut().map(|l| l.poll(output, cx))
                {
                    let lost = |error: std::io::Error| Lost(id, error.to_string());
                    return Poll::Ready(read.map(|read| read.then_some(id)).map_err(lost));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Moves a queue to its leader, once there is a connection to that.
    pub(super) fn follow(
        &mut self,
        Leader { queue, member, address }: Leader,
        outbox: &mut Outbox,
    ) {
        let leads = |connection: &Option<Connection>| {
            connection.as_ref().is_some_and(|l| l.socket.member == Some(member))
        };
        if let Some(connection) = self.open.iter().position(leads) {
            return outbox.start_move(&queue, connection);
        }
        self.avoided.retain(|_, since| since.elapsed() < AVOID_FOR);
        let known = self.open.iter().flatten().count() + self.waiting.len() + self.avoided.len();
        if let Some(queues) = self.waiting.get_mut(&member) {
            queues.push(queue);
        } else if !self.avoided.contains_key(&member) && known < MAX_NODES {
            self.waiting.insert(member, vec![queue]);
            let dialer = self.dialer.clone();
            self.dials.spawn(async move { (member, dialer.dial_member(&address, member).await) });
        }
    }

    /// Sends the pings that are due, and closes the connections that no queue takes.
    pub(super) fn check(&mut self, outbox: &mut Outbox, has_work: bool) -> Result<(), Lost> {
        let impatient = has_work && self.has_choice();
        for (id, place) in self.open.iter_mut().enumerate() {
            place.take_if(|_| id != HOME && !outbox.uses(id));
            let Some(connection) = place else {
                outbox.buffers[id].clear();
                continue;
            };
            let impatient = impatient && connection.socket.member.is_some();
            if connection.check(outbox.now, impatient).map_err(|why| Lost(id, why))? {
                outbox.put_on(id, &Request::Ping);
            }
        }
        Ok(())
    }

    fn dialled(&mut self, member: u64, socket: Option<Socket>, outbox: &mut Outbox) {
        let queues = self.waiting.remove(&member).unwrap_or_default();
        let Some(socket) = socket else {
            self.avoided.insert(member, Instant::now());
            return;
        };
        let id = self.open.iter().position(Option::is_none).unwrap_or_else(|| {
            self.open.push(None);
            outbox.buffers.push(BytesMut::new());
            self.open.len() - 1
        });
        self.open[id] = Some(Connection::new(socket));
        queues.iter().for_each(|queue| outbox.start_move(queue, id));
    }
}

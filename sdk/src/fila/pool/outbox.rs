//! The frames on their way out, and which connection each queue's requests take.
//!
//! Any node takes any request, so a pool starts with one connection, its *home*. A node that passes
//! a request on says who leads the queue. Once the pool has a connection to that node, the queue
//! *moves*: nothing more is sent for it until all that was sent is answered, so that no request can
//! overtake another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use felix_fila_wire::fila::Request;
use foldhash::HashMap;

/// The index of a pool's connection.
pub(super) type ConnectionId = usize;
pub(super) const HOME: ConnectionId = 0;

/// The most queues that have a route. Further ones stay at home.
const ROUTES: usize = 10_000;

pub(in crate::fila) struct Outbox {
    /// By connection.
    pub(super) buffers: Vec<BytesMut>,
    last_id: u64,
    /// When the driver last woke.
    pub(super) now: Instant,
    /// A request has paused, and needs a tick sooner than usual.
    pub(super) paused: bool,
    /// The connection of the frame that is being received.
    pub(super) hearing: ConnectionId,
    /// `None` unless home is a node of a cluster.
    routes: Option<Routes>,
}

#[derive(Default)]
struct Routes {
    by_queue: HashMap<Arc<str>, Route>,
    unanswered: HashMap<u64, Arc<str>>,
    /// The queues that have moved, which the session has yet to hear.
    moved: Vec<Arc<str>>,
}

struct Route {
    queue: Arc<str>,
    connection: ConnectionId,
    unanswered: usize,
    moving_to: Option<ConnectionId>,
}

impl Outbox {
    /// Beyond this, requests wait in their session, where they go on growing into batches.
    const ROOM: usize = 256 * 1024;
    /// The longest pause before a request that the server could not take is sent again.
    pub(super) const PAUSE: Duration = Duration::from_millis(50);

    pub(super) fn new() -> Self {
        let (buffers, now) = (Vec::new(), Instant::now());
        Self { buffers, last_id: 0, now, paused: false, hearing: HOME, routes: None }
    }

    /// Starts over with a new home.
    pub(super) fn reset(&mut self, clustered: bool) {
        self.buffers = vec![BytesMut::new()];
        self.routes = clustered.then(Routes::default);
    }

    pub(in crate::fila) fn has_room(&self) -> bool {
        self.buffers.iter().all(|buffer| buffer.len() < Self::ROOM)
    }

    pub(in crate::fila) fn now(&self) -> Instant {
        self.now
    }

    /// Whether requests for `queue` must wait.
    pub(in crate::fila) fn is_moving(&self, queue: &str) -> bool {
        self.route(queue).is_some_and(|route| route.moving_to.is_some())
    }

    /// Whether the frame in hand came by a connection that `queue` has left.
    pub(in crate::fila) fn is_stale(&self, queue: &str) -> bool {
        self.route(queue).is_some_and(|route| route.connection != self.hearing)
    }

    /// Whether some queue takes `connection`, or is about to.
    pub(super) fn uses(&self, connection: ConnectionId) -> bool {
        let mut routes = self.routes.iter().flat_map(|routes| routes.by_queue.values());
        routes.any(|route| route.connection == connection || route.moving_to == Some(connection))
    }

    /// Adds a request and gives its id.
    pub(super) fn put(&mut self, request: &Request) -> u64 {
        let routed = self.routes.as_mut().zip(request.queue());
        let connection = routed.and_then(|(routes, queue)| {
            // Reads need no order, and one that waits must not hold a move up for the others.
            routes.count(self.last_id + 1, queue, matches!(request, Request::Read(_)))
        });
        self.put_on(connection.unwrap_or(HOME), request)
    }

    pub(super) fn put_on(&mut self, connection: ConnectionId, request: &Request) -> u64 {
        self.last_id += 1;
        request.encode(self.last_id, &mut self.buffers[connection]);
        self.last_id
    }

    pub(super) fn answered(&mut self, id: u64) {
        let Some(routes) = &mut self.routes else { return };
        let queue = routes.unanswered.remove(&id);
        if let Some(route) = queue.and_then(|queue| routes.by_queue.get_mut(&queue)) {
            route.unanswered -= 1;
            routes.moved.extend(route.arrive());
        }
    }

    pub(super) fn start_move(&mut self, queue: &str, to: ConnectionId) {
        let Some(routes) = &mut self.routes else { return };
        if let Some(route) = routes.by_queue.get_mut(queue) {
            route.moving_to = Some(to).filter(|to| *to != route.connection);
            routes.moved.extend(route.arrive());
        }
    }

    /// A queue whose move has ended.
    pub(super) fn next_moved(&mut self) -> Option<Arc<str>> {
        self.routes.as_mut()?.moved.pop()
    }

    fn route(&self, queue: &str) -> Option<&Route> {
        self.routes.as_ref()?.by_queue.get(queue)
    }
}

impl Routes {
    /// Notes a request for `queue`, and gives its connection.
    fn count(&mut self, id: u64, queue: &str, may_overtake: bool) -> Option<ConnectionId> {
        if !self.by_queue.contains_key(queue) && self.by_queue.len() < ROUTES {
            let route =
                Route { queue: queue.into(), connection: HOME, unanswered: 0, moving_to: None };
            self.by_queue.insert(route.queue.clone(), route);
        }
        let route = self.by_queue.get_mut(queue)?;
        route.unanswered += 1;
        self.unanswered.insert(id, route.queue.clone());
        Some(route.moving_to.filter(|_| may_overtake).unwrap_or(route.connection))
    }
}

impl Route {
    /// Ends a move that has nothing left to wait for, and gives the queue.
    fn arrive(&mut self) -> Option<Arc<str>> {
        self.connection = self.moving_to.take_if(|_| self.unanswered == 0)?;
        Some(self.queue.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(queue: &str) -> Request {
        Request::Settle { queue: queue.into(), settlements: Vec::new() }
    }

    #[test]
    fn a_queue_moves_only_once_its_own_requests_are_answered() {
        let mut outbox = Outbox::new();
        outbox.reset(true);
        outbox.buffers.push(BytesMut::new());
        let ids = ["a", "a", "b"].map(|queue| outbox.put(&settle(queue)));
        outbox.start_move("a", 1);
        outbox.answered(ids[1]);
        assert!(outbox.is_moving("a") && !outbox.is_moving("b") && !outbox.is_stale("a"));
        assert_eq!(outbox.next_moved(), None);

        outbox.answered(ids[0]);
        assert_eq!(outbox.next_moved().as_deref(), Some("a"));
        assert!(!outbox.is_moving("a") && outbox.is_stale("a") && !outbox.is_stale("b"));
        outbox.put(&settle("b"));
        assert!(outbox.buffers[1].is_empty());
        outbox.put(&settle("a"));
        assert!(!outbox.buffers[1].is_empty());
    }
}

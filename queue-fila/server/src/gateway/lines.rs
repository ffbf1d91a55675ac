//! What a node's gateways share: idle connections, background tasks, and room for request bodies.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use felix_fila_admission::{Budget, Permit};
use felix_fila_wire::fila::{Code, Fault};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::line::Line;
use crate::{
    limits,
    mesh::{NodeId, Purpose},
    node::{self, Node},
    session,
};

/// The address that a node's own requests come from.
pub(super) const THIS_NODE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// What a line to this node holds in each direction.
const PIPE_BYTES: usize = 64 << 10;
/// A body up to this size takes no room, so that large ones cannot hold up acks.
const SMALL_BODY: usize = 16 << 10;
/// How long a stopping node lets its tasks return the leases that never reached a client.
const LAST_RETURNS: Duration = Duration::from_secs(1);

pub(crate) struct Lines {
    idle: Mutex<HashMap<NodeId, Vec<Line>>>,
    bodies: Budget,
    tasks: TaskTracker,
    /// Places for the tasks that may outlast their callers.
    places: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Lines {
    pub(crate) fn new(bodies: Budget) -> Self {
        let (idle, tasks, closed) = Default::default();
        Self { idle, bodies, tasks, places: Arc::new(Semaphore::new(limits::HTTP_CALLS)), closed }
    }

    /// Closes the idle lines, and ends the tasks.
    pub(crate) async fn close(&self) {
        self.idle.lock().clear();
        self.tasks.close();
        _ = timeout(LAST_RETURNS, self.tasks.wait()).await;
        self.closed.cancel();
        self.tasks.wait().await;
    }

    pub(super) async fn room(&self, bytes: usize) -> Permit {
        match bytes {
            ..=SMALL_BODY => Permit::default(),
            _ => self.bodies.acquire(bytes.min(self.bodies.limit())).await.unwrap_or_default(),
        }
    }

    /// A line to the node that leads `queue`.
    pub(super) async fn to_leader(&self, node: &Arc<Node>, queue: &str) -> Result<Line, Fault> {
        if node.stopping.is_cancelled() {
            return Err(node::stopping());
        }
        let peer = node.locate(queue, false).await?;
        let to = peer.as_ref().map_or(node.mesh().node_id, |peer| peer.id);
        while let Some(mut line) = self.last_idle(to) {
            if line.is_sound() {
                return Ok(line);
            }
        }
        let Some(peer) = peer else {
            let (near, far) = tokio::io::duplex(PIPE_BYTES);
            self.spawn(session::serve_relayed(node.clone(), Box::new(far), THIS_NODE));
            return Ok(Line::new(to, Box::new(near), self.closed.clone()));
        };
        let connected = peer.connect(node.mesh(), Purpose::Session).await;
        let (stream, down) =
            connected.map_err(|fault| Fault::refused(Code::UNAVAILABLE, fault.message))?;
        Ok(Line::new(to, stream, down))
    }

    /// Keeps a line whose requests have all been answered.
    pub(super) fn put_back(&self, mut line: Line) {
        line.rest();
        let mut idle = self.idle.lock();
        let lines = idle.entry(line.to).or_default();
        if lines.len() == limits::IDLE_LINES {
            lines.remove(0);
        }
        lines.extend((!self.tasks.is_closed()).then_some(line));
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Runs `task` once there is a place for it, and from then on even if this is cancelled.
    pub(super) async fn detach<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (place, (done, result)) =
            (self.places.clone().acquire_owned().await, oneshot::channel());
        self.spawn(async move {
            _ = done.send(task.await);
            drop(place);
        });
        result.await.map_err(|_| Fault::unknown(Code::UNAVAILABLE, "the server stopped meanwhile"))
    }

    fn last_idle(&self, to: NodeId) -> Option<Line> {
        self.idle.lock().get_mut(&to)?.pop()
    }
}

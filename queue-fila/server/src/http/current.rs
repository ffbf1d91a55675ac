//! The node behind the HTTP listener, which starts before it and outlasts one that starts over.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use felix_fila_wire::fila::{Code, Fault};
use parking_lot::RwLock;
use tokio_util::task::TaskTracker;

use crate::node::{self, Node};

/// The state of every route. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Current {
    node: Arc<RwLock<Option<Arc<Node>>>>,
    requests: TaskTracker,
}

impl Current {
    /// The node, if it takes requests. A handler that waits must also watch `node.stopping`.
    pub(crate) fn node(&self) -> Result<Arc<Node>, Fault> {
        match self.node.read().clone() {
            Some(node) if node.stopping.is_cancelled() => Err(node::stopping()),
            Some(node) => Ok(node),
            None => Err(Fault::refused(Code::UNAVAILABLE, "the server is starting or stopping")),
        }
    }

    pub(crate) fn open(&self, node: Arc<Node>) {
        self.requests.reopen();
        *self.node.write() = Some(node);
    }

    /// Lets go of the node at once. The future ends when the requests that have it are answered.
    pub(crate) fn close(&self) -> impl Future<Output = ()> {
        *self.node.write() = None;
        self.requests.close();
        self.requests.wait()
    }

    pub(super) async fn track(State(this): State<Self>, request: Request, next: Next) -> Response {
        this.requests.track_future(next.run(request)).await
    }
}

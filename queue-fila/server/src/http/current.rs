//! The node behind the HTTP listener, which starts before it and outlasts one that starts over.

use std::sync::Arc;

use felix_fila_wire::fila::{Code, WireError};
use fila_broker::Operations;
use fila_replication::stopping;
use parking_lot::RwLock;
use tokio_util::task::TaskTracker;

/// The state of every route. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Current {
    operations: Arc<RwLock<Option<Operations>>>,
    requests: TaskTracker,
}

impl Current {
    /// The node's operations, if it takes requests.
    pub(crate) fn operations(&self) -> Result<Operations, WireError> {
        match self.operations.read().clone() {
            Some(operations) if operations.shutdown().is_cancelled() => Err(stopping()),
            Some(operations) => Ok(operations),
            None => {
                Err(WireError::refused(Code::UNAVAILABLE, "the server is starting or stopping"))
            }
        }
    }

    pub(crate) fn open(&self, operations: Operations) {
        self.requests.reopen();
        *self.operations.write() = Some(operations);
    }

    /// Lets go of the node at once. The future ends when the requests that have it are answered.
    pub(crate) fn close(&self) -> impl Future<Output = ()> {
        *self.operations.write() = None;
        self.requests.close();
        self.requests.wait()
    }

    /// The requests that [`close`](Self::close) waits for.
    pub(super) fn requests(&self) -> TaskTracker {
        self.requests.clone()
    }
}

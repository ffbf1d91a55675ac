//! The bytes that requests may hold in memory.

use felix_fila_admission::{Budget, Permit};
use felix_fila_wire::fila::{Code, WireError, limits::BATCH};

use crate::limits;

/// What a decoded message takes in memory beyond its bytes.
const MESSAGE_OVERHEAD: usize = 256;
/// A body up to this size takes nothing, so that large ones cannot hold up acks.
const SMALL_BODY: usize = 16 << 10;

pub(crate) struct Budgets {
    /// Enqueues that have been read and are not on disk.
    pub(crate) enqueues: Budget,
    /// The part of it that may wait for hooks, so that a slow script cannot take it all.
    pub(crate) hooks: Budget,
    /// The part of it that large requests may take while they arrive, for the same reason.
    arriving: Budget,
    /// The bodies of requests that have no connection of their own.
    bodies: Budget,
}

impl Budgets {
    pub(crate) fn new(max_inflight: usize) -> Self {
        let part = |one_in: usize| Budget::new("server.max_inflight", max_inflight / one_in);
        Self { enqueues: part(1), hooks: part(2), arriving: part(4), bodies: part(2) }
    }

    pub(crate) fn for_connection(&self) -> ConnectionBudget {
        let enqueues = self.enqueues.child("the limit of one connection", limits::CONNECTION_BYTES);
        ConnectionBudget { enqueues, arriving: self.arriving.clone() }
    }

    pub(crate) async fn enqueue(&self, bytes: usize, messages: usize) -> Result<Permit, WireError> {
        acquire(&self.enqueues, bytes + messages * MESSAGE_OVERHEAD).await
    }

    pub(crate) async fn body(&self, bytes: usize) -> Permit {
        match bytes {
            ..=SMALL_BODY => Permit::default(),
            _ => self.bodies.acquire(bytes.min(self.bodies.limit())).await.unwrap_or_default(),
        }
    }
}

/// One connection's share. While it is spent the connection is not read, which slows its producers.
#[derive(Clone)]
pub struct ConnectionBudget {
    enqueues: Budget,
    arriving: Budget,
}

impl ConnectionBudget {
    /// Waits for room for an enqueue of `messages` that came in `bytes`.
    pub async fn enqueue(&self, bytes: usize, messages: usize) -> Result<Permit, WireError> {
        acquire(&self.enqueues, bytes + messages * MESSAGE_OVERHEAD).await
    }

    /// Waits for room for a request that is too large to be read first. It gives a permit to hold
    /// until the request has arrived, and the request's own. That comes in one piece, since
    /// connections that each held a part could wait for each other.
    pub async fn unread(&self, bytes: usize) -> Result<(Permit, Permit), WireError> {
        let arriving = acquire(&self.arriving, bytes.min(self.arriving.limit())).await?;
        let overhead = (bytes / 2).min(BATCH * MESSAGE_OVERHEAD);
        Ok((arriving, acquire(&self.enqueues, bytes + overhead).await?))
    }
}

async fn acquire(budget: &Budget, bytes: usize) -> Result<Permit, WireError> {
    budget.acquire(bytes).await.map_err(|error| WireError::refused(Code::LIMIT, error.to_string()))
}

//! The bytes that requests, answers and backlogs may hold in memory.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use felix_fila_admission::{Budget, Buffers, Permit};
use felix_fila_wire::fila::{Code, WireError};
use tokio::sync::Semaphore;

use crate::{index_memory::IndexMemory, limits, settings::Settings};

/// The client that a node's own work, and what other nodes ask for, count as.
pub(crate) const NODES: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
/// What a decoded message takes in memory beyond its bytes.
const MESSAGE_OVERHEAD: usize = 256;

#[derive(Clone)]
pub(crate) struct Budgets {
    /// Enqueues that have been read and are not on disk.
    pub(crate) enqueues: Budget,
    /// The part of it that may wait for hooks, so that a slow script cannot take it all.
    pub(crate) hooks: Budget,
    /// Deliveries and pages that have been read from the log, and not yet taken.
    pub(crate) answers: Buffers,
    /// Those that came from another node. In one pool, two nodes could each wait for the other.
    pub(crate) relayed: Buffers,
    /// A permit for each poll that may be waiting.
    pub(crate) polls: Arc<Semaphore>,
    /// The same for each call that waits for a job.
    pub(crate) waits: Arc<Semaphore>,
    pub(crate) index: Arc<IndexMemory>,
}

impl Budgets {
    pub(crate) fn new(settings: &Settings, answers: Buffers) -> Self {
        let part = |one_in| Budget::new("server.max_inflight", settings.max_inflight / one_in);
        Self {
            enqueues: part(1),
            hooks: part(2),
            relayed: Buffers::new(answers.limit()),
            answers,
            polls: Arc::new(Semaphore::new(settings.max_polls.min(Semaphore::MAX_PERMITS))),
            waits: Arc::new(Semaphore::new(
                settings
                    .max_polls
                    .saturating_mul(limits::WAITS_PER_POLL)
                    .min(Semaphore::MAX_PERMITS),
            )),
            index: IndexMemory::new(settings.max_index_bytes),
        }
    }

    pub(crate) fn for_connection(&self) -> ConnectionBudget {
        let name = "the limit of one connection";
        ConnectionBudget(self.enqueues.child(name, limits::CONNECTION_BYTES))
    }

    pub(crate) async fn enqueue(&self, bytes: usize, messages: usize) -> Result<Permit, WireError> {
        acquire(&self.enqueues, bytes, messages).await
    }

    /// The most bytes, and the most messages, of an enqueue that the node puts together itself.
    pub(crate) fn portion(&self) -> (usize, usize) {
        let quarter = self.enqueues.limit() / 4;
        (quarter, quarter / MESSAGE_OVERHEAD)
    }
}

/// One connection's share. While it is spent the connection is not read, which slows its producers.
#[derive(Clone)]
pub struct ConnectionBudget(Budget);

impl ConnectionBudget {
    /// Waits for room for an enqueue of `messages` that came in `bytes`.
    pub async fn enqueue(&self, bytes: usize, messages: usize) -> Result<Permit, WireError> {
        acquire(&self.0, bytes, messages).await
    }
}

async fn acquire(budget: &Budget, bytes: usize, messages: usize) -> Result<Permit, WireError> {
    let permit = budget.acquire(bytes + messages * MESSAGE_OVERHEAD).await;
    permit.map_err(|error| WireError::refused(Code::LIMIT, error.to_string()))
}

//! The memory that a node's queues and their backlogs take, and its limit.
//!
//! It is worked out from what the ledgers hold, not measured. So it is the same after a restart,
//! falls as soon as a backlog does, and does not move with the load. Each message counts for the most
//! that it can come to take, on its queue's leader.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use fila_replication::{HEARTBEAT, MemberId, Mesh};
use parking_lot::RwLock;
use tokio::time::sleep;

/// What an empty queue takes.
pub(crate) const QUEUE_BYTES: u64 = 200 << 10;
/// The percentage of the limit past which large queues get no more, and no queue is made. So one
/// runaway backlog does not stop the queues that are keeping up.
const LARGE_QUEUES_PERCENT: u64 = 88;
/// A queue is large if its backlog takes more than one part in this many of the limit.
const LARGE_QUEUE: u64 = 128;
/// The explanation of each refusal.
pub(crate) const FULL: &str = "the backlog has used up a node's memory; consume or purge messages, \
                               delete queues, or raise its memory limit";

/// The default one has no limit.
#[derive(Debug, Default)]
pub(crate) struct IndexMemory {
    limit: Option<u64>,
    used: AtomicU64,
    /// The percentage that each member that is up has used of its own limit.
    peers: RwLock<Vec<(MemberId, u64)>>,
}

/// Bytes that count as used until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Charge {
    memory: Arc<IndexMemory>,
    bytes: u64,
}

impl IndexMemory {
    pub(crate) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: Some(limit), ..Self::default() })
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { memory: self.clone(), bytes }
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.unwrap_or(u64::MAX)
    }

    /// The bytes that may be added to a queue whose backlog has `footprint`. Unlike a disk, memory
    /// cannot fall behind and catch up, so there are none if any peer that `keeps` it is full.
    pub(crate) fn room(&self, footprint: u64, keeps: impl Fn(MemberId) -> bool) -> u64 {
        let most = if footprint > self.limit() / LARGE_QUEUE { LARGE_QUEUES_PERCENT } else { 100 };
        match self.peers.read().iter().any(|(peer, percent)| *percent >= most && keeps(*peer)) {
            true => 0,
            false => (self.limit() / 100 * most).saturating_sub(self.used()),
        }
    }

    /// Whether the texts of nacks have taken it so far past its limit that no more may be kept.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.used().saturating_sub(self.limit()) > self.limit() / 8
    }

    /// Tells the peers how full it is, and learns how full they are. Never returns.
    pub(crate) async fn share(&self, mesh: &Mesh) {
        loop {
            // Rounded up, since a leader's own refusals keep it just short of a limit.
            let percent = self.used().div_ceil((self.limit() / 100).max(1));
            let before = std::mem::replace(&mut mesh.status.lock().index_percent, percent);
            match [before, percent].map(|percent| percent >= LARGE_QUEUES_PERCENT) {
                [false, true] => tracing::warn!("refusing enqueues to large queues: {FULL}"),
                [true, false] => tracing::info!("the backlog has room in memory again"),
                _ => {}
            }
            let peers = mesh.peers().into_iter();
            *self.peers.write() =
                peers.filter_map(|peer| peer.status(|it| (it.member, it.index_percent))).collect();
            sleep(HEARTBEAT).await;
        }
    }
}

impl Charge {
    pub(crate) fn set(&mut self, bytes: u64) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.memory.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

//! A node's log, as async code uses it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fila_log::Log;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, sleep},
};

use crate::{executor::Executor, shutdown::Shutdown};

/// How many snapshots a node sends at a time. Each takes a thread, and its share of the disk.
const SNAPSHOTS: usize = 8;
/// How often a write that waits for room looks again.
const ROOM_INTERVAL: Duration = Duration::from_millis(5);

/// The log, where to block on it, and what to stop if it fails. Clones share it.
#[derive(Clone)]
pub struct Storage {
    pub log: Log,
    pub executor: Executor,
    pub shutdown: Shutdown,
    /// The length of all blobs that the machines hold, which tells when to compact. They keep it.
    pub live_bytes: Arc<AtomicU64>,
    pub(crate) requests: Arc<CheckpointRequests>,
    /// A permit for each snapshot that may be read out at a time.
    pub(crate) snapshots: Arc<Semaphore>,
}

/// Those who wait for the next checkpoint.
#[derive(Default)]
pub(crate) struct CheckpointRequests {
    pub(crate) waiting: Mutex<Vec<oneshot::Sender<()>>>,
    pub(crate) arrived: Notify,
}

impl Storage {
    pub fn new(log: Log, executor: Executor) -> Self {
        let (shutdown, (live_bytes, requests)) = (Shutdown::new(log.clone()), Default::default());
        Self {
            log,
            executor,
            shutdown,
            live_bytes,
            requests,
            snapshots: Semaphore::new(SNAPSHOTS).into(),
        }
    }

    /// Waits for a checkpoint that begins after the call. If the node stops first, it never ends.
    pub async fn checkpoint(&self) {
        let (done, written) = oneshot::channel();
        self.requests.waiting.lock().push(done);
        self.requests.arrived.notify_one();
        if written.await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits while `bytes` may not fit on the disk and a checkpoint is making room, so that no write
    /// is refused for space that only deleted blobs hold. All callers share `patience`, so that a
    /// slow checkpoint does not hold up one after another. Cancel safe.
    pub async fn wait_for_room(&self, bytes: impl Fn() -> usize, patience: Duration) {
        let awaited = || self.log.reclaim_for(bytes() as u64, self.live_bytes.load(Relaxed));
        let Some(since) = awaited().map(Instant::from_std) else { return };
        while since.elapsed() < patience && awaited().is_some() {
            sleep(ROOM_INTERVAL).await;
        }
    }
}

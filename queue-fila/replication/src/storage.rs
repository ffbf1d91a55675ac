//! A node's log, as async code uses it.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fila_log::{Error, Log, Purpose};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};

use crate::{executor::Executor, shutdown::Shutdown};

/// How many snapshots a node sends at a time. Each takes a thread, and its share of the disk.
const SNAPSHOTS: usize = 8;
/// How often a write that waits for room looks again.
const ROOM_INTERVAL: Duration = Duration::from_millis(5);
/// The bytes that may await their sync. Past it new messages wait, and a leader's are refused.
const UNSYNCED_BYTES: u64 = 64 << 20;
/// For how long a node counts as full after it has refused entries.
const FULL_FOR: Duration = Duration::from_secs(2);
/// The most damaged blobs that are remembered. A scrub finds the others again.
const SUSPECTS: usize = 100_000;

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
    pub(crate) suspects: Arc<Suspects>,
    /// When it last refused entries for lack of room.
    refused_at: Arc<Mutex<Option<Instant>>>,
    /// The bytes of other nodes' entries that are on their way into the log.
    arriving: Arc<AtomicU64>,
}

/// Entries that count against the disk's room until this is dropped. A leader sends several requests
/// at a time, which would otherwise all be admitted to the same room.
#[must_use]
pub(crate) struct Arriving<'a> {
    total: &'a AtomicU64,
    bytes: u64,
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

/// The blobs that could not be read.
#[derive(Default)]
pub(crate) struct Suspects {
    /// Each by its group and key.
    pub(crate) blobs: Mutex<BTreeSet<(u64, u64)>>,
    pub(crate) arrived: Notify,
    /// The peers have been asked for all of them.
    pub(crate) tried: Notify,
    /// Asks for a scrub, since damage seldom comes alone.
    pub(crate) scrub: Notify,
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
            suspects: Arc::default(),
            refused_at: Arc::default(),
            arriving: Arc::default(),
        }
    }

    /// Has a blob fetched from the peers if `error`, from reading it, is the disk's fault. Says
    /// whether it is.
    pub fn report_blob(&self, group: u64, key: u64, error: &Error) -> bool {
        let mut suspects = self.suspects.blobs.lock();
        if error.is_loss() && suspects.len() < SUSPECTS && suspects.insert((group, key)) {
            self.suspects.arrived.notify_one();
        }
        error.is_loss()
    }

    /// Waits a moment for the reported blobs to be healed, so that reading them again is no busy loop.
    pub async fn wait_for_healing(&self) {
        let tried = self.suspects.tried.notified();
        if !self.suspects.blobs.lock().is_empty() {
            _ = timeout(Duration::from_secs(1), tried).await;
        }
    }

    /// Refuses another node's entries if the disk is too full or too far behind to take them.
    pub(crate) fn admit(&self, entries: &[Bytes]) -> Result<Arriving<'_>, &'static str> {
        let (log, bytes) = (&self.log, entries.iter().map(|data| data.len() as u64).sum());
        if log.unsynced_bytes() > UNSYNCED_BYTES {
            return Err("its disk is too far behind");
        }
        let earlier = self.arriving.fetch_add(bytes, Relaxed);
        let arriving = Arriving { total: &self.arriving, bytes };
        let fits = |purpose| earlier + bytes <= log.room_for(purpose);
        if fits(Purpose::Replication)
            || (fits(Purpose::CatchingUp) && !entries.iter().any(|data| log.has_blobs(data)))
        {
            return Ok(arriving);
        }
        log.reclaim_for(bytes, self.live_bytes.load(Relaxed));
        if !self.is_full() {
            tracing::warn!("the disk is too full to take entries from other nodes");
        }
        *self.refused_at.lock() = Some(Instant::now());
        Err("its disk is full")
    }

    pub(crate) fn is_full(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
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
    /// slow checkpoint does not hold up one after another.
    ///
    /// It also waits while the disk is far behind, as when the followers commit without it. Cancel safe.
    pub async fn wait_for_room(&self, bytes: impl Fn() -> usize, patience: Duration) {
        while self.log.unsynced_bytes() > UNSYNCED_BYTES && !self.log.is_hung() {
            sleep(ROOM_INTERVAL).await;
        }
        let awaited = || self.log.reclaim_for(bytes() as u64, self.live_bytes.load(Relaxed));
        let Some(since) = awaited().map(Instant::from_std) else { return };
        while since.elapsed() < patience && awaited().is_some() {
            sleep(ROOM_INTERVAL).await;
        }
    }
}

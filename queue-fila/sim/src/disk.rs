//! A node's disk: the log's simulated one, and the time that its syncs take.

use std::{sync::Arc, time::Duration};

use fila_log::{Log, Options, Recovery, sim::SimDisk, sim::Stepper};
use fila_replication::Executor;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::life::Life;

/// How long the log is quiet before its marker is written, as on its own thread.
const IDLE_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Disk {
    pub(crate) files: SimDisk,
    pub(crate) speed: Arc<Mutex<Speed>>,
}

#[derive(Debug, Default)]
pub(crate) struct Speed {
    /// A sync takes up to this many milliseconds.
    pub(crate) sync_ms: u64,
    pub(crate) hung_until: Option<Instant>,
}

/// An open log, and the task that does its threads' work.
pub(crate) struct OpenLog {
    pub(crate) log: (Log, Recovery),
    pub(crate) writer: AbortOnDropHandle<()>,
}

impl Disk {
    pub(crate) fn open(&self, life: &Life, has_peers: bool) -> fila_log::Result<OpenLog> {
        // Small enough that checkpoints, compaction and reads from disk happen in every run.
        let (segment_bytes, cache_bytes, now) = (16 << 10, 8 << 10, || Instant::now().into_std());
        let options = Options {
            segment_bytes,
            cache_bytes,
            now,
            on_sync: None,
            has_peers,
            find_blobs: fila_broker::find_blobs,
        };
        let (log, recovery, stepper) = Stepper::open(&self.files, options)?;
        let (written, disk, life) = (Arc::new(Notify::new()), self.clone(), life.clone());
        let wake = written.clone();
        stepper.on_write(move || wake.notify_one());
        let writer = tokio::spawn(async move {
            loop {
                disk.sync(&life).await;
                stepper.commit();
                stepper.tidy();
                if timeout(IDLE_AFTER, written.notified()).await.is_err() {
                    stepper.mark_idle();
                    written.notified().await;
                }
            }
        });
        Ok(OpenLog { log: (log, recovery), writer: AbortOnDropHandle::new(writer) })
    }

    /// Has a process's blocking work take as long as a sync.
    pub(crate) fn executor(&self, life: &Life) -> Executor {
        let (disk, life) = (self.clone(), life.clone());
        Executor::Inline(Arc::new(move || {
            let (disk, life) = (disk.clone(), life.clone());
            Box::pin(async move { disk.sync(&life).await })
        }))
    }

    /// Waits for as long as a sync takes.
    async fn sync(&self, life: &Life) {
        let time = {
            let speed = self.speed.lock();
            let hung = speed.hung_until.map_or(Duration::ZERO, |until| until - Instant::now());
            hung + Duration::from_millis(fastrand::u64(..=speed.sync_ms))
        };
        life.ended.run_until_cancelled(sleep(time)).await;
    }
}

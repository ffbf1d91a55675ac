//! A publish worker: the queue in which admitted publishes wait for their streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use felix_core::{Progress, Stream};
use felix_fila_admission::Permit;
use felix_fila_telemetry::Span;
use felix_fila_wire::felix::records::Records;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};

use super::acks::Promise;
use super::fanout::Fanout;
use super::turn::Turn;
use crate::meters::{Meters, Stage, Stopwatch};

/// An admitted publish.
pub(super) struct Job {
    pub(super) stream: Arc<Stream>,
    pub(super) progress: Progress,
    pub(super) promise: Option<Promise>,
    pub(super) stopwatch: Stopwatch,
    pub(super) _spans: Vec<Span>,
    pub(super) _room: (Permit, OwnedSemaphorePermit),
}

/// The sending end of a worker. The worker ends when this is dropped and its queue is empty.
pub(super) struct Worker {
    jobs: mpsc::UnboundedSender<Job>,
    /// The queue's places, in fractions of a batch, so that small publishes share one.
    places: Arc<Semaphore>,
    batch: (usize, usize),
    unfinished: Arc<AtomicUsize>,
    /// Told whenever the last job is done.
    idle: Arc<Notify>,
}

impl Worker {
    pub(super) fn start(fanout: &Fanout, index: usize) -> Self {
        let settings = &fanout.settings;
        let (jobs, queue) = mpsc::unbounded_channel();
        let (unfinished, idle) = (Arc::<AtomicUsize>::default(), Arc::<Notify>::default());
        let task =
            run(fanout.turn(), fanout.meters.clone(), queue, unfinished.clone(), idle.clone());
        fanout.spawn(index, task);
        let batch = (settings.event_batch_max_events, settings.event_batch_max_bytes);
        let places = settings.pub_queue_depth.saturating_mul(batch.0).min(Semaphore::MAX_PERMITS);
        Self { jobs, places: Arc::new(Semaphore::new(places)), batch, unfinished, idle }
    }

    pub(super) fn try_reserve(&self, records: &Records) -> Option<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_many_owned(self.share(records)).ok()
    }

    pub(super) async fn reserve(&self, records: &Records) -> Option<OwnedSemaphorePermit> {
        self.places.clone().acquire_many_owned(self.share(records)).await.ok()
    }

    fn share(&self, records: &Records) -> u32 {
        let (events, bytes) = self.batch;
        let by_size = records.bytes().len().saturating_mul(events) / bytes;
        records.count().max(by_size).min(events) as u32
    }

    /// Whether a publish can skip the queue without overtaking another.
    pub(super) fn is_idle(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
    }

    /// Returns once it is idle. Only one may wait at a time. Cancel safe.
    pub(super) async fn finish_jobs(&self) {
        while !self.is_idle() {
            self.idle.notified().await;
        }
    }

    pub(super) fn push(&self, job: Job) {
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        let _ = self.jobs.send(job);
    }
}

async fn run(
    mut turn: Turn,
    meters: Arc<Meters>,
    mut queue: mpsc::UnboundedReceiver<Job>,
    unfinished: Arc<AtomicUsize>,
    idle: Arc<Notify>,
) {
    let _counted = meters.publish_workers.enter();
    while let Some(mut job) = queue.recv().await {
        meters.lap(&mut job.stopwatch, Stage::Queue);
        turn.fan_out(&job.stream, &mut job.progress).await;
        meters.lap(&mut job.stopwatch, Stage::Fanout);
        if let (Some(promise), Some(ack)) = (job.promise, &job.progress.ack) {
            promise.keep(ack);
        }
        if unfinished.fetch_sub(1, Ordering::Release) == 1 {
            idle.notify_one();
        }
    }
}

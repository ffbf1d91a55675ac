//! A publish worker: the queue in which admitted publishes wait for their streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Waker};
use std::time::Duration;

use felix_core::{Progress, Step, Stream};
use felix_fila_admission::Permit;
use felix_fila_telemetry::Span;
use felix_fila_wire::felix::records::Records;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::pacing;
use crate::broker::Broker;
use crate::meters::{Stage, Stopwatch};
use crate::replies::Promise;
use crate::{Config, limits};

/// An admitted publish.
pub(super) struct Job {
    pub(super) stream: Arc<Stream>,
    pub(super) progress: Progress,
    pub(super) promise: Option<Promise>,
    pub(super) stopwatch: Stopwatch,
    pub(super) _spans: Vec<Span>,
    pub(super) _room: (Permit, OwnedSemaphorePermit),
}

impl Job {
    /// Fans out what it can in this turn without waiting, and tells whether that was all.
    pub(super) fn try_finish(&mut self, broker: &Broker, turn: &mut Turn) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        let now = broker.now();
        while turn.poll_pass(cx, &self.stream, &mut self.progress, now) == Step::Ready {
            if self.progress.rest.count() == 0 {
                broker.meters.lap(&mut self.stopwatch, Stage::Fanout);
                return true;
            }
            if turn.is_overdue() {
                break;
            }
        }
        false
    }
}

/// The events and bytes that a task has fanned out since it last let the lanes run. Without a
/// limit, a fast publisher would overflow the queues of subscribers on its own thread.
pub(super) struct Turn {
    spent: (usize, usize),
    limit: (usize, usize),
}

impl Turn {
    pub(super) fn new(config: &Config) -> Self {
        let batches = (config.subscriber_queue_capacity / 4).clamp(1, limits::TURN.0);
        let bytes = (config.subscriber_queue_bytes / 4)
            .min(batches.saturating_mul(config.event_batch_max_bytes))
            .clamp(1, limits::TURN.1);
        Self { spent: (0, 0), limit: (batches * config.event_batch_max_events, bytes) }
    }

    /// Takes all of a publish through `stream`, in as many turns as that needs.
    pub(super) async fn fan_out(
        &mut self,
        broker: &Broker,
        stream: &Stream,
        progress: &mut Progress,
    ) {
        while progress.rest.count() > 0 {
            self.give_way().await;
            pacing::drive(broker, |cx, now| self.poll_pass(cx, stream, progress, now)).await;
        }
    }

    fn poll_pass(
        &mut self,
        cx: &mut Context,
        stream: &Stream,
        progress: &mut Progress,
        now: Duration,
    ) -> Step {
        let size = |rest: &Records| (rest.count(), rest.bytes().len());
        let before = size(&progress.rest);
        let polled = stream.poll_pass(cx, progress, now);
        let after = size(&progress.rest);
        self.spent = (self.spent.0 + before.0 - after.0, self.spent.1 + before.1 - after.1);
        polled
    }

    fn has_spent(&self, turns: usize) -> bool {
        self.spent.0 >= turns * self.limit.0 || self.spent.1 >= turns * self.limit.1
    }

    /// Whether even a publish that is under way has to stop. One may overrun the turn a little.
    fn is_overdue(&self) -> bool {
        self.has_spent(2)
    }

    pub(super) async fn give_way(&mut self) {
        if self.has_spent(1) {
            self.spent = (0, 0);
            tokio::task::yield_now().await;
        } else {
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// The sending end of a worker. The worker ends when this is dropped and its queue is empty.
pub(super) struct Worker {
    jobs: mpsc::UnboundedSender<Job>,
    /// The queue's places, in fractions of a batch, so that small publishes share one.
    places: Arc<Semaphore>,
    batch: (usize, usize),
    unfinished: Arc<AtomicUsize>,
}

impl Worker {
    pub(super) fn start(broker: &Arc<Broker>, index: usize) -> Self {
        let config = &broker.config;
        let (jobs, queue) = mpsc::unbounded_channel();
        let unfinished = Arc::<AtomicUsize>::default();
        let task = run(broker.clone(), queue, unfinished.clone());
        broker.publishing.spawn_on(task, &broker.shards.pick(index));
        let batch = (config.event_batch_max_events, config.event_batch_max_bytes);
        let places = config.pub_queue_depth.saturating_mul(batch.0).min(Semaphore::MAX_PERMITS);
        Self { jobs, places: Arc::new(Semaphore::new(places)), batch, unfinished }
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

    pub(super) fn push(&self, job: Job) {
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        let _ = self.jobs.send(job);
    }
}

async fn run(
    broker: Arc<Broker>,
    mut queue: mpsc::UnboundedReceiver<Job>,
    unfinished: Arc<AtomicUsize>,
) {
    let _counted = broker.meters.publish_workers.enter();
    let mut turn = Turn::new(&broker.config);
    while let Some(mut job) = queue.recv().await {
        broker.meters.lap(&mut job.stopwatch, Stage::Queue);
        turn.fan_out(&broker, &job.stream, &mut job.progress).await;
        broker.meters.lap(&mut job.stopwatch, Stage::Fanout);
        if let (Some(promise), Some(ack)) = (job.promise, &job.progress.ack) {
            promise.keep(ack);
        }
        unfinished.fetch_sub(1, Ordering::Release);
    }
}

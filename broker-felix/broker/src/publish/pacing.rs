//! Holding acked publishes back for subscribers that are behind and making progress.
//!
//! A publish waits before it is admitted, where no timeout runs and it keeps no worker from other
//! streams. The hub decides for how long.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use felix_core::{Step, Stream};
use parking_lot::Mutex;
use tokio::time::sleep_until;

use crate::clock::Clock;
use crate::meters::Meters;

pub(super) struct Pacing {
    /// For each stream that is paced, by its epoch, a lock that its publishers get in order of
    /// arrival. Otherwise the busiest would take all the room that a subscriber makes.
    queues: Mutex<HashMap<u64, Weak<tokio::sync::Mutex<()>>>>,
    clock: Clock,
    meters: Arc<Meters>,
}

impl Pacing {
    pub(super) fn new(clock: Clock, meters: Arc<Meters>) -> Self {
        Self { queues: Mutex::default(), clock, meters }
    }

    /// Whether an acked publish to `stream` has to [`wait`](Self::wait).
    pub(super) fn is_paced(&self, stream: &Stream) -> bool {
        stream.poll_headroom(&mut Context::from_waker(Waker::noop()), self.clock.now())
            != Step::Ready
    }

    /// Returns when an acked publish to `stream` may be admitted. Cancel safe.
    pub(super) async fn wait(&self, stream: &Stream) {
        self.meters.paced.fetch_add(1, Relaxed);
        let queue = self.queue_of(stream);
        let _first = queue.lock().await;
        drive(self.clock, |cx, now| stream.poll_headroom(cx, now)).await;
    }

    fn queue_of(&self, stream: &Stream) -> Arc<tokio::sync::Mutex<()>> {
        let mut queues = self.queues.lock();
        queues.get(&stream.epoch()).and_then(Weak::upgrade).unwrap_or_else(|| {
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::default();
            queues.insert(stream.epoch(), Arc::downgrade(&queue));
            queue
        })
    }
}

/// Polls `step` until it is ready: when it is woken, and at the time that it names.
pub(super) async fn drive(clock: Clock, mut step: impl FnMut(&mut Context, Duration) -> Step) {
    let mut timer = None;
    poll_fn(|cx| {
        loop {
            let until = match step(cx, clock.now()) {
                Step::Ready => return Poll::Ready(()),
                Step::Blocked => return Poll::Pending,
                Step::Paced(until) => clock.instant(until),
            };
            let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(until)));
            timer.as_mut().reset(until);
            ready!(timer.as_mut().poll(cx));
        }
    })
    .await;
}

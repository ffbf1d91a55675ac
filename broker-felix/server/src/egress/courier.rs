//! Carries one subscription's frames from its lane to QUIC, and decides when.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use felix_core::{Subscriber, Waiting, WriteLimits};
use felix_fila_backlog::GRACE;
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::Start;
use felix_fila_wire::felix::error::RequestError;
use quinn::WriteError;
use tokio::time::{Instant, timeout};

use super::outlet::Outlet;
use crate::broker::Broker;
use crate::cluster::Side;
use crate::meters::Stage;

/// The runtime's timers cannot wait for less than this.
const TIMER_TICK: Duration = Duration::from_millis(1);

pub(super) struct Courier {
    broker: Arc<Broker>,
    /// The client's id for the subscription.
    id: u64,
    subscriber: Arc<Subscriber>,
    outlet: Arc<Outlet>,
}

impl Courier {
    pub(super) fn new(
        broker: Arc<Broker>,
        id: u64,
        subscriber: Arc<Subscriber>,
        outlet: Arc<Outlet>,
    ) -> Self {
        Self { broker, id, subscriber, outlet }
    }

    pub(super) async fn run(self, start: Start, side: Side, verdict: Arc<OnceLock<RequestError>>) {
        if self.deliver(start).await.is_err() {
            // Nobody will read what is queued, and under `block` publishers wait for that.
            self.broker.hub.unsubscribe(&self.subscriber);
        } else if let Some(why) = verdict.get() {
            let _ = self.outlet.end(self.id, why).await;
        } else if self.subscriber.has_moved() {
            let moved = self.broker.redirect(self.subscriber.pattern().as_str().as_bytes(), side);
            let _ = self.outlet.end(self.id, &moved).await;
        }
        self.outlet.release().await;
    }

    async fn deliver(&self, start: Start) -> Result<(), WriteError> {
        self.outlet.start(self.id, start).await?;
        let config = &self.broker.config;
        let full = WriteLimits {
            batches: config.subscriber_flush_max_items,
            bytes: config.subscriber_max_bytes_per_write,
        };
        // A lane that is full will not grow, however long it is given.
        let enough = full.batches.min(config.subscriber_lane_queue_depth);
        let fills_a_write = |lane: Waiting| lane.batches >= enough || lane.bytes >= full.bytes;
        let fills_a_batch = |lane: Waiting| lane.batches > 1 || !lane.open;
        let (mut was_backlog, mut sampled) = (false, 0);
        while let Some(mut lane) = self.waiting(|_| true).await {
            if lane.batches > 1 {
                lane = self.linger(lane, config.subscriber_flush_max_delay_us, fills_a_write).await;
            } else if was_backlog {
                lane = self.linger(lane, config.event_batch_max_delay_us, fills_a_batch).await;
            }
            // A backlog's last batch stays behind while it can absorb more.
            was_backlog = lane.batches > 1 && lane.open && config.event_batch_max_delay_us > 0;
            let batches =
                if was_backlog { full.batches.min(lane.batches - 1) } else { full.batches };
            let mut stopwatch = self.broker.meters.sample(&mut sampled);
            self.write(WriteLimits { batches, ..full }).await?;
            self.broker.meters.lap(&mut stopwatch, Stage::Write);
        }
        Ok(())
    }

    async fn waiting(&self, wanted: impl Fn(Waiting) -> bool) -> Option<Waiting> {
        poll_fn(|cx| self.subscriber.poll_waiting(cx, &wanted)).await
    }

    /// Waits up to `micros` for the lane to hold `enough`.
    async fn linger(
        &self,
        mut lane: Waiting,
        micros: u32,
        enough: impl Fn(Waiting) -> bool,
    ) -> Waiting {
        let delay = Duration::from_micros(micros.into());
        if delay.is_zero() || enough(lane) {
            return lane;
        }
        if delay >= TIMER_TICK {
            let _ = timeout(delay, self.waiting(enough)).await;
            return self.waiting(|_| true).await.unwrap_or(lane);
        }
        // Too short for a timer: let the other tasks run for as long as they bring more.
        let deadline = Instant::now() + delay;
        loop {
            tokio::task::yield_now().await;
            let Some(now) = self.waiting(|_| true).await else { return lane };
            if std::mem::replace(&mut lane, now) == now || enough(now) || Instant::now() >= deadline
            {
                return lane;
            }
        }
    }

    /// Makes one write, and lets the lane's policy apply while that is stuck.
    async fn write(&self, limits: WriteLimits) -> Result<(), WriteError> {
        self.broker.meters.writes.fetch_add(1, Relaxed);
        let take = |items: &mut _| self.subscriber.take(limits, items, self.broker.now());
        let mut write = pin!(self.outlet.write(self.id, &self.broker, take));
        if let Ok(written) = timeout(self.stall_time(), &mut write).await {
            return written;
        }
        self.subscriber.set_stalled(true);
        let written = write.await;
        self.subscriber.set_stalled(false);
        written
    }

    /// How long a write may be stuck before the lane drops. Where publishers are paced, the lane
    /// waits for a subscriber as long as they do.
    fn stall_time(&self) -> Duration {
        let config = &self.broker.config;
        let policies = [config.subscriber_queue_policy, config.subscriber_lane_queue_policy];
        if policies != [Policy::DropNew; 2] || config.subscriber_pacing_ms_per_minute == 0 {
            return GRACE;
        }
        GRACE.max(Duration::from_millis(config.subscriber_pacing_stall_ms.into()))
    }
}

//! Sends one subscription's frames from its lane to QUIC, and decides when.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use felix_broker::meters::{Meters, Stage};
use felix_broker::subscribe::{Subscription, Waiting, WriteLimits};
use felix_fila_backlog::GRACE;
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::Start;
use quinn::WriteError;
use tokio::time::{Instant, timeout};

use super::send_stream::SendStream;
use crate::config::Config;

/// The runtime's timers cannot wait for less than this.
const TIMER_TICK: Duration = Duration::from_millis(1);

pub(super) struct Sender {
    /// The client's id for the subscription.
    pub(super) id: u64,
    pub(super) subscription: Arc<Subscription>,
    pub(super) stream: Arc<SendStream>,
    pub(super) batching: Batching,
    pub(super) meters: Arc<Meters>,
}

/// How much goes into one write, and how long a sender waits for that much.
#[derive(Clone, Copy)]
pub(super) struct Batching {
    write: WriteLimits,
    /// The batches that are worth a write. A full lane will not grow, however long it is given.
    enough: usize,
    write_delay_us: u32,
    /// The most events and bytes in one batch.
    batch: (usize, usize),
    batch_delay_us: u32,
    /// How long a write may be stuck before the lane drops.
    stall: Duration,
}

impl Batching {
    pub(super) fn new(config: &Config) -> Self {
        let batches = config.subscriber_flush_max_items;
        // Where publishers are paced, the lane waits for a subscriber as long as they do.
        let policies = [config.subscriber_queue_policy, config.subscriber_lane_queue_policy];
        let paces = policies == [Policy::DropNew; 2] && config.subscriber_pacing_ms_per_minute > 0;
        let pacing_stall = Duration::from_millis(config.subscriber_pacing_stall_ms.into());
        Self {
            write: WriteLimits { batches, bytes: config.subscriber_max_bytes_per_write },
            enough: batches.min(config.subscriber_lane_queue_depth),
            write_delay_us: config.subscriber_flush_max_delay_us,
            batch: (config.event_batch_max_events, config.event_batch_max_bytes),
            batch_delay_us: config.event_batch_max_delay_us,
            stall: if paces { GRACE.max(pacing_stall) } else { GRACE },
        }
    }
}

impl Sender {
    pub(super) async fn run(self, start: Start) {
        if self.deliver(start).await.is_err() {
            // Nobody will read what is queued, and under `block` publishers wait for that.
            self.subscription.close();
        } else if let Some(why) = self.subscription.end_reason() {
            let _ = self.stream.end(self.id, &why).await;
        }
        self.stream.release().await;
    }

    async fn deliver(&self, start: Start) -> Result<(), WriteError> {
        self.subscription.live().await;
        self.stream.start(self.id, start).await?;
        let Batching { write: full, enough, write_delay_us, batch_delay_us, .. } = self.batching;
        let fills_a_write = |lane: Waiting| lane.batches >= enough || lane.bytes >= full.bytes;
        let fills_a_batch = |lane: Waiting| lane.batches > 1 || !lane.open;
        let (mut was_backlog, mut sampled) = (false, 0);
        while let Some(mut lane) = self.waiting(|_| true).await {
            if lane.batches > 1 {
                lane = self.linger(lane, write_delay_us, fills_a_write).await;
            } else if was_backlog {
                lane = self.linger(lane, batch_delay_us, fills_a_batch).await;
            }
            // A backlog's last batch stays behind while it can absorb more.
            was_backlog = lane.batches > 1 && lane.open && batch_delay_us > 0;
            let batches =
                if was_backlog { full.batches.min(lane.batches - 1) } else { full.batches };
            let mut stopwatch = self.meters.sample(&mut sampled);
            self.write(WriteLimits { batches, ..full }).await?;
            self.meters.lap(&mut stopwatch, Stage::Write);
        }
        Ok(())
    }

    async fn waiting(&self, wanted: impl Fn(Waiting) -> bool) -> Option<Waiting> {
        poll_fn(|cx| self.subscription.poll_waiting(cx, &wanted)).await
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
        self.meters.writes.fetch_add(1, Relaxed);
        let take = |items: &mut _| self.subscription.take(limits, items);
        let mut write =
            pin!(self.stream.write(self.id, self.batching.batch, &self.meters.bytes_out, take));
        if let Ok(written) = timeout(self.batching.stall, &mut write).await {
            return written;
        }
        self.subscription.set_stalled(true);
        let written = self.subscription.unless_overrun(write).await;
        self.subscription.set_stalled(false);
        written.unwrap_or_else(|| Err(self.stream.cut_off()))
    }
}

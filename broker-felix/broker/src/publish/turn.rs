//! Fanning a publish out, a share of the thread at a time.

use std::task::{Context, Waker};
use std::time::Duration;

use felix_core::{Progress, Step, Stream};
use felix_fila_wire::felix::records::Records;

use super::pacing;
use super::settings::Settings;
use crate::clock::Clock;
use crate::limits;

/// The events and bytes that a task has fanned out since it last let the lanes run. Without a
/// limit, a fast publisher would overflow the queues of subscribers on its own thread.
pub(super) struct Turn {
    spent: (usize, usize),
    limit: (usize, usize),
    clock: Clock,
}

impl Turn {
    pub(super) fn new(settings: &Settings, clock: Clock) -> Self {
        let batches = (settings.subscriber_queue_capacity / 4).clamp(1, limits::TURN.0);
        let bytes = (settings.subscriber_queue_bytes / 4)
            .min(batches.saturating_mul(settings.event_batch_max_bytes))
            .clamp(1, limits::TURN.1);
        Self { spent: (0, 0), limit: (batches * settings.event_batch_max_events, bytes), clock }
    }

    /// Fans out what it can in this turn without waiting, and tells whether that was all.
    pub(super) fn try_fan_out(&mut self, stream: &Stream, progress: &mut Progress) -> bool {
        let (cx, now) = (&mut Context::from_waker(Waker::noop()), self.clock.now());
        while self.poll_pass(cx, stream, progress, now) == Step::Ready {
            if progress.rest.count() == 0 {
                return true;
            }
            if self.is_overdue() {
                break;
            }
        }
        false
    }

    /// Takes all of a publish through `stream`, in as many turns as that needs.
    pub(super) async fn fan_out(&mut self, stream: &Stream, progress: &mut Progress) {
        while progress.rest.count() > 0 {
            self.give_way().await;
            pacing::drive(self.clock, |cx, now| self.poll_pass(cx, stream, progress, now)).await;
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

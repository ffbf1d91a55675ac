//! Waking a queue's driver when something is due.

use std::{pin::Pin, time::Duration};

use fila_core::Micros;
use fila_replication::Executor;
use tokio::{
    task::JoinHandle,
    time::{Instant, Sleep, sleep_until},
};

use crate::clock::Clock;

/// tokio's timers ring up to about this late.
const LATENESS: Micros = 2500;

pub(super) struct Timer {
    clock: Clock,
    executor: Executor,
    timer: Pin<Box<Sleep>>,
    set_for: Option<Micros>,
    precise: Option<JoinHandle<()>>,
    /// A thread's sleeps are kept this far apart, so that many buckets opening in turn still share their batches.
    next_precise: Micros,
}

impl Timer {
    pub(super) fn new(clock: Clock, executor: Executor) -> Self {
        Self {
            clock,
            executor,
            timer: Box::pin(sleep_until(Instant::now())),
            set_for: None,
            precise: None,
            next_precise: 0,
        }
    }

    /// Makes it ring no later than `at`. It may ring earlier, since most turns only push the deadline
    /// back, and waking for nothing is cheaper than resetting a timer each time.
    ///
    /// A throttle loses every moment by which its draw is late, which is a tenth of its rate when
    /// its window is 10 ms. So a `punctual` timer leaves the last stretch to a sleeping thread.
    pub(super) fn set(&mut self, mut at: Micros, punctual: bool) {
        if punctual {
            let now = self.clock.mono();
            if at > now + LATENESS {
                at -= LATENESS;
            } else if self.precise.is_none() && now >= self.next_precise {
                let wait = Duration::from_micros(at.saturating_sub(now));
                self.precise = Some(self.executor.sleep(wait));
                self.next_precise = at + LATENESS;
                return;
            }
        }
        if self.set_for.is_none_or(|set| at < set) {
            self.timer.as_mut().reset(self.clock.instant(at));
            self.set_for = Some(at);
        }
    }

    /// Cancel-safe.
    pub(super) async fn ring(&mut self) {
        tokio::select! {
            Some(_) = futures_util::future::OptionFuture::from(self.precise.as_mut()) => self.precise = None,
            () = &mut self.timer, if self.set_for.is_some() => self.set_for = None,
            else => std::future::pending().await,
        }
    }
}

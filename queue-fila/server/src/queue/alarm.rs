//! Waking a queue's driver when something is due.

use std::{pin::Pin, time::Duration};

use fila_core::Micros;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, Sleep, sleep_until},
};

use crate::clock;

/// tokio's timers ring up to about this late.
const LATENESS: Micros = 2500;

pub(super) struct Alarm {
    timer: Pin<Box<Sleep>>,
    set_for: Option<Micros>,
    nap: Option<JoinHandle<()>>,
    /// Naps are kept this far apart, so that many buckets opening in turn still share their batches.
    next_nap: Micros,
}

impl Alarm {
    pub(super) fn new() -> Self {
        Self { timer: Box::pin(sleep_until(Instant::now())), set_for: None, nap: None, next_nap: 0 }
    }

    /// Makes it ring no later than `at`. It may ring earlier, since most turns only push the deadline
    /// back, and waking for nothing is cheaper than resetting a timer each time.
    ///
    /// A throttle loses every moment by which its draw is late, which is a tenth of its rate when
    /// its window is 10 ms. So a `punctual` alarm leaves the last stretch to a sleeping thread.
    pub(super) fn set(&mut self, mut at: Micros, punctual: bool) {
        if punctual {
            let now = clock::mono();
            if at > now + LATENESS {
                at -= LATENESS;
            } else if self.nap.is_none() && now >= self.next_nap {
                let wait = Duration::from_micros(at.saturating_sub(now));
                self.nap = Some(spawn_blocking(move || std::thread::sleep(wait)));
                self.next_nap = at + LATENESS;
                return;
            }
        }
        if self.set_for.is_none_or(|set| at < set) {
            self.timer.as_mut().reset(clock::instant(at));
            self.set_for = Some(at);
        }
    }

    /// Cancel-safe.
    pub(super) async fn ring(&mut self) {
        tokio::select! {
            Some(_) = futures_util::future::OptionFuture::from(self.nap.as_mut()) => self.nap = None,
            () = &mut self.timer, if self.set_for.is_some() => self.set_for = None,
            else => std::future::pending().await,
        }
    }
}

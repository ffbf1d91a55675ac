//! Keeps one running job's lease alive, and knows when it is not.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::job::Shared;
use crate::fila::{Lease, SettleError, Settling};

/// The longest time between two checks.
pub(super) const LONGEST_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Renewal {
    pub(super) lease: Lease,
    pub(super) shared: Arc<Shared>,
    length: Duration,
    arrived: Instant,
    expires: Instant,
    /// The extension on its way, and the expiry that it brings.
    pending: Option<(Settling, Instant)>,
}

impl Renewal {
    pub(super) fn new(lease: Lease, length: Duration, arrived: Instant) -> Self {
        let (shared, expires) = (Arc::default(), arrived + length);
        Self { lease, shared, length, arrived, expires, pending: None }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.shared.lost.initialized()
    }

    pub(super) fn lose(&self) {
        let _ = self.shared.lost.set(());
    }

    pub(super) fn cancel(&self) {
        let _ = self.shared.cancelled.set(());
        self.lose();
    }

    /// When [`check`](Self::check) must next be called: often enough to renew the lease, and at its
    /// very end, because the broker may then give the message to someone else.
    pub(super) fn next_check(&self, now: Instant) -> Instant {
        let regular = now + (self.length / 8).min(LONGEST_PERIOD);
        if self.is_lost() { regular } else { regular.min(self.expires) }
    }

    /// Takes the answer to the last extension, and asks for another once a third of the lease has
    /// passed, which leaves time for a reconnect, or when there is progress to report.
    pub(super) fn check(&mut self, now: Instant, max_run_time: Duration) {
        if let Some((settling, expires)) = &mut self.pending
            && let Poll::Ready(answer) =
                Pin::new(settling).poll(&mut Context::from_waker(Waker::noop()))
        {
            match answer {
                Ok(()) => self.expires = *expires,
                Err(SettleError::LeaseLost | SettleError::QueueNotFound(_)) => self.lose(),
                Err(SettleError::Cancelled) => self.cancel(),
                Err(_) => {}
            }
            self.pending = None;
        }
        let left = self.expires.saturating_duration_since(now);
        let next = self.length.min(max_run_time.saturating_sub(now - self.arrived));
        if left.is_zero() {
            self.lose();
        } else if self.pending.is_none() && !self.is_lost() {
            let length = next.max(left);
            let renewal = match self.shared.notes.lock().progress.take() {
                Some(done) => Some(self.lease.progress(done, length)),
                None => {
                    (left <= self.length * 2 / 3 && next > left).then(|| self.lease.extend(length))
                }
            };
            self.pending = renewal.map(|renewal| (renewal, now + length));
        }
    }
}

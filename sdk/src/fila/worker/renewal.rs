//! Keeps one running job's lease alive, and knows when it is not.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use crate::fila::{Lease, SettleError, Settling};

/// The longest time between two checks.
pub(super) const LONGEST_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Renewal {
    pub(super) lease: Lease,
    lost: Arc<SetOnce<()>>,
    length: Duration,
    arrived: Instant,
    expires: Instant,
    /// The extension on its way, and the expiry that it brings.
    pending: Option<(Settling, Instant)>,
}

impl Renewal {
    pub(super) fn new(lease: Lease, length: Duration, arrived: Instant) -> Self {
        let (lost, expires) = (Arc::default(), arrived + length);
        Self { lease, lost, length, arrived, expires, pending: None }
    }

    /// What tells the job.
    pub(super) fn signal(&self) -> Arc<SetOnce<()>> {
        self.lost.clone()
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost.initialized()
    }

    pub(super) fn lose(&self) {
        let _ = self.lost.set(());
    }

    /// When [`check`](Self::check) must next be called: often enough to renew the lease, and at its
    /// very end, because the broker may then give the message to someone else.
    pub(super) fn next_check(&self, now: Instant) -> Instant {
        let regular = now + (self.length / 8).min(LONGEST_PERIOD);
        if self.is_lost() { regular } else { regular.min(self.expires) }
    }

    /// Takes the answer to the last extension, and asks for another once a third of the lease has
    /// passed, which leaves time for a reconnect.
    pub(super) fn check(&mut self, now: Instant, max_run_time: Duration) {
        if let Some((settling, expires)) = &mut self.pending
            && let Poll::Ready(answer) =
                Pin::new(settling).poll(&mut Context::from_waker(Waker::noop()))
        {
            match answer {
                Ok(()) => self.expires = *expires,
                Err(SettleError::LeaseLost | SettleError::QueueNotFound(_)) => self.lose(),
                Err(_) => {}
            }
            self.pending = None;
        }
        let left = self.expires.saturating_duration_since(now);
        let next = self.length.min(max_run_time.saturating_sub(now - self.arrived));
        if left.is_zero() {
            self.lose();
        } else if left <= self.length * 2 / 3
            && next > left
            && self.pending.is_none()
            && !self.is_lost()
        {
            self.pending = Some((self.lease.extend(next), now + next));
        }
    }
}

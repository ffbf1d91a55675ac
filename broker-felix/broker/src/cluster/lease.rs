//! The broker's lease as its threads share it: on the clock, cheap to check, and awaitable.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use felix_core::{Lease, Unserved};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::peer::{Peer, PeerStatus};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout_at;

use crate::clock::Clock;
use crate::limits::{HANDOVER_WAIT, RENEWAL_WAIT};

/// A [`Lease`] that the operations check, and the server renews.
pub struct SharedLease {
    lease: watch::Sender<Lease>,
    /// [`Lease::serves_all_until`] in microseconds, so that the usual check takes no lock.
    serves_all_until: AtomicU64,
    /// What stood in the way when other brokers were last asked.
    obstacle: Mutex<Option<String>>,
    clock: Clock,
}

impl SharedLease {
    pub(super) fn new(lease: Lease) -> Self {
        Self {
            lease: watch::Sender::new(lease),
            serves_all_until: 0.into(),
            obstacle: Mutex::default(),
            clock: Clock::start(),
        }
    }

    /// The time on the lease's clock.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Looks at the lease, given the time.
    pub fn read<T>(&self, look: impl FnOnce(&Lease, Duration) -> T) -> T {
        look(&self.lease.borrow(), self.now())
    }

    /// Changes the lease, given the time, and has waiting requests look again.
    pub fn update(&self, change: impl FnOnce(&mut Lease, Duration)) {
        self.lease.send_modify(|lease| {
            change(lease, self.now());
            self.serves_all_until.store(lease.serves_all_until().as_micros() as u64, SeqCst);
        });
    }

    /// Answers another broker.
    pub fn answer(&self, peer: &Peer) -> PeerStatus {
        let mut status = PeerStatus::default();
        self.lease.send_if_modified(|lease| {
            status = lease.answer(peer, self.now());
            false
        });
        status
    }

    /// Says what other brokers have to do with it, if this one cannot serve.
    pub fn set_obstacle(&self, obstacle: Option<String>) {
        *self.obstacle.lock() = obstacle;
    }

    /// Says why not, unless the broker holds a lease and has finished joining.
    pub fn check_held(&self) -> Result<(), RequestError> {
        let outcome = self.read(|lease, now| match lease.check(None, now) {
            Err(Unserved::Unsettled(_)) if !lease.is_joining() => Ok(()),
            outcome => outcome,
        });
        outcome.map_err(|why| self.refusal(why))
    }

    /// As [`Lease::check`]. A name may be gained at any time, so call this after finding that it is
    /// the broker's own.
    #[inline]
    pub(super) fn check(&self, name: Option<&[u8]>) -> Result<(), Unserved> {
        if (self.now().as_micros() as u64) < self.serves_all_until.load(SeqCst) {
            return Ok(());
        }
        self.read(|lease, now| lease.check(name, now))
    }

    /// Returns once the lease has changed, so that a request that it stopped may try again, or
    /// refuses that. The time allowed runs from the cause, so that requests in a row share it.
    /// Cancel safe.
    pub(super) async fn wait(&self, name: &[u8], why: Unserved) -> Result<(), RequestError> {
        let deadline = match why {
            Unserved::Lapsed(at) => at + RENEWAL_WAIT,
            Unserved::Surrendered(at) | Unserved::Unsettled(at) => at + HANDOVER_WAIT,
        };
        let mut changes = self.lease.subscribe();
        if self.check(Some(name)) != Err(why) {
            return Ok(());
        }
        let is_in_time = self.now() < deadline
            && timeout_at(self.clock.instant(deadline), changes.changed()).await.is_ok();
        if is_in_time { Ok(()) } else { Err(self.refusal(why)) }
    }

    /// It is a redirect, so that a client of the cluster looks for a newer view and tries again.
    pub(super) fn refusal(&self, why: Unserved) -> RequestError {
        let why = match why {
            Unserved::Lapsed(_) => "the broker has no lease: its control plane has not renewed it",
            Unserved::Surrendered(_) => "the broker is leaving its cluster",
            Unserved::Unsettled(_) => "the broker waits for others to give up what is now its own",
        };
        let why = match &*self.obstacle.lock() {
            Some(obstacle) => format!("{why}, and {obstacle}"),
            None => why.into(),
        };
        RequestError::redirect(Code::Unavailable, why, None)
    }
}

//! The log lines, under the target `audit`, that say who changed what and who was refused.

use std::fmt::{Debug, Display};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::limits::REFUSALS_LOGGED;

pub(crate) fn changed(key: &str, peer: SocketAddr, operation: &str, subject: &dyn Debug) {
    tracing::info!(target: "audit", key, %peer, operation, ?subject, "changed");
}

/// Logs a refusal, such as a failed TLS handshake. Strangers cause these, so their rate is
/// limited, and the next line says how many were left out.
pub fn refused(key: Option<&str>, peer: SocketAddr, operation: &str, why: &dyn Display) {
    static PACE: Mutex<Pace> = Mutex::new(Pace { since: None, logged: 0, skipped: 0 });
    let Some(skipped) = PACE.lock().admit(Instant::now()) else { return };
    let (reason, skipped) = (why.to_string(), Some(skipped).filter(|&count| count > 0));
    tracing::warn!(target: "audit", key, %peer, operation, reason, skipped, "refused");
}

struct Pace {
    since: Option<Instant>,
    logged: u32,
    skipped: u64,
}

impl Pace {
    /// Whether a line may be logged, and if so how many were not since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.since.is_none_or(|since| now - since >= Duration::from_secs(1)) {
            (self.since, self.logged) = (Some(now), 0);
        }
        if self.logged == REFUSALS_LOGGED {
            self.skipped += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_counted() {
        let (mut pace, now) = (Pace { since: None, logged: 0, skipped: 0 }, Instant::now());
        assert_eq!((0..250).filter_map(|_| pace.admit(now)).count(), 100);
        assert_eq!(pace.admit(now + Duration::from_secs(1)), Some(150));
    }
}

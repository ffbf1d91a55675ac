//! Congestion control: CUBIC, which is told only of the losses that look like congestion.
//!
//! CUBIC slows down at every loss, so 1% of random loss, as on a radio link, leaves it a twentieth
//! of a path of 20 ms. A path that is full shows it in another way too: its queue lengthens every
//! round trip or, if it has next to no queue, it loses more and more.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// A path has a queue if its round trips are longer than its shortest by one part in this many.
const QUEUE: u32 = 4;
/// The share of bytes that a path without a queue may lose, and not count as congested.
const TOLERATED_LOSS: f64 = 0.08;
/// About how many of the latest packets that share is of.
const PACKETS: f64 = 512.0;

/// Makes a [`LossTolerant`] of each of its controllers.
pub(super) struct Factory(pub(super) Arc<CubicConfig>);

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(LossTolerant { cubic: self.0.clone().build(now, mtu), path: Path::new(now, mtu) })
    }
}

struct LossTolerant {
    cubic: Box<dyn Controller>,
    path: Path,
}

/// What has been seen of a path.
#[derive(Debug, Clone, Copy)]
struct Path {
    mtu: f64,
    shortest: Duration,
    /// The shortest round trip of the last whole round, and of the one under way. Jitter lengthens
    /// some round trips, and a queue all of them.
    rounds: [Duration; 2],
    round_began: Instant,
    loss: f64,
}

impl Path {
    fn new(now: Instant, mtu: u16) -> Self {
        let (shortest, rounds) = (Duration::MAX, [Duration::MAX; 2]);
        Self { mtu: mtu.into(), shortest, rounds, round_began: now, loss: 0.0 }
    }

    fn acked(&mut self, now: Instant, sent: Instant, bytes: u64) {
        if sent >= self.round_began {
            (self.rounds, self.round_began) = ([self.rounds[1], Duration::MAX], now);
        }
        let round_trip = now.saturating_duration_since(sent);
        self.rounds[1] = self.rounds[1].min(round_trip);
        self.shortest = self.shortest.min(round_trip);
        self.loss *= 1.0 - self.weight(bytes);
    }

    /// Notes a loss, and says whether the path is congested.
    fn lost(&mut self, bytes: u64) -> bool {
        self.loss += (1.0 - self.loss) * self.weight(bytes);
        let lately = self.rounds[0].min(self.rounds[1]);
        self.loss > TOLERATED_LOSS || lately - self.shortest > self.shortest / QUEUE
    }

    fn weight(&self, bytes: u64) -> f64 {
        (bytes as f64 / (self.mtu * PACKETS)).min(1.0)
    }
}

impl Controller for LossTolerant {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.path.acked(now, sent, bytes);
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, lasting: bool, lost: u64) {
        // With nothing lost, a router has marked a packet.
        if self.path.lost(lost) || lasting || lost == 0 {
            self.cubic.on_congestion_event(now, sent, lasting, lost);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.path.mtu = mtu.into();
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window()
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), path: self.path })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the last loss counts, of 5,000 packets that leave 100 µs apart.
    fn is_congested(one_lost_in: u64, round_trip_ms: impl Fn(u64) -> u64) -> bool {
        let start = Instant::now();
        let (mut path, mut counts) = (Path::new(start, 1200), false);
        for packet in 1..=5000 {
            let sent = start + Duration::from_micros(100 * packet);
            match packet % one_lost_in {
                0 => counts = path.lost(1200),
                _ => path.acked(sent + Duration::from_millis(round_trip_ms(packet)), sent, 1200),
            }
        }
        counts
    }

    #[test]
    fn a_loss_counts_only_with_a_standing_queue_or_among_many() {
        assert!(!is_congested(100, |_| 20));
        assert!(!is_congested(100, |packet| 20 + packet % 15));
        assert!(is_congested(100, |packet| 20 + packet / 500));
        assert!(is_congested(10, |_| 20));
    }
}

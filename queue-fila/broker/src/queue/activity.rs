//! What a queue's leader has done in its term, and which keys had its latest deliveries.

use felix_fila_wire::fila::admin::Totals;
use fila_core::{Counters, Delivery, Key, Micros, Millis, Side};
use foldhash::HashMap;

/// Recent deliveries are those of the period under way and of the one before.
const PERIOD: Micros = 10_000_000;
/// The most keys counted in one period. With more, a key's count may be short by one in this many
/// of all deliveries (the Misra-Gries summary).
const KEYS: usize = 256;

pub(crate) struct Activity {
    since: Millis,
    /// A side has none until something happens on it.
    sides: [Option<Box<Counts>>; 2],
}

#[derive(Default)]
struct Counts {
    totals: Totals,
    /// The number of the period under way.
    period: u64,
    /// That period, then the one before.
    shares: [Shares; 2],
}

/// What has been delivered, in all and by key.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shares {
    pub(crate) all: Share,
    pub(crate) keys: HashMap<Key, Share>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Share {
    pub(crate) deliveries: u64,
    /// The time or the costs, where keys share those.
    pub(crate) used: u64,
    /// How many deliveries were timed, and how long those had been due in all.
    waits: (u64, Millis),
}

impl Share {
    pub(crate) fn mean_wait(&self) -> Option<Millis> {
        self.waits.1.checked_div(self.waits.0)
    }

    fn add(&mut self, other: Self) {
        self.deliveries += other.deliveries;
        self.used += other.used;
        self.waits = (self.waits.0 + other.waits.0, self.waits.1 + other.waits.1);
    }
}

impl Activity {
    pub(crate) fn new(since: Millis) -> Self {
        Self { since, sides: Default::default() }
    }

    pub(crate) fn committed(&mut self, counters: [Counters; 2]) {
        for (counts, counted) in self.sides.iter_mut().zip(counters) {
            if counted != Counters::default() {
                let totals = &mut counts.get_or_insert_default().totals;
                totals.enqueued += counted.enqueued;
                totals.acked += counted.acked;
                totals.nacked += counted.nacked;
                totals.expired += counted.expired;
                totals.dead_lettered += counted.dead_lettered;
            }
        }
    }

    pub(crate) fn delivered(&mut self, deliveries: &[Delivery], now: impl Fn() -> Micros) {
        let alike = |one: &Delivery, next: &Delivery| {
            one.message.key == next.message.key && one.message.side() == next.message.side()
        };
        let mut read = None;
        for run in deliveries.chunk_by(alike) {
            let (message, count) = (&run[0].message, run.len() as u64);
            let counts = self.sides[message.side() as usize].get_or_insert_default();
            counts.advance(*read.get_or_insert_with(&now));
            counts.totals.delivered += count;
            let wait = |Delivery { message, at, .. }: &Delivery| {
                at.saturating_sub(message.due().unwrap_or(message.enqueued_at))
            };
            let waits = (count, run.iter().map(wait).sum());
            counts.shares[0].add(&message.key, Share { deliveries: count, used: 0, waits });
        }
    }

    /// Takes what keys of the main side have used.
    pub(crate) fn used(&mut self, all: &mut Vec<(Key, u64)>, now: Micros) {
        for (key, used) in all.drain(..) {
            let counts = self.sides[Side::Main as usize].get_or_insert_default();
            counts.advance(now);
            counts.shares[0].add(&key, Share { used, ..Share::default() });
        }
    }

    /// One side's totals, and its recent deliveries.
    pub(crate) fn show(&mut self, side: Side, now: Micros) -> (Totals, Shares) {
        let mut nothing = Counts::default();
        let counts = self.sides[side as usize].as_deref_mut().unwrap_or(&mut nothing);
        counts.advance(now);
        let [mut recent, before] = counts.shares.clone();
        recent.all.add(before.all);
        before
            .keys
            .into_iter()
            .for_each(|(key, share)| recent.keys.entry(key).or_default().add(share));
        (Totals { since: self.since, ..counts.totals }, recent)
    }
}

impl Counts {
    fn advance(&mut self, now: Micros) {
        let period = now / PERIOD;
        if period != self.period {
            let [last, _] = std::mem::take(&mut self.shares);
            if period == self.period + 1 {
                self.shares[1] = last;
            }
            self.period = period;
        }
    }
}

impl Shares {
    fn add(&mut self, key: &Key, share: Share) {
        self.all.add(share);
        if let Some(known) = self.keys.get_mut(key) {
            return known.add(share);
        }
        self.keys.insert(key.clone(), share);
        if self.keys.len() > KEYS {
            let least = self.keys.values().map(|share| share.deliveries).min().unwrap_or(0);
            self.keys.retain(|_, share| {
                share.deliveries -= least;
                share.deliveries > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(deliveries: u64) -> Share {
        Share { deliveries, ..Share::default() }
    }

    #[test]
    fn a_busy_key_stands_out_among_more_keys_than_are_counted() {
        let (mut shares, busy) = (Shares::default(), Key::new(Some("busy")));
        for other in 0..10_000 {
            shares.add(&Key::new(Some(other.to_string())), of(3));
            shares.add(&busy, of(1));
            assert!(shares.keys.len() <= KEYS);
        }
        assert_eq!(shares.all.deliveries, 40_000);
        assert!((10_000 - 40_000 / KEYS as u64..=10_000).contains(&shares.keys[&busy].deliveries));
    }

    #[test]
    fn deliveries_are_recent_for_one_to_two_periods() {
        let mut activity = Activity::new(0);
        activity.sides[0].get_or_insert_default().shares[0].add(&Key::default(), of(5));
        let recent = [0, 2 * PERIOD - 1, 2 * PERIOD]
            .map(|now| activity.show(Side::Main, now).1.all.deliveries);
        assert_eq!(recent, [5, 5, 0]);
    }
}

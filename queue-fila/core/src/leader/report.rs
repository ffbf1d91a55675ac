//! The state of one side, for an operator.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;

use super::{Leader, consumers::Presence};
use crate::{Fields, Key, Ledger, Millis, Now, Obstacle, Side};

/// The counts of one side.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// Messages that are not leased.
    pub waiting: u64,
    /// Messages that are.
    pub in_flight: u64,
    /// Consumers that are connected and have not cancelled.
    pub consumers: u64,
    /// Fairness keys that have messages.
    pub keys: u64,
    /// The age of the oldest message.
    pub oldest_age: Option<Millis>,
    /// How many waiting messages each obstacle holds.
    pub obstacles: BTreeMap<Obstacle, u64>,
}

impl<B: Fields> Leader<B> {
    /// The counts of one side.
    pub fn report(&mut self, ledger: &Ledger, side: Side, now: Now) -> Report {
        self.observe(now);
        let messages = ledger.messages(side);
        let in_flight = leased_keys(ledger, side).count() as u64;
        let sessions = self.sessions.values().filter(|session| session.wants.side == side);
        let consumers = sessions.filter(|session| session.presence == Presence::Consuming).count();
        let demand = match consumers {
            0 => Some(Obstacle::NoConsumer),
            _ => self.dispatchers[side as usize].hungry.is_empty().then_some(Obstacle::NoCredit),
        };
        Report {
            waiting: messages.len() - in_flight,
            in_flight,
            consumers: consumers as u64,
            keys: ledger.keys(side).len() as u64,
            oldest_age: messages
                .first()
                .map(|(_, first)| self.time.saturating_sub(first.enqueued_at)),
            obstacles: self.waiting[side as usize].obstacles(demand),
        }
    }
}

impl Ledger {
    /// The `most` keys with the most messages, each with how many wait and how many are leased.
    pub fn largest_keys(&self, side: Side, most: usize) -> Vec<(Key, u64, u64)> {
        let mut largest: Vec<(Reverse<u64>, &Key)> = Vec::with_capacity(most + 1);
        for (key, count) in self.keys(side) {
            let entry = (Reverse(count), key);
            if largest.len() < most || largest.last().is_some_and(|last| entry < *last) {
                largest.insert(largest.partition_point(|other| *other < entry), entry);
                largest.truncate(most);
            }
        }
        self.count_keys(side, largest.into_iter().map(|(_, key)| key).collect())
    }

    /// Each of `keys`, with how many of its messages wait and how many are leased.
    pub fn count_keys(&self, side: Side, keys: Vec<&Key>) -> Vec<(Key, u64, u64)> {
        let mut leased: HashMap<&Key, u64> = HashMap::default();
        leased_keys(self, side).for_each(|key| *leased.entry(key).or_default() += 1);
        let row = |key: &Key| {
            let leased = leased.get(key).copied().unwrap_or(0);
            (key.clone(), self.backlog(side, key) - leased, leased)
        };
        keys.into_iter().map(row).collect()
    }
}

fn leased_keys(ledger: &Ledger, side: Side) -> impl Iterator<Item = &Key> {
    let leased =
        ledger.image().leases.keys().filter_map(move |seq| ledger.messages(side).get(*seq));
    leased.map(|message| &message.key)
}

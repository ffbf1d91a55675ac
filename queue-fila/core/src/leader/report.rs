//! The state of one side, for an operator.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::{HashMap, HashSet};

use super::{
    Leader,
    consumers::{Presence, Session},
};
use crate::{ConsumerId, Fields, Key, Ledger, Message, Micros, Millis, Now, Obstacle, Seq, Side};

/// For how long after a poll its consumer is expected back.
const POLLING: Micros = 5_000_000;

/// The counts of one side.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// Messages that are not leased.
    pub waiting: u64,
    /// Messages that are.
    pub in_flight: u64,
    /// Consumers that are connected and have not cancelled, and those that poll.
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
        let consumers = self.consumers(ledger, side);
        let demand = self.demand(side, consumers);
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

    /// What holds back a message, if it waits.
    pub fn obstacles_of(&mut self, ledger: &Ledger, seq: Seq, now: Now) -> Vec<Obstacle> {
        self.observe(now);
        let waits =
            |message: &&Message| message.side() == Side::Main && !self.holds.contains_key(&seq);
        let Some(message) = ledger.message(seq).filter(waits) else { return Vec::new() };
        let demand = self.demand(Side::Main, self.consumers(ledger, Side::Main));
        self.waiting[Side::Main as usize].obstacles_of((seq, message), demand, self.time)
    }

    /// What is wrong with a side's consumers.
    fn demand(&self, side: Side, consumers: usize) -> Option<Obstacle> {
        match consumers {
            0 => Some(Obstacle::NoConsumer),
            _ => self.dispatchers[side as usize].hungry.is_empty().then_some(Obstacle::NoCredit),
        }
    }

    /// Those that poll have no names. Each poll counts as one while it waits or its leases last,
    /// and there is at least one for a while after any poll.
    fn consumers(&self, ledger: &Ledger, side: Side) -> usize {
        let is_present =
            |one: &Session| one.wants.side == side && one.presence == Presence::Consuming;
        let present = self.sessions.iter().filter(|(_, one)| is_present(one)).map(|(id, _)| *id);
        let leases = ledger.image().leases.iter();
        let at_work = leases.filter(|(seq, it)| {
            it.kind.is_detached() && ledger.messages(side).get(**seq).is_some()
        });
        let all: HashSet<ConsumerId> = present.chain(at_work.map(|(_, it)| it.holder)).collect();
        let polls = self.last_polls[side as usize].is_some_and(|at| self.now.mono < at + POLLING);
        all.len().max(polls.into())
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

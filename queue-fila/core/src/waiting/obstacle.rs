//! What holds waiting messages back, for an operator to see.

use std::{collections::BTreeMap, sync::Arc};

use super::{Waiting, scheduler::is_capped};
use crate::{ByThrottle, Message, Millis, Seq, counters};

/// One reason why messages are not being delivered.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The queue is paused.
    Paused,
    /// Nobody consumes.
    NoConsumer,
    /// Every consumer holds all it can.
    NoCredit,
    /// Their key is paused.
    KeyPaused,
    /// A worker has asked for their key to be held.
    KeyHeld,
    /// Their key has as many in flight as it may.
    InFlightCap,
    /// A bucket of this throttle is full.
    Throttle(Arc<str>),
    /// They cost more than this throttle ever allows.
    TooCostly(Arc<str>),
    /// Their buckets are still being read from disk.
    Indexing,
    /// An earlier message of their group is not done.
    Ordering,
    /// Their delay or backoff is not over.
    Delay,
}

impl Waiting {
    /// Adds the messages that a full bucket has begun to hold since the last call.
    pub(crate) fn count_limited(&mut self, limited: &mut ByThrottle) {
        self.scheduler.count_limited(limited);
        let Some(throttle) = self.closed_shared().map(|bucket| bucket.throttle.clone()) else {
            return;
        };
        let new = self.scheduler.placed.from(self.uncounted);
        counters::add(limited, &throttle, new.map(|(seq, _)| self.uncounted = seq + 1).count());
    }

    /// How many messages each obstacle holds. `demand` is what is wrong with the consumers.
    pub(crate) fn obstacles(&self, demand: Option<Obstacle>) -> BTreeMap<Obstacle, u64> {
        let (policy, scheduler) = (&self.policy, &self.scheduler);
        let ready = scheduler.placed.len();
        let paused_keys = policy.paused_keys.iter().map(|key| scheduler.waiting(key));
        let capped = self.in_flight.keys().filter(|key| is_capped(policy, &self.in_flight, key));
        let mut all = BTreeMap::from([
            (Obstacle::Paused, if policy.paused { ready } else { 0 }),
            (Obstacle::KeyPaused, paused_keys.sum()),
            (Obstacle::KeyHeld, self.held.keys().map(|key| scheduler.waiting(key)).sum()),
            (Obstacle::InFlightCap, capped.map(|key| scheduler.waiting(key)).sum()),
            (Obstacle::Indexing, self.unindexed.len()),
            (Obstacle::Ordering, self.groups.behind().len() as u64),
            (Obstacle::Delay, self.delayed.len() as u64),
        ]);
        all.extend(demand.map(|obstacle| (obstacle, ready)));
        let too_costly = self.too_costly.iter();
        all.extend(too_costly.map(|(name, some)| (Obstacle::TooCostly(name.clone()), some.len())));
        let mut unparked = ready;
        for (bucket, parked) in scheduler.parked() {
            *all.entry(Obstacle::Throttle(bucket.throttle.clone())).or_default() += parked;
            unparked -= parked;
        }
        if let Some(bucket) = self.closed_shared() {
            all.insert(Obstacle::Throttle(bucket.throttle.clone()), unparked);
        }
        all.retain(|_, messages| *messages > 0);
        all
    }

    /// What holds one waiting message.
    pub(crate) fn obstacles_of(
        &self,
        (seq, message): (Seq, &Message),
        demand: Option<Obstacle>,
        time: Millis,
    ) -> Vec<Obstacle> {
        let (policy, key, class) = (&self.policy, &message.key, self.class_of(seq));
        let own = [
            (Obstacle::Paused, policy.paused),
            (Obstacle::KeyPaused, policy.paused_keys.contains(key)),
            (Obstacle::KeyHeld, self.held.contains(key)),
            (Obstacle::InFlightCap, is_capped(policy, &self.in_flight, key)),
            (Obstacle::Indexing, self.unindexed.get(seq).is_some()),
            (Obstacle::Ordering, message.group().is_some_and(|it| self.groups.is_behind(it, seq))),
            (Obstacle::Delay, message.due().is_some_and(|due| time < due)),
        ];
        let buckets = self.shared.buckets().iter().chain(class.buckets());
        let closed = buckets.filter(|bucket| self.scheduler.gates.is_closed(bucket));
        let exceeded = self.too_costly.iter().filter(|(_, some)| some.get(seq).is_some());
        (own.into_iter().filter_map(|(obstacle, holds)| holds.then_some(obstacle)))
            .chain(closed.map(|bucket| Obstacle::Throttle(bucket.throttle.clone())))
            .chain(exceeded.map(|(name, _)| Obstacle::TooCostly(name.clone())))
            .chain(demand)
            .collect()
    }
}

//! The waiting messages of one side of a queue.
//!
//! A waiting message is in exactly one place, and moves on through them in this order: behind
//! another of its ordering group, delayed, waiting for its throttle buckets to be read from disk,
//! in the scheduler. While the clock is in doubt, one that looks expired is withheld from there, and so
//! is one that costs more than a consumer's throttle ever allows.

mod fair_queue;
mod gates;
mod held;
mod lanes;
mod lookups;
mod obstacle;
mod ordering;
mod ranked;
mod rate;
mod scheduler;
mod seq_set;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use obstacle::Obstacle;

use self::{
    held::HeldKeys,
    lookups::Lookups,
    ordering::Groups,
    ranked::Rank,
    scheduler::{InFlight, Scheduler, is_capped},
};
use crate::{
    Bucket, Class, Fields, Key, LeaseKind, Message, Micros, Millis, Policy, Room, Rule, Seq,
    ShareBy, Table, table::trim,
};

#[derive(Debug, Default)]
pub(crate) struct Waiting {
    policy: Policy,
    /// The buckets of the throttles that have no key.
    shared: Class,
    groups: Groups,
    /// The first message of a group whose batch has just come back.
    let_out: Option<Seq>,
    delayed: BTreeSet<(Millis, Seq)>,
    unindexed: Table<()>,
    scheduler: Scheduler,
    withheld: Table<()>,
    /// By the throttle that they do not fit.
    too_costly: BTreeMap<Arc<str>, Table<()>>,
    /// It covers the waiting messages wherever they are.
    lookups: Lookups,
    held: HeldKeys,
    in_flight: InFlight,
    /// The messages before this one have been counted as limited by a bucket of `shared`.
    uncounted: Seq,
}

/// A message on its way into [`Waiting`].
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) seq: Seq,
    pub(crate) message: &'a Message,
    /// Its headers and attributes, if they are at hand.
    pub(crate) fields: Option<&'a dyn Fields>,
    /// Looks up its key's weight.
    pub(crate) weight: &'a dyn Fn() -> u16,
}

impl Waiting {
    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn shared(&self) -> &Class {
        &self.shared
    }

    /// Changes the policy. `leases` are the live leases of this side.
    pub(crate) fn set_policy<'a>(
        &mut self,
        policy: Policy,
        leases: impl Iterator<Item = (Seq, &'a Key)>,
        now: Micros,
    ) {
        let old = std::mem::replace(&mut self.policy, policy);
        let unkeyed = self.policy.throttles.iter().filter(|rule| rule.by.is_empty());
        self.shared = unkeyed.map(Rule::shared_bucket).collect();
        let keying = |policy: &Policy| -> Vec<Rule> {
            let keyed = policy.throttles.iter().filter(|rule| !rule.by.is_empty());
            keyed
                .map(|rule| Rule { limits: Vec::new(), operator_count: None, ..rule.clone() })
                .collect()
        };
        if old.throttles != self.policy.throttles {
            let set_aside = std::mem::take(&mut self.too_costly);
            set_aside.values().for_each(|some| some.add_keys_to(&mut self.unindexed));
        }
        if keying(&old) != keying(&self.policy) || old.share_by != self.policy.share_by {
            let new = Scheduler::new(self.policy.share_by != ShareBy::Messages);
            std::mem::replace(&mut self.scheduler, new).placed.add_keys_to(&mut self.unindexed);
        } else if old.throttles != self.policy.throttles {
            self.scheduler.gates.reconsider(now);
        }
        let mut were_held: BTreeSet<Key> =
            std::mem::take(&mut self.in_flight).into_keys().collect();
        were_held.extend(old.paused_keys);
        were_held.iter().for_each(|key| self.scheduler.wake(key));
        leases.for_each(|(seq, key)| self.lease_began(seq, key));
    }

    /// Adds a message that is new, or back from a lease.
    pub(crate) fn admit(&mut self, arrival: Arrival, time: Millis) {
        let Arrival { seq, message, .. } = arrival;
        self.lookups.insert(seq, message);
        if self.enter_group(seq, message) {
            self.advance(arrival, time);
        }
    }

    /// Says whether no other message of its group is before it.
    fn enter_group(&mut self, seq: Seq, message: &Message) -> bool {
        let Some(group) = message.group() else { return true };
        let first = self.groups.enter(group, seq);
        self.let_out = first.filter(|first| *first != seq);
        first == Some(seq)
    }

    /// The message that another's return has let out, for the caller to [`advance`](Self::advance).
    pub(crate) fn take_let_out(&mut self) -> Option<Seq> {
        self.let_out.take()
    }

    /// Moves on a message that its group, its delay or the index has let go.
    pub(crate) fn advance(&mut self, arrival: Arrival, time: Millis) {
        let Arrival { seq, message, fields, weight } = arrival;
        if let Some(due) = message.due().filter(|due| time < *due) {
            self.delayed.insert((due, seq));
        } else if fields.is_none() && self.reads_bodies() {
            self.unindexed.insert(seq, ());
        } else {
            let class = Class::of(&self.policy.throttles, &message.key, fields.unwrap_or(&()));
            self.scheduler.insert(Rank::of(seq, message), &message.key, class, weight);
        }
    }

    /// Has a leased message hold its group, ahead of a new leader's scan.
    pub(crate) fn reserve_group(&mut self, seq: Seq, message: &Message, kind: LeaseKind) {
        match message.group() {
            // Earlier ones of its batch may be back already.
            Some(group) if kind.is_receive() => self.groups.add_to_batch(group, seq),
            Some(group) => _ = self.groups.enter(group, seq),
            None => {}
        }
    }

    /// Takes a message out for good, whether it waits or not. Gives the next of its ordering group,
    /// which the caller must [`advance`](Self::advance).
    #[must_use]
    pub(crate) fn discharge(&mut self, seq: Seq, message: &Message) -> Option<Seq> {
        self.withdraw(seq, message);
        self.leave_group(seq, message.group())
    }

    /// Takes a message out until it is [admitted](Self::admit) again. It keeps its place in its group.
    pub(crate) fn withdraw(&mut self, seq: Seq, message: &Message) {
        self.lookups.remove(seq, message);
        message.due().map(|due| self.delayed.remove(&(due, seq)));
        self.unindexed.remove(seq);
        self.withheld.remove(seq);
        self.too_costly.values_mut().for_each(|some| _ = some.remove(seq));
        self.scheduler.remove(Rank::of(seq, message), &message.key);
    }

    /// As [`discharge`](Self::discharge), for a message that does not wait.
    #[must_use]
    pub(crate) fn leave_group(&mut self, seq: Seq, group: Option<u64>) -> Option<Seq> {
        self.groups.leave(group?, seq)
    }

    /// The messages that are likely to go next.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = Seq> {
        self.scheduler.upcoming()
    }

    /// The message whose turn it is.
    pub(crate) fn peek(&mut self) -> Option<Seq> {
        if self.policy.paused || self.closed_shared().is_some() {
            return None;
        }
        self.scheduler.peek(&self.policy, &self.in_flight, &self.held)
    }

    /// Takes out the message that [`peek`](Self::peek) gave, for `units` of its key's share, and
    /// gives its keyed buckets.
    pub(crate) fn take(&mut self, seq: Seq, message: &Message, units: u64, now: Micros) -> Class {
        self.lookups.remove(seq, message);
        self.shared.buckets().iter().for_each(|bucket| self.scheduler.gates.pass(bucket));
        self.scheduler.take((Rank::of(seq, message), &message.key), units, self.policy.quantum, now)
    }

    /// The oldest message of a group that waits for others of it.
    pub(crate) fn next_behind(&self, group: u64) -> Option<Seq> {
        self.groups.next_behind(group)
    }

    /// Whether another message of `key` is known to be of `class`, and may be picked.
    pub(crate) fn can_deliver_more(&self, key: &Key, class: &Class) -> bool {
        let mut buckets = self.shared.buckets().iter().chain(class.buckets());
        !self.reads_bodies()
            && !is_capped(&self.policy, &self.in_flight, key)
            && !buckets.any(|bucket| self.scheduler.gates.is_closed(bucket))
    }

    /// Takes out the message that [`next_behind`](Self::next_behind) gave, ahead of its key's turn,
    /// for the caller to [`adjust`](Self::adjust) for.
    pub(crate) fn take_follower(&mut self, seq: Seq, message: &Message, class: &Class) {
        self.lookups.remove(seq, message);
        message.group().into_iter().for_each(|group| self.groups.add_to_batch(group, seq));
        let buckets = self.shared.buckets().iter().chain(class.buckets());
        buckets.for_each(|bucket| self.scheduler.gates.pass(bucket));
    }

    /// Charges a key outside its turn, or takes a charge back.
    pub(crate) fn adjust(&mut self, key: &Key, weight: u16, units: i128) {
        self.scheduler.adjust(key, weight, units);
    }

    /// The keyed buckets of the message that [`peek`](Self::peek) gave.
    pub(crate) fn class_of(&self, seq: Seq) -> Class {
        self.scheduler.class_of(seq).cloned().unwrap_or_default()
    }

    /// Keeps back the message that [`peek`](Self::peek) gave, for the clock or until `throttle`
    /// changes. It still holds up its ordering group.
    pub(crate) fn withhold(&mut self, seq: Seq, message: &Message, throttle: Option<Arc<str>>) {
        self.scheduler.remove(Rank::of(seq, message), &message.key);
        match throttle {
            Some(throttle) => self.too_costly.entry(throttle).or_default().insert(seq, ()),
            None => self.withheld.insert(seq, ()),
        }
    }

    /// The waiting messages that a new one with this key takes the place of.
    pub(crate) fn replaced_by(&self, key: [u8; 16]) -> Vec<Seq> {
        self.lookups.replaced_by(key)
    }

    /// Holds a key, and says whether that is for longer than it was held.
    pub(crate) fn hold_key(&mut self, key: &Key, until: Millis) -> bool {
        self.held.hold(key, until)
    }

    /// Ends one hold whose time is up, if there is one.
    pub(crate) fn end_key_hold(&mut self, time: Millis) -> bool {
        self.held.pop_ended(time).map(|key| self.scheduler.wake(&key)).is_some()
    }

    /// Takes out the withheld messages, for the caller to [`advance`](Self::advance).
    pub(crate) fn take_withheld(&mut self) -> Vec<Seq> {
        std::mem::take(&mut self.withheld).iter().map(|(seq, ())| seq).collect()
    }

    /// Undoes [`take`](Self::take) for a message that got no token. Of several, the latest goes first.
    pub(crate) fn put_back(&mut self, arrival: Arrival, class: Class, units: u64) {
        let Arrival { seq, message, weight, .. } = arrival;
        self.lookups.insert(seq, message);
        if self.enter_group(seq, message) {
            self.scheduler.insert(Rank::of(seq, message), &message.key, class, weight);
            self.scheduler.refund(seq, &message.key, units);
        } else {
            self.scheduler.adjust(&message.key, weight(), -i128::from(units));
        }
    }

    pub(crate) fn set_weight(&mut self, key: &Key, weight: u16) {
        self.scheduler.set_weight(key, weight);
    }

    /// Keeps the ledger's copy of a key's name, in place of the one that came with its message.
    pub(crate) fn share_key(&mut self, key: &Key) {
        self.scheduler.share_key(key);
    }

    pub(crate) fn lease_began(&mut self, seq: Seq, key: &Key) {
        if self.policy.max_in_flight_per_key.is_some() {
            self.in_flight.entry(key.clone()).or_default().insert(seq);
        }
    }

    pub(crate) fn lease_ended(&mut self, seq: Seq, key: &Key) {
        let Some(leases) = self.in_flight.get_mut(key) else { return };
        leases.remove(&seq);
        if leases.is_empty() {
            self.in_flight.remove(key);
            trim(&mut self.in_flight);
        }
        self.scheduler.wake(key);
    }

    /// Notes that a consumer is done with a message, which tells how fast deliveries are.
    pub(crate) fn finished(&mut self, now: Micros) {
        self.scheduler.turns.finished(now);
    }

    /// Takes out a message whose delay is over, for the caller to [`advance`](Self::advance).
    pub(crate) fn pop_due(&mut self, time: Millis) -> Option<Seq> {
        self.delayed.first().filter(|(due, _)| *due <= time)?;
        self.delayed.pop_first().map(|(_, seq)| seq)
    }

    /// Names a message whose TTL is over, for the caller to [`discharge`](Self::discharge).
    pub(crate) fn pop_expired(&mut self, time: Millis) -> Option<Seq> {
        self.lookups.expiries.first().filter(|(expires, _)| *expires <= time)?;
        self.lookups.expiries.pop_first().map(|(_, seq)| seq)
    }

    /// Whether a message's buckets depend on what is kept on disk.
    pub(crate) fn reads_bodies(&self) -> bool {
        self.policy.throttles.iter().any(Rule::reads_body)
    }

    /// The messages whose buckets are not known, oldest first.
    pub(crate) fn unindexed(&self) -> impl Iterator<Item = Seq> {
        self.unindexed.iter().map(|(seq, ())| seq)
    }

    /// Takes a message out of the unindexed ones, for the caller to [`advance`](Self::advance).
    pub(crate) fn claim_unindexed(&mut self, seq: Seq) -> bool {
        self.unindexed.remove(seq).is_some()
    }

    /// Takes in what the grantor said of a bucket.
    pub(crate) fn hear(&mut self, bucket: &Bucket, room: Room, now: Micros) {
        self.scheduler.gates.update(bucket, room, now);
    }

    /// Notes that `count` of a bucket's tokens are being given back.
    pub(crate) fn reopen(&mut self, bucket: &Bucket, count: u32, now: Micros) {
        self.scheduler.gates.reopen(bucket, count, now);
    }

    /// Opens one bucket whose time has come, if there is one.
    pub(crate) fn open_gate(&mut self, now: Micros) -> bool {
        self.scheduler.open_gate(now, &self.shared)
    }

    /// When a bucket next opens.
    pub(crate) fn next_timer(&self) -> Option<Micros> {
        self.scheduler.gates.next_timer()
    }

    /// When a delay or a hold next ends or, if `ttls` count, a TTL.
    pub(crate) fn next_time(&self, ttls: bool) -> Option<Millis> {
        let next = [self.delayed.first(), self.lookups.expiries.first().filter(|_| ttls)];
        next.into_iter().flatten().map(|(at, _)| *at).chain(self.held.next_end()).min()
    }

    fn closed_shared(&self) -> Option<&Bucket> {
        self.shared.buckets().iter().find(|bucket| self.scheduler.gates.is_closed(bucket))
    }

    #[cfg(test)]
    pub(crate) fn is_behind(&self, seq: Seq) -> bool {
        self.groups.behind().any(|other| other == seq)
    }

    /// Every waiting message, once for each place that it is in.
    #[cfg(test)]
    pub(crate) fn members(&self) -> impl Iterator<Item = Seq> {
        let delayed = self.delayed.iter().map(|(_, seq)| *seq);
        let ready = self.scheduler.placed.iter().map(|(seq, _)| seq);
        self.groups.behind().chain(delayed).chain(self.unindexed()).chain(ready).chain(
            self.too_costly.values().chain([&self.withheld]).flat_map(Table::iter).map(|it| it.0),
        )
    }
}

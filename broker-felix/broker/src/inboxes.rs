//! Reply addresses: the names under `_INBOX.TOKEN`, which are no streams.
//!
//! An inbox is on the broker that its name hashes to, and lasts while it has a subscription. With auth
//! on, a reply gets in with the proof that its request carried, so no broker keeps a list of requests.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use felix_core::{Hub, Item, Subscriber};
use felix_fila_auth::{Proof, ReplyKey};
use felix_fila_wire::felix::delivery::Events;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::{Policy, Position};
use felix_fila_wire::headers::REPLY_PROOF;
use felix_fila_wire::records::Records;
use parking_lot::Mutex;

use crate::caller::Caller;
use crate::clock::{Clock, first_epoch};
use crate::cluster::{Cluster, Side};

/// The inboxes that this broker has.
pub(crate) struct Inboxes {
    hub: Arc<Hub>,
    cluster: Cluster,
    clock: Clock,
    /// It is locked before the hub is asked what it owns.
    by_name: Mutex<HashMap<Box<str>, Inbox>>,
}

struct Inbox {
    /// The id of the key that subscribed first, or `None` with auth off.
    owner: Option<Arc<str>>,
    subscribers: Vec<Arc<Subscriber>>,
    /// The newest first, each with when it was made.
    keys: VecDeque<(Duration, ReplyKey)>,
    /// That of its next reply.
    next: Position,
}

impl Inboxes {
    pub(crate) fn new(hub: Arc<Hub>, cluster: Cluster, clock: Clock) -> Self {
        Self { hub, cluster, clock, by_name: Mutex::default() }
    }

    pub(crate) fn count(&self) -> usize {
        self.by_name.lock().len()
    }

    /// Gives `subscriber` the replies that it matches, unless another key owns the inbox `name`.
    pub(crate) fn add(
        &self,
        name: &str,
        owner: Option<Arc<str>>,
        subscriber: Arc<Subscriber>,
        side: Side,
    ) -> Result<Position, RequestError> {
        let mut by_name = self.by_name.lock();
        self.check_owned(name, side)?;
        let inbox = by_name.entry(name.into()).or_insert_with(|| {
            let (subscribers, keys) = Default::default();
            Inbox { owner: owner.clone(), subscribers, keys, next: Position::new(first_epoch(), 1) }
        });
        if inbox.owner != owner {
            return Err(denied(format!("{name:?} is another key's inbox")));
        }
        inbox.subscribers.push(subscriber);
        Ok(inbox.next)
    }

    pub(crate) fn remove(&self, name: &str, subscriber: &Subscriber) {
        let mut by_name = self.by_name.lock();
        let Some(inbox) = by_name.get_mut(name) else { return };
        inbox.subscribers.retain(|other| other.id() != subscriber.id());
        if inbox.subscribers.is_empty() {
            by_name.remove(name);
            let wanted = 4 * by_name.len().max(16);
            by_name.shrink_to(wanted);
        }
    }

    /// The key with which `owner` proves the addresses of its inbox `name`.
    pub(crate) fn key(
        &self,
        name: &str,
        owner: &str,
        side: Side,
    ) -> Result<ReplyKey, RequestError> {
        let (mut by_name, now) = (self.by_name.lock(), self.clock.now());
        self.check_owned(name, side)?;
        let inbox = by_name.get_mut(name).filter(|inbox| inbox.owner.as_deref() == Some(owner));
        let keys = &mut inbox.ok_or_else(|| not_own(name))?.keys;
        keys.retain(|(made, _)| now < *made + ReplyKey::LIFE);
        if keys.front().is_none_or(|(made, _)| now >= *made + ReplyKey::RENEWAL) {
            keys.push_front((now, ReplyKey::random()));
        }
        Ok(keys[0].1.clone())
    }

    /// Refuses a request that names an `address` in the inbox `name`, unless its sender owns that. Of
    /// another broker's inbox it can only ask for a proof, without which no reply would get in.
    pub(crate) fn check_named(
        &self,
        caller: &Caller,
        (name, address): (&str, &str),
        proof: Option<&str>,
    ) -> Result<(), RequestError> {
        let Some(key) = caller.session.key() else { return Ok(()) };
        let (by_name, proof) = (self.by_name.lock(), proof.and_then(Proof::parse));
        let is_allowed = match by_name.get(name) {
            Some(inbox) if inbox.owner.as_deref() == Some(key) => true,
            Some(inbox) => caller.is_broker() && inbox.admits(address, proof, self.clock.now()),
            None => proof.is_some() && !self.hub.owns(name),
        };
        is_allowed.then_some(()).ok_or_else(|| caller.deny("request", not_own(name)))
    }

    /// Offers `records` to those who subscribe to `address`, in the inbox `name`. It never waits, so
    /// one whose queue is full gets a gap.
    pub(crate) fn deliver(
        &self,
        caller: &Caller,
        (name, address): (&str, &str),
        records: Records,
    ) -> Result<Option<Position>, RequestError> {
        caller.check_live("reply")?;
        let (mut by_name, now) = (self.by_name.lock(), self.clock.now());
        let Some(inbox) = by_name.get_mut(name) else {
            return self.check_owned(name, caller.side()).map(|()| None);
        };
        // A proof that is there must hold even for the owner, who may be answering another's request.
        let is_owner = inbox.owner.as_deref() == caller.session.key();
        let is_allowed = |[proof]: [Option<&str>; 1]| {
            proof.map_or(is_owner, |proof| inbox.admits(address, Proof::parse(proof), now))
        };
        if inbox.owner.is_some() && !records.find_headers([REPLY_PROOF]).all(is_allowed) {
            let why = format!("a reply to {address:?} needs the {REPLY_PROOF} of a recent request");
            return Err(caller.deny("reply", denied(why)));
        }
        let (first, count) = (inbox.next, records.count() as u64);
        inbox.next.seq += count;
        self.hub.count_published(count);
        let events =
            Events { stream: address.into(), first, policy: Policy::DropNew, records, place: None };
        for subscriber in inbox.subscribers.iter().filter(|it| it.pattern().matches(address)) {
            subscriber.push(Item::Events(events.clone()), now);
        }
        Ok(Some(first))
    }

    /// Ends those that the hub no longer owns, or all. Their clients subscribe again.
    pub(crate) fn give_up(&self, all: bool) {
        let mut by_name = self.by_name.lock();
        for (_, inbox) in by_name.extract_if(|name, _| all || !self.hub.owns(name)) {
            inbox.subscribers.iter().for_each(|subscriber| subscriber.end_as_moved());
        }
    }

    fn check_owned(&self, name: &str, side: Side) -> Result<(), RequestError> {
        self.hub
            .owns(name)
            .then_some(())
            .ok_or_else(|| self.cluster.redirect(name.as_bytes(), side))
    }
}

impl Inbox {
    fn admits(&self, address: &str, proof: Option<Proof>, now: Duration) -> bool {
        let mut live = self.keys.iter().filter(|(made, _)| now < *made + ReplyKey::LIFE);
        proof.is_some_and(|proof| live.any(|(_, key)| key.verifies(address, proof)))
    }
}

fn not_own(name: &str) -> RequestError {
    denied(format!("{name:?} is not an inbox that this key subscribes to"))
}

fn denied(why: String) -> RequestError {
    RequestError::refused(Code::Denied, why)
}

//! Consumers: their credit, their comings and goings, and the grace in between.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{
    Leader,
    hold::{Hold, Meter, Pick, Stage},
};
use crate::{
    Class, ConsumerId, Fields, Lease, LeaseKind, Ledger, Micros, Millis, Now, Reason, Seq, Side,
    Token, table::trim,
};

/// How long a consumer may be away before its leases fail.
const GRACE: Micros = 5_000_000;
/// How long a new leader waits before it first commits what is left of the leases that it inherited.
const FIRST_SHORTENING: Micros = 1_000_000;

/// What a consumer asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Consumer {
    /// Which side it consumes.
    pub side: Side,
    /// How many deliveries it can hold.
    pub prefetch: u32,
    /// How many more it wants in all.
    pub limit: Option<u64>,
    /// The length of its leases, if not the policy's.
    pub lease: Option<Millis>,
    /// How it holds them.
    pub kind: LeaseKind,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) wants: Consumer,
    pub(super) presence: Presence,
    /// What it holds or is about to, live or lapsed.
    pub(super) slots: BTreeMap<Token, Seq>,
    /// It is among its side's hungry consumers.
    pub(super) queued: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Consuming,
    /// It wants no more, but may still settle what it has.
    Cancelled,
    /// Its connection is gone. If the broker is to blame, that costs its messages no attempt.
    Away {
        until: Micros,
        blameless: bool,
    },
}

impl Session {
    pub(super) fn has_credit(&self) -> bool {
        self.presence == Presence::Consuming
            && self.slots.len() < self.wants.prefetch as usize
            && self.wants.limit != Some(0)
    }
}

impl<B: Fields> Leader<B> {
    /// Starts a consumer, or resumes one that says it holds `held`. Its other leases return.
    /// Gives the tokens of `held` that are not live leases.
    pub fn consume(
        &mut self,
        ledger: &Ledger,
        id: ConsumerId,
        wants: Consumer,
        held: &[Token],
        now: Now,
    ) -> Vec<Token> {
        self.observe(now);
        self.set_presence(id, Presence::Cancelled);
        self.keep_only(ledger, id, held);
        let mut slots = self.remove_session(id).map(|old| old.slots).unwrap_or_default();
        let mut lost = Vec::new();
        for &token in held {
            let seq = *slots.entry(token).or_default();
            if self.delivered(seq, token).is_none() {
                self.lapsed.insert(token, id);
                lost.push(token);
            }
        }
        self.sessions
            .insert(id, Session { wants, presence: Presence::Consuming, slots, queued: false });
        self.repeat_receive(ledger, id, wants);
        self.review(id);
        lost
    }

    /// Ends a consumer's deliveries. Its leases other than `keep` return.
    pub fn cancel(&mut self, ledger: &Ledger, id: ConsumerId, keep: &[Token], now: Now) {
        self.observe(now);
        self.set_presence(id, Presence::Cancelled);
        self.keep_only(ledger, id, keep);
        if let Some(session) =
            self.sessions.get(&id).filter(|session| session.wants.kind.is_detached())
        {
            self.last_polls[session.wants.side as usize] = Some(now.mono);
            self.remove_session(id);
        }
        self.review(id);
    }

    /// Starts the grace of a consumer whose connection is gone.
    pub fn disconnect(&mut self, ledger: &Ledger, id: ConsumerId, now: Now) {
        self.observe(now);
        self.set_presence(id, Presence::Away { until: now.mono + GRACE, blameless: false });
        for (token, seq) in self.slots_of(id) {
            let hold = self.holds.get(&seq).filter(|hold| hold.lease.token == token);
            if hold.is_some_and(|hold| hold.stage.is_undelivered()) {
                self.give_back(ledger, [seq]);
            }
        }
        self.review(id);
    }

    /// Whether it still has anything to do with this consumer.
    pub fn knows(&self, id: ConsumerId) -> bool {
        self.sessions.contains_key(&id)
    }

    /// Whether a detached consumer has messages set aside for it that are not yet released.
    pub fn is_serving(&self, id: ConsumerId) -> bool {
        let session = self.sessions.get(&id).filter(|session| session.wants.kind.is_detached());
        let mut slots = session.into_iter().flat_map(|session| &session.slots);
        slots.any(|(token, seq)| self.stage(*seq, *token).is_some_and(Stage::is_undelivered))
    }

    /// Takes over the ledger's leases at their committed length, with their consumers away.
    pub(super) fn inherit_leases(&mut self, ledger: &Ledger) {
        let leases: BTreeMap<_, _> = ledger.image().leases.iter().collect();
        for (&seq, &lease) in leases {
            let Some(message) = ledger.message(seq) else { continue };
            let side = message.side();
            let waiting = &self.waiting[side as usize];
            let rules = if waiting.reads_bodies() { &[][..] } else { &waiting.policy().throttles };
            let class = Class::of(rules, &message.key, &());
            let meter = self.meters.open(waiting.policy(), message, || ledger.weight(&message.key));
            let meter = meter.map(|meter| Box::new(Meter { units: 0, ..*meter }));
            self.begin_hold(seq, Hold::new(Pick::of(message, class, meter), lease, Stage::Judging));
            self.start_meter(seq, None);
            self.set_stage(
                seq,
                Stage::Delivered { ends: self.now.mono + lease.length * 1000, abandoned: false },
            );
            // It may never have been released, and a repeat would not draw tokens for it.
            if self.waiting[side as usize].policy().throttles.is_empty() {
                self.note_receive(seq, lease);
            }
            let shortening = (seq, lease.token, FIRST_SHORTENING);
            self.inherited.insert((self.now.mono + FIRST_SHORTENING, shortening));
            let wants = Consumer { side, prefetch: 0, limit: None, lease: None, kind: lease.kind };
            let session = Session {
                wants,
                presence: Presence::Cancelled,
                slots: BTreeMap::new(),
                queued: false,
            };
            self.sessions.entry(lease.holder).or_insert(session).slots.insert(lease.token, seq);
            self.set_presence(
                lease.holder,
                Presence::Away { until: self.now.mono + GRACE, blameless: true },
            );
        }
    }

    /// Commits what is left of one inherited lease, if that is due, and doubles the wait for the next
    /// time. Otherwise a node that keeps restarting would begin each lease afresh for ever.
    pub(super) fn shorten_inherited(&mut self) -> bool {
        let now = self.now.mono;
        let Some(&due) = self.inherited.first().filter(|(at, _)| *at <= now) else { return false };
        let (_, (seq, token, waited)) = due;
        self.inherited.remove(&due);
        if let Some(&Hold { lease, stage: Stage::Delivered { ends, .. }, .. }) =
            self.delivered(seq, token)
            && ends > now
        {
            let length = (ends - now).div_ceil(1000);
            self.commands.push(crate::Command::Lease(seq, Lease { length, ..lease }));
            self.inherited.insert((now + 2 * waited, (seq, token, 2 * waited)));
        }
        true
    }

    /// Takes one slot from a consumer whose grace is over, or forgets it, if there is one.
    pub(super) fn end_grace(&mut self, ledger: &Ledger) -> bool {
        let Some(&(_, id)) = self.grace_ends.first().filter(|(at, _)| *at <= self.now.mono) else {
            return false;
        };
        let slot = self.sessions.get_mut(&id).and_then(|session| session.slots.pop_first());
        let Some((token, seq)) = slot else { return self.remove_session(id).is_some() };
        if self.delivered(seq, token).is_some_and(|hold| !hold.lease.kind.is_detached()) {
            self.lapse(ledger, seq);
        }
        self.lapsed.remove(&token);
        true
    }

    /// Ends one lease whose time is up, if there is one.
    pub(super) fn end_lease(&mut self, ledger: &Ledger) -> bool {
        let due = self.lease_ends.first().filter(|(at, _)| *at <= self.now.mono).copied();
        due.map(|(_, seq)| self.lapse(ledger, seq)).is_some()
    }

    /// Ends a delivered lease that its consumer did not settle.
    fn lapse(&mut self, ledger: &Ledger, seq: Seq) {
        let Some(Hold { lease, stage, .. }) = self.holds.get(&seq) else { return };
        let (lease, abandoned) =
            (*lease, matches!(stage, Stage::Delivered { abandoned: true, .. }));
        let presence = self.sessions.get(&lease.holder).map(|session| session.presence);
        if self.holds[&seq].is_cancelled {
            self.end_cancelled(ledger, seq);
        } else if matches!(presence, Some(Presence::Away { blameless: true, .. }))
            && !lease.kind.is_detached()
        {
            self.end_hold(seq);
            self.set_moving(seq, crate::Command::Return(seq));
        } else {
            self.fail(ledger, seq, Reason::LeaseExpired, None, None);
        }
        self.outlast(lease, abandoned);
    }

    /// Keeps the slot of a lease that has ended for as long as its consumer may be at work on it.
    pub(super) fn outlast(&mut self, lease: Lease, abandoned: bool) {
        if abandoned || lease.kind.is_detached() {
            self.free_slot(lease.holder, lease.token, false);
        } else if self.knows(lease.holder) {
            self.lapsed.insert(lease.token, lease.holder);
        }
    }

    /// Frees a slot. An `undelivered` one does not count against the consumer's limit.
    pub(super) fn free_slot(&mut self, id: ConsumerId, token: Token, undelivered: bool) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.slots.remove(&token).is_some() && undelivered {
            session.wants.limit = session.wants.limit.map(|limit| limit.saturating_add(1));
        }
        self.review(id);
    }

    /// The hold of a message that its consumer has under `token`.
    pub(super) fn delivered(&self, seq: Seq, token: Token) -> Option<&Hold> {
        let is_live = |hold: &&Hold| {
            hold.lease.token == token && matches!(hold.stage, Stage::Delivered { .. })
        };
        self.holds.get(&seq).filter(is_live)
    }

    /// Queues a consumer that has credit, and forgets one that has gone and holds nothing.
    fn review(&mut self, id: ConsumerId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.has_credit() && !session.queued {
            session.queued = true;
            self.dispatchers[session.wants.side as usize].hungry.push_back(id);
        } else if session.presence != Presence::Consuming && session.slots.is_empty() {
            self.remove_session(id);
        }
    }

    fn keep_only(&mut self, ledger: &Ledger, id: ConsumerId, keep: &[Token]) {
        let keep: HashSet<Token> = keep.iter().copied().collect();
        for (token, seq) in self.slots_of(id) {
            let stage = self
                .holds
                .get(&seq)
                .filter(|hold| hold.lease.token == token)
                .map(|hold| hold.stage);
            match stage {
                // The consumer let go of it on purpose, and so does not list it.
                Some(Stage::Delivered { abandoned: true, .. }) => {}
                Some(Stage::Delivered { .. } | Stage::Judging) | None if keep.contains(&token) => {}
                Some(Stage::Judging) | None => {
                    self.lapsed.remove(&token);
                    self.free_slot(id, token, false);
                }
                Some(_) => self.give_back(ledger, [seq]),
            }
        }
    }

    fn slots_of(&self, id: ConsumerId) -> BTreeMap<Token, Seq> {
        self.sessions.get(&id).map(|session| session.slots.clone()).unwrap_or_default()
    }

    fn set_presence(&mut self, id: ConsumerId, presence: Presence) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if let Presence::Away { until, .. } = std::mem::replace(&mut session.presence, presence) {
            self.grace_ends.remove(&(until, id));
        }
        if let Presence::Away { until, .. } = presence {
            self.grace_ends.insert((until, id));
        }
        if std::mem::take(&mut session.queued) {
            self.dispatchers[session.wants.side as usize].hungry.retain(|queued| *queued != id);
        }
    }

    fn remove_session(&mut self, id: ConsumerId) -> Option<Session> {
        self.set_presence(id, Presence::Cancelled);
        trim(&mut self.lapsed);
        trim(&mut self.sessions);
        self.sessions.remove(&id)
    }
}

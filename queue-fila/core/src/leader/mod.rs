//! The decisions of one queue, on the node that leads it.
//!
//! The driver feeds it requests, calls [`Leader::step`], proposes what [`Leader::seal`] gives, and
//! reports each applied batch with [`Leader::committed`]. The answer to a request may be sent once
//! every batch sealed or open at that time has been applied.
//!
//! Every message is in exactly one of three states: in [`Waiting`], held for a consumer, or
//! moving, which is to say that a command about it has not been applied yet.

mod back_off;
mod bulk;
mod consumers;
mod dispatch;
mod doubt;
mod drawing;
mod enqueue;
mod evict;
mod feed;
mod hold;
mod indexing;
mod meter;
mod receive;
mod report;
mod settle;
mod steer;
mod token_lease;

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

pub use self::{
    bulk::Bulk,
    consumers::Consumer,
    dispatch::Delivery,
    enqueue::{Candidate, Misordered, Sequence},
    report::Report,
    settle::{Action, FailedAttempt, Verdict},
    steer::{Steer, Unsteerable},
};
use self::{
    bulk::Job, consumers::Session, dispatch::Dispatcher, drawing::Draws, enqueue::Pending,
    hold::Hold, meter::Meters, token_lease::TokenLease,
};
use crate::{
    Batch, ByThrottle, Clock, Command, ConsumerId, Counters, Draw, Fields, JobState, Key, Lease,
    Ledger, Message, Micros, Millis, Now, Policy, Seq, Side, Token,
    table::trim,
    waiting::{Arrival, Waiting},
};

/// How many items each kind of work handles in one step, so that none holds up the others.
const SLICE: usize = 1024;
/// How long past its time the ledger may remember a producer or idempotency key on an idle queue.
const FORGETTING_SLACK: Millis = 10_000;

/// The leader of one queue and its dead-letter queue. `B` is a message's contents.
#[derive(Debug)]
pub struct Leader<B> {
    clock: Clock,
    now: Now,
    time: Millis,
    /// While `time` may be far ahead of the truth, the last time that was not.
    trusted_time: Option<Millis>,
    rng: fastrand::Rng,
    /// Where the scan of the ledger stands, until it is done.
    loading: Option<Seq>,
    waiting: [Waiting; 2],
    dispatchers: [Dispatcher; 2],
    draws: [Draws; 2],
    token_lease: TokenLease,
    holds: HashMap<Seq, Hold>,
    meters: Meters,
    /// When the tokens of committed leases come free.
    releases: BTreeSet<(Micros, Seq)>,
    lease_ends: BTreeSet<(Micros, Seq)>,
    /// When to commit what is left of each inherited lease, and the wait that led up to that.
    inherited: BTreeSet<(Micros, (Seq, Token, Micros))>,
    last_token: Token,
    sessions: HashMap<ConsumerId, Session>,
    /// When a detached consumer last left each side.
    last_polls: [Option<Micros>; 2],
    grace_ends: BTreeSet<(Micros, ConsumerId)>,
    /// Leases that ended while their consumer still had the message, and so still take a slot.
    lapsed: HashMap<Token, ConsumerId>,
    /// The delivered messages of each receive that has a name.
    receives: BTreeSet<(u64, Seq)>,
    moving: HashMap<Seq, Fate>,
    pending: Pending,
    jobs: VecDeque<Job>,
    serial: u64,
    commands: Vec<Command<B>>,
    /// What to do when the open batch, and each sealed one, has been applied.
    sequels: Vec<Sequel>,
    sealed: VecDeque<Vec<Sequel>>,
    /// A step ran out of its slice.
    unfinished: bool,
    outputs: Outputs,
}

/// What the driver must act on.
#[derive(Debug, Default)]
pub struct Outputs {
    /// Messages to send to consumers.
    pub deliveries: Vec<Delivery>,
    /// Requests for the grantor, each to be answered with [`Leader::granted`].
    pub draws: Vec<(Side, Draw)>,
    /// A better [`max_token_lease`](Policy::max_token_lease) to commit. It is put out with every draw
    /// until the policy has it.
    pub token_lease: Option<Millis>,
    /// Failed attempts, each to be answered with [`Leader::judge`].
    pub failures: Vec<FailedAttempt>,
    /// Bulk jobs whose last command is in the open batch, and how many messages each moved.
    pub finished: Vec<(u64, u64)>,
    /// What the open batch does to each side.
    pub counters: [Counters; 2],
    /// Messages that a full bucket has begun to hold.
    pub limited: ByThrottle,
    /// Tokens that were granted and never spent.
    pub wasted: ByThrottle,
    /// The leases whose jobs have been cancelled in the open batch.
    pub cancelled: Vec<Lease>,
    /// What keys of the main side have used of their shares, unless those are of messages.
    pub used: Vec<(Key, u64)>,
    /// While the driver keeps this `Some`, the messages that applied batches deleted or put back.
    pub moved: Option<Vec<Seq>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Deleted,
    Cancelled,
    Waiting,
}

#[derive(Debug)]
enum Sequel {
    /// This producer's oldest pending receipt is in the ledger.
    Receipted(u64),
    Leased(Seq, Token),
    Moved(Seq),
}

impl<B: Fields> Leader<B> {
    /// Takes over a queue whose log is fully applied. Call [`load`](Self::load) until it is done
    /// before anything else.
    pub fn new(ledger: &Ledger, policies: [Policy; 2], now: Now, seed: u64) -> Self {
        let image = ledger.image();
        let mut clock = Clock::new(image.time, now);
        let time = clock.read(now);
        let mut leader = Self {
            clock,
            now,
            time,
            trusted_time: None,
            rng: fastrand::Rng::with_seed(seed),
            loading: Some(0),
            waiting: Default::default(),
            dispatchers: Default::default(),
            draws: Default::default(),
            token_lease: TokenLease::default(),
            holds: HashMap::default(),
            meters: Meters::default(),
            releases: BTreeSet::new(),
            lease_ends: BTreeSet::new(),
            inherited: BTreeSet::new(),
            last_token: image.last_token,
            sessions: HashMap::default(),
            last_polls: [None; 2],
            grace_ends: BTreeSet::new(),
            lapsed: HashMap::default(),
            receives: BTreeSet::new(),
            moving: HashMap::default(),
            pending: Pending::after(image.last_seq),
            jobs: VecDeque::new(),
            serial: image.serial,
            commands: Vec::new(),
            sequels: Vec::new(),
            sealed: VecDeque::new(),
            unfinished: false,
            outputs: Outputs::default(),
        };
        for (side, policy) in Side::BOTH.into_iter().zip(policies) {
            leader.set_policy(ledger, side, policy, now);
        }
        for (seq, lease) in &image.leases {
            let Some(message) = ledger.message(*seq) else { continue };
            leader.waiting[message.side() as usize].reserve_group(*seq, message, lease.kind);
        }
        for ((side, key), until) in image.held_keys.iter().filter(|(_, until)| time < **until) {
            leader.waiting[*side as usize].hold_key(key, *until);
        }
        leader
    }

    /// Adds the next slice of the backlog to the waiting messages, and says whether that was the
    /// last.
    pub fn load(&mut self, ledger: &Ledger, now: Now) -> bool {
        let Some(start) = self.loading else { return true };
        self.observe(now);
        let slice_end =
            |side| ledger.messages(side).from(start).nth(16 * SLICE).map(|(seq, _)| seq);
        self.loading = Side::BOTH.into_iter().filter_map(slice_end).min();
        for side in Side::BOTH {
            let slice = ledger.messages(side).from(start);
            for (seq, message) in
                slice.take_while(|(seq, _)| self.loading.is_none_or(|end| *seq < end))
            {
                if !ledger.image().leases.contains_key(&seq) {
                    let weight = || ledger.weight(&message.key);
                    let arrival = Arrival { seq, message, fields: None, weight: &weight };
                    self.waiting[side as usize].admit(arrival, self.time);
                }
            }
        }
        if self.loading.is_none() {
            self.inherit_leases(ledger);
        }
        self.loading.is_none()
    }

    /// Changes one side's policy.
    pub fn set_policy(&mut self, ledger: &Ledger, side: Side, policy: Policy, now: Now) {
        self.observe(now);
        let old = self.waiting[side as usize].policy();
        let is_shared_anew = policy.share_by != old.share_by;
        if policy.throttles != old.throttles || is_shared_anew {
            // These were picked under the old throttles, and must not slip past the new.
            self.give_back_undelivered(ledger, side, |_| true);
        }
        if is_shared_anew {
            self.stop_charging(side);
        }
        let leases = self.holds.iter().filter(|(_, hold)| hold.side == side);
        self.waiting[side as usize].set_policy(
            policy,
            leases.map(|(seq, hold)| (*seq, &hold.key)),
            now.mono,
        );
    }

    /// Does a slice of whatever is due: timers, bulk jobs, and leases for consumers with credit.
    pub fn step(&mut self, ledger: &Ledger, now: Now) {
        self.observe(now);
        self.unfinished = false;
        self.in_slices(|leader| leader.end_grace(ledger));
        self.in_slices(|leader| leader.end_lease(ledger));
        self.in_slices(Self::shorten_inherited);
        self.in_slices(Self::charge_overrun);
        for side in Side::BOTH {
            if self.trusted_time.is_none() {
                self.end_retention(ledger, side);
                self.in_slices(|leader| leader.end_ttl(ledger, side));
            }
            self.in_slices(|leader| leader.end_delay(ledger, side));
            self.in_slices(|leader| leader.waiting[side as usize].end_key_hold(leader.time));
            if !self.is_drawing(side) {
                self.in_slices(|leader| leader.waiting[side as usize].open_gate(now.mono));
            }
            self.index_from_memory(ledger, side);
        }
        self.run_job(ledger);
        for side in Side::BOTH {
            self.dispatch(ledger, side);
            self.waiting[side as usize].count_limited(&mut self.outputs.limited);
        }
    }

    /// How long until [`step`](Self::step) has work, if nothing else happens.
    ///
    /// The system's clock can step past the end of a delay or TTL meanwhile, so a wait for one of
    /// those is at most `recheck`.
    pub fn idle_for(&self, ledger: &Ledger, recheck: Micros) -> Option<Micros> {
        if self.unfinished || !self.jobs.is_empty() {
            return Some(0);
        }
        let ends = [&self.releases, &self.lease_ends, &self.grace_ends].map(BTreeSet::first);
        let undrawn = Side::BOTH.into_iter().filter(|side| !self.is_drawing(*side));
        let gates = undrawn.flat_map(|side| {
            [self.waiting[side as usize].next_timer(), self.draws[side as usize].retry_at]
        });
        let timers = ends.into_iter().flatten().map(|(at, _)| *at).chain(gates.flatten());
        let timers = timers.chain(self.inherited.first().map(|(at, _)| *at));
        let until = |at: Millis| at.saturating_sub(self.time).saturating_mul(1000);
        let next_time = |waiting: &Waiting| waiting.next_time(self.trusted_time.is_none());
        let times = self.waiting.iter().filter_map(next_time).map(|at| until(at).min(recheck));
        let waits = timers.map(|at| at.saturating_sub(self.now.mono)).chain(times);
        let retirements = Side::BOTH.into_iter().filter_map(|side| self.retirement(ledger, side));
        waits.chain(retirements.chain(self.forgetting_at(ledger)).map(until)).min()
    }

    /// Closes the open batch, if there is anything to write.
    pub fn seal(&mut self, ledger: &Ledger) -> Option<Batch<B>> {
        let forgetting = self.forgetting_at(ledger).is_some_and(|at| at <= self.time);
        if self.commands.is_empty() && !forgetting {
            return None;
        }
        self.serial += 1;
        self.sealed.push_back(std::mem::take(&mut self.sequels));
        Some(Batch {
            serial: self.serial,
            time: self.time,
            commands: std::mem::take(&mut self.commands),
        })
    }

    /// Tells it that the oldest sealed batch has been applied. The ledger may be further on.
    pub fn committed(&mut self, ledger: &Ledger, now: Now) {
        self.observe(now);
        self.pending.confirm_messages(ledger, &mut self.waiting[Side::Main as usize]);
        for sequel in self.sealed.pop_front().unwrap_or_default() {
            match sequel {
                Sequel::Receipted(producer) => self.pending.confirm_receipt(producer),
                Sequel::Leased(seq, token) => self.leased(ledger, seq, token),
                Sequel::Moved(seq) => {
                    self.outputs.moved.iter_mut().for_each(|moved| moved.push(seq));
                    if self.moving.remove(&seq) == Some(Fate::Waiting) {
                        self.add_waiting(ledger, seq, None, Waiting::admit);
                    }
                }
            }
        }
        trim(&mut self.moving);
    }

    /// Adds a command about no message to the open batch.
    pub fn record(&mut self, command: Command<B>, now: Now) {
        debug_assert!(matches!(
            command,
            Command::Schedule(..) | Command::Ticked(..) | Command::Bound(..)
        ));
        self.observe(now);
        self.commands.push(command);
    }

    /// What the driver must act on. It takes what it handles.
    pub fn outputs(&mut self) -> &mut Outputs {
        &mut self.outputs
    }

    fn observe(&mut self, now: Now) {
        (self.now, self.time) = (now, self.clock.read(now));
    }

    fn in_slices(&mut self, mut one: impl FnMut(&mut Self) -> bool) {
        self.unfinished |= (0..SLICE).all(|_| one(self));
    }

    fn forgetting_at(&self, ledger: &Ledger) -> Option<Millis> {
        let is_due = self.sealed.is_empty() && self.trusted_time.is_none();
        ledger.next_forgetting().filter(|_| is_due).map(|at| at + FORGETTING_SLACK)
    }

    fn end_delay(&mut self, ledger: &Ledger, side: Side) -> bool {
        let due = self.waiting[side as usize].pop_due(self.time);
        due.map(|seq| self.add_waiting(ledger, seq, None, Waiting::advance)).is_some()
    }

    fn end_ttl(&mut self, ledger: &Ledger, side: Side) -> bool {
        let expired = self.waiting[side as usize].pop_expired(self.time);
        expired.map(|seq| self.expire(ledger, seq)).is_some()
    }

    /// Adds a message to its side's waiting messages by calling `enter`.
    fn add_waiting(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        fields: Option<&dyn Fields>,
        enter: impl FnOnce(&mut Waiting, Arrival, Millis),
    ) {
        // Its group may let it out while it is being rescheduled. It enters once that is done.
        let at_rest = |_: &&Message| !self.moving.contains_key(&seq);
        let Some(message) = self.pending.message(ledger, seq).filter(at_rest) else { return };
        let weight = || self.pending.weight(ledger, &message.key);
        let arrival = Arrival { seq, message, fields, weight: &weight };
        let waiting = &mut self.waiting[message.side() as usize];
        enter(waiting, arrival, self.time);
        if let Some(first) = waiting.take_let_out() {
            self.add_waiting(ledger, first, None, Waiting::advance);
        }
    }

    /// Deletes a message that no consumer has, as having ended in `state`.
    fn end(&mut self, ledger: &Ledger, seq: Seq, state: JobState) {
        let keep = self.waiting[Side::Main as usize].policy().keep_results;
        self.discharge(ledger, seq, |_| Command::End(seq, state, keep, None));
    }

    /// Takes a message off its side for good, by the command that `command` makes of it.
    fn discharge(
        &mut self,
        ledger: &Ledger,
        seq: Seq,
        command: impl FnOnce(&Message) -> Command<B>,
    ) {
        let Some(message) = self.pending.message(ledger, seq) else { return };
        let next = self.waiting[message.side() as usize].discharge(seq, message);
        let command = command(message);
        let counters = &mut self.outputs.counters[Side::Main as usize];
        match command {
            Command::Bury(..) => counters.dead_lettered += 1,
            Command::Redrive(..) => counters.redriven += 1,
            _ => {}
        }
        self.set_moving(seq, command);
        if let Some(next) = next {
            self.add_waiting(ledger, next, None, Waiting::advance);
        }
    }

    /// Writes a command that ends in the message's deletion, or in its waiting again.
    fn set_moving(&mut self, seq: Seq, command: Command<B>) {
        let fate = match command {
            Command::End(_, JobState::Cancelled, ..) => Fate::Cancelled,
            Command::Remove(_) | Command::End(..) => Fate::Deleted,
            _ => Fate::Waiting,
        };
        self.moving.insert(seq, fate);
        self.commands.push(command);
        self.sequels.push(Sequel::Moved(seq));
    }

    /// Every message that it accounts for, once for each hand that it is in.
    #[cfg(test)]
    pub(crate) fn members(&self) -> Vec<Seq> {
        let waiting = self.waiting.iter().flat_map(Waiting::members);
        // One that is being rescheduled keeps its place in its group.
        let is_rescheduled = |seq: &Seq| {
            self.moving.contains_key(seq) && self.waiting.iter().any(|it| it.is_behind(*seq))
        };
        waiting
            .filter(|seq| !is_rescheduled(seq))
            .chain(self.holds.keys().copied())
            .chain(self.moving.keys().copied())
            .collect()
    }
}

//! The messages that are due, and which of them goes next.
//!
//! Each fairness key has a *lane*. Within a lane, the messages that draw from the same throttle
//! buckets form a *run*, so a full bucket parks a whole run in one step and holds up no other.

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::{
    fair_queue::{Tag, UNIT},
    gates::{Gates, Parking},
    held::HeldKeys,
    lanes::{Form, Lane, Lanes, Lone},
    ranked::{Rank, Ranked},
    turns::{Standing, Turns},
};
use crate::{Bucket, ByThrottle, Class, Key, Micros, Policy, Seq, Table, counters, table::trim};

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    lanes: Lanes,
    runs: Slab<Run>,
    /// The runs that draw from keyed buckets. A lane knows its other one.
    run_of: HashMap<(usize, Class), usize>,
    /// The messages in those runs, and which run each is in.
    keyed: Table<u32>,
    /// Every message that is here.
    pub(super) placed: Table<()>,
    pub(super) turns: Turns,
    pub(super) gates: Gates,
    /// The parked runs that may have messages which have not been counted as limited.
    uncounted: Vec<usize>,
}

#[derive(Debug, Default)]
struct Run {
    lane: usize,
    class: Class,
    /// Never empty.
    messages: Ranked,
    parking: Option<Parking>,
    /// How far it was behind the first of a bucket's waiters when it was let through, and its
    /// deliveries since. These give its place when it next waits, so weights hold there too.
    behind: Tag,
    drawn: u64,
    /// What its key was charged for those.
    units: u64,
    /// Its last pick got no token.
    was_denied: bool,
    /// It has been let through a gate, and not been picked since.
    is_let_through: bool,
    /// Its messages before this one have been counted as limited.
    uncounted: Seq,
    /// How many others it has, and the newest that it has had.
    fresh: (usize, Seq),
}

/// The leases of each key, kept only while the queue caps them.
pub(super) type InFlight = HashMap<Key, HashSet<Seq>>;

pub(super) fn is_capped(policy: &Policy, in_flight: &InFlight, key: &Key) -> bool {
    let reached = |cap: u32| in_flight.get(key).is_some_and(|leases| leases.len() >= cap as usize);
    policy.max_in_flight_per_key.is_some_and(reached)
}

impl Scheduler {
    pub(super) fn new(is_metered: bool) -> Self {
        Self { turns: Turns::new(is_metered), ..Self::default() }
    }

    /// Adds a message. `weight` is asked only when its key was idle.
    pub(super) fn insert(
        &mut self,
        rank: Rank,
        key: &Key,
        class: Class,
        weight: impl FnOnce() -> u16,
    ) {
        self.placed.insert(rank.1, ());
        if let Some(lane_id) = self.expanded(key) {
            return self.add(lane_id, rank, class);
        }
        let (lane_id, mut standing) = (self.lanes.next_id(), self.turns.begin_burst(key, weight()));
        self.turns.note_backlog(1);
        self.turns.join(lane_id, &mut standing);
        let is_plain = rank == Rank::usual(rank.1) && class.buckets().is_empty();
        if let Some(standing) = standing.as_newcomer().filter(|_| is_plain) {
            self.lanes.insert(key.clone(), Form::Lone(Lone { seq: rank.1, standing }));
        } else {
            self.lanes.insert(key.clone(), Form::empty(standing));
            self.add(lane_id, rank, class);
        }
    }

    /// The lane of `key`, if it has one, in its full form.
    fn expanded(&mut self, key: &Key) -> Option<usize> {
        self.lanes.find(key).inspect(|lane_id| self.expand(*lane_id))
    }

    fn expand(&mut self, lane_id: usize) {
        let form = self.lanes.form_mut(lane_id);
        if let Form::Lone(Lone { seq, standing }) = *form {
            *form = Form::empty(standing.into());
            self.add(lane_id, Rank::usual(seq), Class::default());
        }
    }

    /// Puts a message in its run, in a full lane.
    fn add(&mut self, lane_id: usize, rank: Rank, class: Class) {
        let mut begin = |class| self.runs.insert(Run { lane: lane_id, class, ..Run::default() });
        let run_id = if class.buckets().is_empty() {
            *self.lanes[lane_id].plain_run.get_or_insert_with(|| begin(class))
        } else {
            let entry = self.run_of.entry((lane_id, class));
            let run_id = *entry.or_insert_with_key(|(_, class)| begin(class.clone()));
            self.keyed.insert(rank.1, run_id as u32);
            run_id
        };
        let (lane, run) = (&mut self.lanes[lane_id], &mut self.runs[run_id]);
        let head = run.messages.first();
        run.messages.insert(rank);
        if rank.1 >= run.uncounted {
            run.fresh = (run.fresh.0 + 1, run.fresh.1.max(rank.1));
        }
        self.uncounted.extend((run.parking.is_some() && run.fresh.0 == 1).then_some(run_id));
        lane.waiting += 1;
        self.turns.note_backlog(lane.waiting);
        if run.parking.is_none() && head.is_none_or(|head| rank < head) {
            head.map(|head| lane.open.remove(head, run_id));
            lane.open.insert(rank, run_id);
            self.turns.join(lane_id, &mut lane.standing);
        }
    }

    /// The run of a message of `key`, if it is here.
    fn run_with(&mut self, seq: Seq, key: &Key) -> Option<usize> {
        self.placed.get(seq)?;
        match self.keyed.get(seq) {
            Some(run_id) => Some(*run_id as usize),
            None => self.expanded(key).and_then(|lane_id| self.lanes[lane_id].plain_run),
        }
    }

    /// Takes a message out, if it is here.
    pub(super) fn remove(&mut self, rank: Rank, key: &Key) {
        if let Some(run_id) = self.run_with(rank.1, key) {
            self.remove_from(run_id, rank);
        }
    }

    fn remove_from(&mut self, run_id: usize, rank: Rank) {
        self.placed.remove(rank.1);
        self.keyed.remove(rank.1);
        let run = &mut self.runs[run_id];
        let lane_id = run.lane;
        let lane = &mut self.lanes[lane_id];
        run.messages.remove(rank);
        run.fresh.0 -= usize::from(rank.1 >= run.uncounted);
        lane.waiting -= 1;
        let head = run.messages.first();
        if lane.open.remove(rank, run_id) {
            head.inspect(|head| lane.open.insert(*head, run_id));
        }
        if head.is_none() {
            let run = self.runs.remove(run_id);
            run.parking.inspect(|parking| self.gates.unpark(parking));
            if lane.plain_run.take_if(|plain| *plain == run_id).is_none() {
                self.run_of.remove(&(lane_id, run.class));
                trim(&mut self.run_of);
            }
        }
        if lane.open.first().is_none() {
            self.turns.leave(lane_id, &mut lane.standing);
        }
        if lane.waiting == 0
            && let (key, Form::Full(lane)) = self.lanes.remove(lane_id)
        {
            match self.lanes.is_empty() {
                true => self.turns.reset(),
                false => self.turns.end_burst(key, &lane.standing),
            }
            if self.lanes.is_empty() && self.runs.capacity() > 4096 {
                self.runs = Slab::new();
            }
        }
    }

    /// The message whose turn it is. Keys and runs that cannot go step aside until they are woken,
    /// so each costs one step, however many messages it has.
    pub(super) fn peek(
        &mut self,
        policy: &Policy,
        in_flight: &InFlight,
        held: &HeldKeys,
    ) -> Option<Seq> {
        loop {
            let lane_id = self.turns.front()?;
            self.expand(lane_id);
            let (key, _) = self.lanes.get(lane_id);
            let is_stopped = policy.paused_keys.contains(key)
                || is_capped(policy, in_flight, key)
                || held.contains(key);
            let lane = &mut self.lanes[lane_id];
            if self.turns.end_head_start(lane_id, &mut lane.standing, lane.waiting) {
                continue;
            }
            let Some((rank, run_id)) = lane.open.first().filter(|_| !is_stopped) else {
                self.turns.leave(lane_id, &mut lane.standing);
                continue;
            };
            let run = &mut self.runs[run_id];
            // It must ask to get a reservation, or it could go from one closed gate to another for ever.
            let asks = run.is_let_through
                && policy.throttles.iter().filter(|rule| rule.by_cost).count() > 1;
            let closed = run.class.buckets().iter().find(|one| self.gates.is_closed(one));
            let Some(bucket) = closed.filter(|_| !asks) else {
                return Some(rank.1);
            };
            run.parking = Some(self.gates.park(
                bucket,
                run_id,
                &lane.standing,
                run.behind,
                (run.drawn, run.units),
            ));
            self.uncounted.push(run_id);
            lane.open.remove(rank, run_id);
        }
    }

    /// The messages of the run whose turn it is, in order. A lone one needs no notice.
    pub(super) fn upcoming(&self) -> impl Iterator<Item = Seq> {
        let first = self.turns.front().and_then(|lane_id| match self.lanes.get(lane_id) {
            (_, Form::Full(lane)) => lane.open.first(),
            (_, Form::Lone(_)) => None,
        });
        first.into_iter().flat_map(|(_, run)| self.runs[run].messages.usual())
    }

    /// The keyed buckets of a message that is here, if it has any.
    pub(super) fn class_of(&self, seq: Seq) -> Option<&Class> {
        self.keyed.get(seq).map(|run| &self.runs[*run as usize].class)
    }

    /// Takes out the message that [`peek`](Self::peek) gave, and charges its key `units`.
    pub(super) fn take(
        &mut self,
        (rank, key): (Rank, &Key),
        units: u64,
        quantum: u32,
        now: Micros,
    ) -> Class {
        let Some(run_id) = self.run_with(rank.1, key) else {
            return Class::default();
        };
        let run = &mut self.runs[run_id];
        let lane = &mut self.lanes[run.lane];
        (run.drawn, run.units) = (run.drawn + 1, run.units.saturating_add(units));
        (run.was_denied, run.is_let_through) = (false, false);
        self.turns.charge(run.lane, &mut lane.standing, (units, lane.waiting - 1), quantum, now);
        let class = run.class.clone();
        class.buckets().iter().for_each(|bucket| self.gates.pass(bucket));
        self.remove_from(run_id, rank);
        class
    }

    /// Takes back what [`take`](Self::take) charged for a message that has been put back.
    pub(super) fn refund(&mut self, seq: Seq, key: &Key, units: u64) {
        let Some(run_id) = self.run_with(seq, key) else { return };
        let run = &mut self.runs[run_id];
        let Lane { standing, open, .. } = &mut self.lanes[run.lane];
        (run.drawn, run.units) = (run.drawn.saturating_sub(1), run.units.saturating_sub(units));
        run.was_denied = true;
        let closed = run.class.buckets().iter().find(|one| self.gates.is_closed(one));
        if let Some(parking) = &mut run.parking {
            self.gates.move_up(parking, run_id, standing.span(units));
        } else if let Some(bucket) = closed {
            // It keeps its place, or cheaper messages would take each token as it comes free.
            let mut parking =
                self.gates.park(bucket, run_id, standing, run.behind, (run.drawn, run.units));
            self.gates.move_up(&mut parking, run_id, 0);
            run.parking = Some(parking);
            self.uncounted.push(run_id);
            run.messages.first().map(|head| open.remove(head, run_id));
        }
        self.turns.refund(run.lane, standing, units);
    }

    /// Charges a key outside its turn, or takes a charge back.
    pub(super) fn adjust(&mut self, key: &Key, weight: u16, units: i128) {
        match self.expanded(key) {
            Some(lane) => self.turns.adjust(lane, &mut self.lanes[lane].standing, units),
            // Nobody waits, so nobody is owed anything.
            None if self.lanes.is_empty() => {}
            None => self.turns.adjust_idle(key, weight, units),
        }
    }

    pub(super) fn set_weight(&mut self, key: &Key, weight: u16) {
        let Some(lane) = self.lanes.find(key) else { return };
        // Each message may give its key's weight again, which must not expand a lone lane.
        if let (_, Form::Lone(lone)) = self.lanes.get(lane)
            && Standing::from(lone.standing).weight() == weight
        {
            return;
        }
        self.expand(lane);
        self.turns.set_weight(lane, &mut self.lanes[lane].standing, weight);
    }

    /// Gives a key that was paused or capped another try.
    pub(super) fn wake(&mut self, key: &Key) {
        // A lone lane has never lost its place.
        if let Some(lane_id) = self.lanes.find(key)
            && let Form::Full(lane) = self.lanes.form_mut(lane_id)
        {
            self.turns.join(lane_id, &mut lane.standing);
        }
    }

    /// Has a key's lane use this copy of its name.
    pub(super) fn share_key(&mut self, key: &Key) {
        self.lanes.share_key(key);
    }

    /// Opens one gate whose time has come, if there is one. `in_use` gates are kept although no run
    /// is parked at them.
    pub(super) fn open_gate(&mut self, now: Micros, in_use: &Class) -> bool {
        let Some((bucket, count)) = self.gates.open_next(now) else { return false };
        let mut had_waiters = in_use.buckets().contains(&bucket) && !self.placed.is_empty();
        for list in 0..2 {
            had_waiters |= self.let_through(&bucket, list, count.into());
        }
        self.gates.opened(&bucket, count, had_waiters, now);
        true
    }

    /// Unparks those of one list's runs that a fair share of `tokens` reaches, and says whether there
    /// were any. A run is left waiting if those before it need all the tokens to draw level with it.
    fn let_through(&mut self, bucket: &Bucket, list: usize, tokens: u64) -> bool {
        let Some(clock) = self.gates.advance_clock(bucket, list) else { return false };
        let (mut runs, mut messages, mut weight, mut to_level, mut last) = (0, 0, 0, 0, clock);
        while let Some((tag, run_id)) = self.gates.first_waiter(bucket, list) {
            to_level += weight * (tag - std::mem::replace(&mut last, tag));
            if runs >= tokens || messages.min(to_level / Tag::from(UNIT)) >= tokens.into() {
                break;
            }
            let run = &mut self.runs[run_id];
            let lane = &mut self.lanes[run.lane];
            run.parking.take().inspect(|parking| self.gates.unpark(parking));
            (run.behind, run.drawn, run.units) = (tag - clock, 0, 0);
            run.is_let_through = true;
            run.messages.first().inspect(|head| lane.open.insert(*head, run_id));
            self.turns.join(run.lane, &mut lane.standing);
            if run.was_denied {
                self.turns.pass_equals(run.lane, &mut lane.standing);
            }
            runs += 1;
            messages += run.messages.len() as Tag;
            weight += Tag::from(lane.standing.weight());
        }
        true
    }

    /// Adds the messages that have joined a parked run, or were in one when it first parked.
    pub(super) fn count_limited(&mut self, limited: &mut ByThrottle) {
        while let Some(run_id) = self.uncounted.pop() {
            if let Some(Run { parking: Some(parking), fresh, uncounted, .. }) =
                self.runs.get_mut(run_id)
            {
                counters::add(limited, &parking.bucket.throttle, std::mem::take(&mut fresh.0));
                *uncounted = fresh.1 + 1;
            }
        }
    }

    /// How many messages of `key` are here.
    pub(super) fn waiting(&self, key: &Key) -> u64 {
        self.lanes.find(key).map_or(0, |lane_id| match self.lanes.get(lane_id) {
            (_, Form::Full(lane)) => lane.waiting,
            (_, Form::Lone(_)) => 1,
        })
    }

    /// How many messages are parked at each bucket.
    pub(super) fn parked(&self) -> impl Iterator<Item = (&Bucket, u64)> {
        self.gates.iter().map(|(bucket, gate)| {
            let runs = gate.waiters.iter().flat_map(|waiters| waiters.iter());
            (bucket, runs.map(|run| self.runs[run].messages.len() as u64).sum())
        })
    }
}

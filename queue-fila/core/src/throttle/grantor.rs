//! The one place that counts a throttle's deliveries, for all queues.
//!
//! A token may be spent from when it comes free until it runs out, and counts until a window W after
//! that. It comes free only when fewer than N earlier ones count, so no W holds more than N
//! deliveries.
//!
//! Under a throttle that counts costs, a message takes that many tokens. One that does not fit keeps
//! its queue first in line, and the rest of its draw gets nothing, so cheaper ones cannot starve it.
//! One that needs several such buckets also reserves its cost in each, or they might never have room
//! at the same time.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use foldhash::HashMap;

use super::{
    Bucket, Correction, Draw, Grant, Limit, Room, Stamp, Want,
    window::{Quota, Reservation, Window},
};
use crate::{Micros, Millis, table::trim};

/// A new grantor waits out windows up to this long. Longer ones have their grants committed.
const LONGEST_PAUSE: Millis = 10_000;
/// The most buckets of one throttle. Messages of further keys wait for one to be freed.
const BUCKETS: usize = 1_000_000;
/// How soon a queue asks again when it is behind another in line.
const IN_LINE: Micros = 1000;
/// The longest that a queue waits to ask again for a cost, since a refund can come at any time.
const RECHECK: Micros = 1_000_000;
/// How late it may then be, beyond a lease, and keep its place in line.
const LATENESS: Micros = 100_000;
/// How many waiters a queue tries behind a reservation, so that the one it is for is among them.
const BEHIND_RESERVATION: u32 = 1024;
/// The most buckets freed by one call.
const SLICE: usize = 4096;

/// The committed terms of one throttle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terms {
    /// All of these hold.
    pub limits: Vec<Limit>,
    /// The longest that a token lasts.
    pub lease: Millis,
    /// The limits count costs, not deliveries.
    pub by_cost: bool,
}

impl Terms {
    /// A committed grant counts from this much later than it was made. Tokens that run out while
    /// their commit is under way can then be replaced without another.
    pub const COMMIT_SLACK: Millis = 1000;

    /// For how long a committed grant counts, if this throttle commits its grants.
    pub fn commit_span(&self) -> Option<Millis> {
        let longest = self.limits.iter().map(|limit| limit.window).max();
        longest.filter(|window| *window > LONGEST_PAUSE).map(|window| window + self.lease)
    }

    /// The tokens that a message of `cost` takes.
    fn tokens(&self, cost: u32) -> u64 {
        if self.by_cost { cost.max(1).into() } else { 1 }
    }

    /// Grants this close together are counted as one, from the later time.
    pub fn grain(&self) -> Micros {
        self.limits.iter().map(|limit| limit.window).min().unwrap_or(1)
    }
}

/// The state of one throttle's buckets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Buckets with grants inside a window.
    pub active: u64,
    /// Buckets with no room.
    pub at_limit: u64,
}

/// Grants tokens for every throttle, during one term of the meta group's leader.
#[derive(Debug)]
pub struct Grantor {
    term: u64,
    throttles: HashMap<Arc<str>, Account>,
}

#[derive(Debug)]
struct Account {
    terms: Terms,
    quotas: Vec<Quota>,
    paused_until: Micros,
    windows: HashMap<Arc<str>, Window>,
    /// One entry for each window: when it may be empty.
    review: BinaryHeap<Reverse<(Micros, Arc<str>)>>,
}

/// The times of one draw.
#[derive(Clone, Copy)]
struct Times {
    now: Micros,
    /// It takes the tokens that come free within this long.
    ahead: Micros,
    lease: Micros,
}

/// Times are kept this far ahead, so that grants from before the clock's zero have one.
const EPOCH: Micros = 10u64.pow(15);

impl Grantor {
    /// A grantor with no throttles.
    pub fn new(term: u64) -> Self {
        Self { term, throttles: HashMap::default() }
    }

    /// Sets a throttle's terms. A new throttle starts with all its room.
    pub fn declare(&mut self, name: Arc<str>, terms: Terms) {
        let quota = |limit: &Limit| Quota { count: limit.count.into(), span: limit.window * 1000 };
        let quotas = terms.limits.iter().map(quota).collect();
        let account = self.throttles.entry(name).or_insert_with(|| Account {
            terms: terms.clone(),
            quotas: Vec::new(),
            paused_until: 0,
            windows: HashMap::default(),
            review: BinaryHeap::new(),
        });
        (account.terms, account.quotas) = (terms, quotas);
    }

    /// Takes on a throttle from an earlier grantor, whose short windows may be full.
    pub fn inherit(&mut self, name: Arc<str>, terms: Terms, now: Micros) {
        let short = terms.limits.iter().map(|limit| limit.window).filter(|w| *w <= LONGEST_PAUSE);
        let pause = short.max().map_or(0, |window| (window + terms.lease) * 1000);
        self.declare(name.clone(), terms);
        self.throttles.entry(name).and_modify(|account| account.paused_until = EPOCH + now + pause);
    }

    /// Counts a grant that an earlier grantor committed, and dated `offset` after `now`.
    pub fn inherit_grant(&mut self, bucket: &Bucket, count: u64, offset: i64, now: Micros) {
        let Some(account) = self.throttles.get_mut(&bucket.throttle) else { return };
        let at = (EPOCH + now).saturating_add_signed(offset.saturating_mul(1000));
        let expiry = at + account.terms.lease * 1000;
        account.window(&bucket.key, EPOCH + now).record(expiry, count);
    }

    /// Grants nothing of a bucket for `span`, or for as long as it is held already.
    pub fn hold(&mut self, bucket: &Bucket, span: Millis, now: Micros) {
        let Some(account) = self.throttles.get_mut(&bucket.throttle) else { return };
        let window = account.window(&bucket.key, EPOCH + now);
        window.held_until = window.held_until.max(EPOCH + now + span * 1000);
    }

    /// Forgets a throttle.
    pub fn withdraw(&mut self, name: &str) {
        self.throttles.remove(name);
    }

    /// Answers the leader of `queue`. A throttle that it does not know has no room.
    pub fn draw(&mut self, queue: u64, draw: &Draw, now: Micros) -> Grant {
        let times = self.times(draw, EPOCH + now);
        let stamp = Stamp { term: self.term, at: times.now + times.lease, renewed: false };
        let mut grant = Grant { lease: times.lease, stamp, ..Grant::default() };
        for (bucket, correction) in &draw.corrections {
            let excess = self.correct(bucket, *correction, now);
            grant.to_commit.extend(excess.map(|excess| (bucket.clone(), excess)));
        }
        for refund in &draw.refunds {
            self.refund(refund.buckets.buckets().iter(), refund.count, refund.cost, refund.stamp);
        }
        // The cost that each bucket has had no room for.
        let mut unmet: HashMap<&Bucket, u32> = HashMap::default();
        for want in &draw.wants {
            let refund = |old: &Stamp| self.refund(draw.buckets(want), want.count, want.cost, *old);
            let refunded = want.unused.filter(refund);
            let mut count = u64::from(want.count);
            for bucket in draw.buckets(want) {
                let Some(account) = self.throttles.get_mut(&bucket.throttle) else {
                    count = 0;
                    continue;
                };
                let (is_reserved, to_leave) =
                    account.reserved(&bucket.key, queue, want.cost, times.now);
                if unmet.contains_key(bucket) && !is_reserved {
                    count = 0;
                    continue;
                }
                let in_line = (refunded.is_none() && !is_reserved).then_some(queue);
                let tokens = account.room(&bucket.key, in_line, times).saturating_sub(to_leave);
                let room = tokens / account.terms.tokens(want.cost);
                if account.terms.by_cost && room < want.count.into() {
                    unmet.insert(bucket, want.cost);
                }
                count = count.min(room);
            }
            let slack = Terms::COMMIT_SLACK * 1000;
            let covered = refunded.is_some_and(|old| !old.renewed && stamp.at < old.at + slack);
            grant.stamp.renewed |= covered;
            let mut free_at = times.now;
            for bucket in draw.buckets(want) {
                let Some(account) = self.throttles.get_mut(&bucket.throttle) else {
                    grant.rooms.push(Room { count: 1, wait: 10 * IN_LINE });
                    continue;
                };
                let tokens = count * account.terms.tokens(want.cost);
                let next = account.terms.tokens(unmet.get(bucket).copied().unwrap_or(want.cost));
                let (_, to_leave) = account.reserved(&bucket.key, queue, want.cost, times.now);
                let (opens, mut room) =
                    account.take(&bucket.key, queue, tokens, next + to_leave, times);
                if to_leave > 0 {
                    room.count = BEHIND_RESERVATION;
                }
                free_at = free_at.max(opens);
                grant.rooms.push(room);
                if count > 0 && !covered && account.terms.commit_span().is_some() {
                    grant.to_commit.push((bucket.clone(), tokens as u32));
                }
            }
            self.reserve(queue, draw, want, count > 0, times);
            grant.granted.push(count as u32);
            grant.waits.push(free_at - times.now);
        }
        grant
    }

    /// Makes, renews or ends the reservations of a want that has several buckets of costs.
    fn reserve(&mut self, queue: u64, draw: &Draw, want: &Want, is_granted: bool, times: Times) {
        let Times { now, lease, .. } = times;
        if want.cost <= 1 {
            return;
        }
        let (mut of_costs, mut wait) = (0, 0);
        for bucket in draw.buckets(want) {
            let Some(account) = self.throttles.get(&bucket.throttle) else { return };
            let tokens = account.terms.tokens(want.cost);
            let opens =
                account.windows.get(&bucket.key).map(|it| it.opens_at(&account.quotas, tokens));
            let barred = account.barred(&bucket.key, now).unwrap_or(0);
            wait = wait.max(barred).max(opens.unwrap_or(0).saturating_sub(now));
            of_costs += usize::from(account.terms.by_cost);
        }
        let lapses = now + wait.min(RECHECK) + 2 * (lease + LATENESS);
        for bucket in draw.buckets(want).filter(|_| of_costs > 1) {
            let account = self.throttles.get_mut(&bucket.throttle);
            let Some(account) = account.filter(|it| it.terms.by_cost) else { continue };
            let (is_reserved, to_leave) = account.reserved(&bucket.key, queue, want.cost, now);
            // Until then, whatever others take has left the window in time.
            let is_near = wait <= account.longest() + 2 * lease;
            let Some(window) = account.windows.get_mut(&bucket.key) else { continue };
            if is_reserved || to_leave == 0 && window.is_turn_of(queue) {
                let reservation = Reservation { queue, cost: want.cost, lapses };
                window.reservation = (is_near && !is_granted).then_some(reservation);
            }
        }
    }

    /// Takes in a correction, and gives the tokens of it that must be committed.
    fn correct(&mut self, bucket: &Bucket, correction: Correction, now: Micros) -> Option<u32> {
        match correction {
            Correction::Hold(span) => self.hold(bucket, span, now),
            Correction::Unused(cost, stamp) => {
                _ = self.refund([bucket].into_iter(), 1, cost, stamp)
            }
            Correction::Excess(cost) => {
                let (account, now) = (self.throttles.get_mut(&bucket.throttle)?, EPOCH + now);
                let at = now.next_multiple_of(account.terms.grain());
                account.window(&bucket.key, now).record(at, cost.into());
                return account.terms.commit_span().map(|_| cost);
            }
        }
        None
    }

    /// Holds a draw's lease to its throttles' terms, which is all that a later grantor waits out.
    fn times(&self, draw: &Draw, now: Micros) -> Times {
        let buckets = draw.wants.iter().flat_map(|want| draw.buckets(want));
        let accounts = buckets.filter_map(|bucket| self.throttles.get(&bucket.throttle));
        let lease = accounts.map(|account| account.terms.lease * 1000).min().unwrap_or(0);
        let lease = lease.min(draw.lease);
        Times { now, lease, ahead: draw.ahead.saturating_sub(draw.lease - lease).min(lease) }
    }

    /// Gives back unused tokens, and says whether every bucket still counted them.
    fn refund<'a>(
        &mut self,
        buckets: impl Iterator<Item = &'a Bucket>,
        count: u32,
        cost: u32,
        stamp: Stamp,
    ) -> bool {
        let refund = |bucket: &Bucket| {
            let account = self.throttles.get_mut(&bucket.throttle)?;
            let at = stamp.at.next_multiple_of(account.terms.grain());
            let tokens = u64::from(count) * account.terms.tokens(cost);
            account.windows.get_mut(&bucket.key)?.refund(at, tokens).then_some(())
        };
        stamp.term == self.term && buckets.map(refund).filter(Option::is_none).count() == 0
    }

    /// Frees a slice of the buckets with nothing in their windows, and says when to call again.
    pub fn sweep(&mut self, now: Micros) -> Option<Micros> {
        let next = self.throttles.values_mut().filter_map(|account| account.sweep(EPOCH + now));
        next.min().map(|at| at - EPOCH)
    }

    /// The state of a throttle's buckets.
    pub fn usage(&mut self, name: &str, now: Micros) -> Usage {
        let (mut usage, now) = (Usage::default(), EPOCH + now);
        let Some(account) = self.throttles.get_mut(name) else { return usage };
        let longest = account.longest();
        for window in account.windows.values_mut() {
            usage.active += u64::from(window.forget(longest, now).is_some());
            // A cost may not fit although there is room.
            let is_awaited = account.terms.by_cost && window.first_claim().is_some();
            let is_full = window.room(&account.quotas, now) == 0;
            usage.at_limit += u64::from(is_full || is_awaited || now < window.held_until);
        }
        usage
    }
}

impl Account {
    fn longest(&self) -> Micros {
        self.quotas.iter().map(|quota| quota.span).max().unwrap_or(0)
    }

    fn window(&mut self, key: &Arc<str>, now: Micros) -> &mut Window {
        let review_at = now + self.longest();
        self.windows.entry(key.clone()).or_insert_with(|| {
            self.review.push(Reverse((review_at, key.clone())));
            Window::default()
        })
    }

    /// For how long nothing can be granted from a bucket, whatever its window holds.
    fn barred(&self, key: &str, now: Micros) -> Option<Micros> {
        let window = self.windows.get(key);
        let crowded = self.windows.len() >= BUCKETS && window.is_none();
        let until = window.map_or(0, |window| window.held_until).max(self.paused_until);
        until.checked_sub(now).filter(|wait| *wait > 0).or(crowded.then_some(1_000_000))
    }

    /// Whether a bucket is reserved for a message of `queue` and `cost`, and how many tokens that
    /// must leave for a dearer one.
    fn reserved(&self, key: &str, queue: u64, cost: u32, now: Micros) -> (bool, u64) {
        let window = self.terms.by_cost.then(|| self.windows.get(key)).flatten();
        match window.and_then(|window| window.reservation).filter(|it| now < it.lapses) {
            Some(dearer) if cost < dearer.cost => (false, dearer.cost.into()),
            other => (other.is_some_and(|it| it.queue == queue), 0),
        }
    }

    /// How many tokens a draw can have. A `queue` must also be next in line.
    fn room(&mut self, key: &Arc<str>, queue: Option<u64>, times: Times) -> u64 {
        let Times { now, ahead, .. } = times;
        if self.barred(key, now).is_some() {
            return 0;
        }
        let longest = self.longest();
        let Some(window) = self.windows.get_mut(key) else {
            return Window::default().room(&self.quotas, now);
        };
        window.forget(longest, now);
        if queue.is_none_or(|queue| window.is_turn_of(queue)) {
            window.room(&self.quotas, now + ahead)
        } else {
            0
        }
    }

    /// Counts `count` tokens for `queue`. Gives when they come free, and what it can hope for next,
    /// in messages of `each` tokens.
    fn take(
        &mut self,
        key: &Arc<str>,
        queue: u64,
        count: u64,
        each: u64,
        times: Times,
    ) -> (Micros, Room) {
        let Times { now, ahead, lease } = times;
        let room =
            |count: u64, wait: Micros| Room { count: count.clamp(1, u32::MAX.into()) as u32, wait };
        if let Some(wait) = self.barred(key, now) {
            return (now, room(1, wait));
        }
        let expiry = (now + lease).next_multiple_of(self.terms.grain());
        let (quotas, by_cost) = (std::mem::take(&mut self.quotas), self.terms.by_cost);
        let window = self.window(key, now);
        // Earlier tokens that are still out may be given back, so it is worth asking again after.
        let settled = window.last_expiry().map(|at| at + lease).filter(|at| *at > now);
        let mut free_at = now;
        if count > 0 {
            free_at = window.opens_at(&quotas, count);
            window.record(expiry, count);
            window.leave_line(queue);
        }
        let next = match window.room(&quotas, now + ahead) / each {
            0 => {
                let opens = window.opens_at(&quotas, each).max(now + ahead + 1);
                window.join_line(queue, opens + lease);
                let ask_at = settled.unwrap_or(Micros::MAX).min(opens - ahead);
                room(window.room(&quotas, opens + ahead) / each, ask_at - now)
            }
            left if window.is_turn_of(queue) => room(left, 0),
            left if by_cost => {
                let first_asks = window.first_claim().unwrap_or(0).saturating_sub(lease + LATENESS);
                room(left, first_asks.saturating_sub(now) + IN_LINE)
            }
            left => room(left, IN_LINE),
        };
        let next = Room { wait: if by_cost { next.wait.min(RECHECK) } else { next.wait }, ..next };
        if by_cost && next.wait > 0 {
            window.join_line(queue, now + next.wait + lease + LATENESS);
        }
        self.quotas = quotas;
        (free_at, next)
    }

    fn sweep(&mut self, now: Micros) -> Option<Micros> {
        let longest = self.longest();
        for _ in 0..SLICE {
            if self.review.peek().is_none_or(|Reverse((at, _))| now < *at) {
                break;
            }
            let Reverse((_, key)) = self.review.pop()?;
            match self.windows.get_mut(&key).and_then(|window| window.forget(longest, now)) {
                Some(until) => self.review.push(Reverse((until, key))),
                None => drop(self.windows.remove(&key)),
            }
        }
        trim(&mut self.windows);
        self.review.peek().map(|Reverse((at, _))| *at)
    }
}

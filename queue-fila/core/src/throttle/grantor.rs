//! The one place that counts a throttle's deliveries, for all queues.
//!
//! A token may be spent from when it comes free until it runs out, and counts until a window W after
//! that. It comes free only when fewer than N earlier ones count, so no W holds more than N
//! deliveries.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use foldhash::HashMap;

use super::{
    Bucket, Draw, Grant, Limit, Room, Stamp,
    window::{Quota, Window},
};
use crate::{Micros, Millis, table::trim};

/// A new grantor waits out windows up to this long. Longer ones have their grants committed.
const LONGEST_PAUSE: Millis = 10_000;
/// The most buckets of one throttle. Messages of further keys wait for one to be freed.
const BUCKETS: usize = 1_000_000;
/// How soon a queue asks again when it is behind another in line.
const IN_LINE: Micros = 1000;
/// The most buckets freed by one call.
const SLICE: usize = 4096;

/// The committed terms of one throttle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terms {
    /// All of these hold.
    pub limits: Vec<Limit>,
    /// The longest that a token lasts.
    pub lease: Millis,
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

    /// Forgets a throttle.
    pub fn withdraw(&mut self, name: &str) {
        self.throttles.remove(name);
    }

    /// Answers the leader of `queue`. A throttle that it does not know has no room.
    pub fn draw(&mut self, queue: u64, draw: &Draw, now: Micros) -> Grant {
        let times = self.times(draw, EPOCH + now);
        let Times { now, lease, .. } = times;
        for refund in &draw.refunds {
            self.refund(refund.buckets.buckets().iter(), refund.count, refund.stamp);
        }
        let stamp = Stamp { term: self.term, at: now + lease, renewed: false };
        let mut grant = Grant { lease, stamp, ..Grant::default() };
        for want in &draw.wants {
            let refunded =
                want.unused.filter(|old| self.refund(draw.buckets(want), want.count, *old));
            let room = |bucket: &Bucket| match self.throttles.get_mut(&bucket.throttle) {
                Some(account) => {
                    account.room(&bucket.key, refunded.is_none().then_some(queue), times)
                }
                None => 0,
            };
            let count = draw.buckets(want).map(room).fold(want.count.into(), u64::min);
            let slack = Terms::COMMIT_SLACK * 1000;
            let covered = refunded.is_some_and(|old| !old.renewed && stamp.at < old.at + slack);
            grant.stamp.renewed |= covered;
            let mut free_at = now;
            for bucket in draw.buckets(want) {
                let Some(account) = self.throttles.get_mut(&bucket.throttle) else {
                    grant.rooms.push(Room { count: 1, wait: 10 * IN_LINE });
                    continue;
                };
                let (opens, room) = account.take(&bucket.key, queue, count, times);
                free_at = free_at.max(opens);
                grant.rooms.push(room);
                if count > 0 && !covered && account.terms.commit_span().is_some() {
                    grant.to_commit.push((bucket.clone(), count as u32));
                }
            }
            grant.granted.push(count as u32);
            grant.waits.push(free_at - now);
        }
        grant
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
        stamp: Stamp,
    ) -> bool {
        let refund = |bucket: &Bucket| {
            let account = self.throttles.get_mut(&bucket.throttle)?;
            let at = stamp.at.next_multiple_of(account.terms.grain());
            account.windows.get_mut(&bucket.key)?.refund(at, count.into()).then_some(())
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
            usage.at_limit += u64::from(window.room(&account.quotas, now) == 0);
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
        let crowded = self.windows.len() >= BUCKETS && !self.windows.contains_key(key);
        self.paused_until.checked_sub(now).filter(|wait| *wait > 0).or(crowded.then_some(1_000_000))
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

    /// Counts `count` tokens for `queue`. Gives when they come free, and what it can hope for next.
    fn take(&mut self, key: &Arc<str>, queue: u64, count: u64, times: Times) -> (Micros, Room) {
        let Times { now, ahead, lease } = times;
        let room =
            |count: u64, wait: Micros| Room { count: count.clamp(1, u32::MAX.into()) as u32, wait };
        if let Some(wait) = self.barred(key, now) {
            return (now, room(1, wait));
        }
        let expiry = (now + lease).next_multiple_of(self.terms.grain());
        let quotas = std::mem::take(&mut self.quotas);
        let window = self.window(key, now);
        // Earlier tokens that are still out may be given back, so it is worth asking again after.
        let settled = window.last_expiry().map(|at| at + lease).filter(|at| *at > now);
        let mut free_at = now;
        if count > 0 {
            free_at = window.opens_at(&quotas, count);
            window.record(expiry, count);
            window.leave_line(queue);
        }
        let next = match window.room(&quotas, now + ahead) {
            0 => {
                let opens = window.opens_at(&quotas, 1);
                window.join_line(queue, opens + lease);
                let ask_at = settled.unwrap_or(Micros::MAX).min(opens - ahead);
                room(window.room(&quotas, opens + ahead), ask_at - now)
            }
            left => room(left, if window.is_turn_of(queue) { 0 } else { IN_LINE }),
        };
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

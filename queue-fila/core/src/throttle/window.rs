//! The recent grants of one bucket, and which queue is next in line for it.

use std::collections::VecDeque;

use crate::Micros;

/// At most `count` grants, each counted until `span` after it runs out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Quota {
    pub(super) count: u64,
    pub(super) span: Micros,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    /// When each grant runs out, in that order, and the running total before it.
    grants: VecDeque<(Micros, u64)>,
    total: u64,
    /// The queues that found it full, in that order, each with the time its claim lapses.
    waiters: Vec<(u64, Micros)>,
    /// Nothing is granted before then.
    pub(super) held_until: Micros,
    pub(super) reservation: Option<Reservation>,
}

/// Room that cheaper messages must leave, for one that waits for several buckets at once.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reservation {
    pub(super) queue: u64,
    pub(super) cost: u32,
    pub(super) lapses: Micros,
}

impl Window {
    /// How many tokens can be granted at `now`.
    pub(super) fn room(&self, quotas: &[Quota], now: Micros) -> u64 {
        let room = |quota: &Quota| {
            let first = self.grants.partition_point(|(at, _)| at + quota.span <= now);
            let used = self.grants.get(first).map_or(0, |(_, before)| self.total - before);
            quota.count.saturating_sub(used)
        };
        quotas.iter().map(room).min().unwrap_or(u64::MAX)
    }

    /// When it will have room for `count` tokens.
    pub(super) fn opens_at(&self, quotas: &[Quota], count: u64) -> Micros {
        let opens = |quota: &Quota| {
            let over = self
                .grants
                .partition_point(|(_, before)| self.total - before + count > quota.count);
            over.checked_sub(1).map_or(0, |last| self.grants[last].0 + quota.span)
        };
        quotas.iter().map(opens).max().unwrap_or(0)
    }

    /// Counts `count` tokens that run out at `at`. Few grants run out later, so this is cheap.
    pub(super) fn record(&mut self, at: Micros, count: u64) {
        let index =
            self.grants.iter().rposition(|(other, _)| *other < at).map_or(0, |last| last + 1);
        let (next, before) = self.grants.get(index).copied().unwrap_or((Micros::MAX, self.total));
        if next != at {
            self.grants.insert(index, (at, before));
        }
        self.grants.range_mut(index + 1..).for_each(|(_, before)| *before += count);
        self.total += count;
    }

    /// When the last of its tokens runs out.
    pub(super) fn last_expiry(&self) -> Option<Micros> {
        self.grants.back().map(|(at, _)| *at)
    }

    /// Takes back `count` unused tokens that were recorded from `at`, if they still count.
    pub(super) fn refund(&mut self, at: Micros, count: u64) -> bool {
        let Ok(index) = self.grants.binary_search_by_key(&at, |(at, _)| *at) else { return false };
        let after = self.grants.get(index + 1).map_or(self.total, |(_, before)| *before);
        if after - self.grants[index].1 < count {
            return false;
        }
        self.grants.range_mut(index + 1..).for_each(|(_, before)| *before -= count);
        self.total -= count;
        true
    }

    /// Drops the grants that no quota counts any more, and says when the last of the rest goes.
    pub(super) fn forget(&mut self, longest: Micros, now: Micros) -> Option<Micros> {
        while self.grants.pop_front_if(|(at, _)| *at + longest <= now).is_some() {}
        self.waiters.retain(|(_, lapses)| now < *lapses);
        let claims = self.waiters.iter().map(|(_, lapses)| *lapses);
        let claims = claims.chain(self.reservation.map(|it| it.lapses).filter(|at| now < *at));
        let claims = claims.chain(Some(self.held_until).filter(|until| now < *until));
        self.grants.back().map(|(at, _)| at + longest).into_iter().chain(claims).max()
    }

    /// Whether no other queue has waited longer. Without this, the queue whose timer fires first
    /// would take every token.
    pub(super) fn is_turn_of(&self, queue: u64) -> bool {
        self.waiters.first().is_none_or(|(first, _)| *first == queue)
    }

    /// When the claim of the first in line lapses.
    pub(super) fn first_claim(&self) -> Option<Micros> {
        self.waiters.first().map(|(_, lapses)| *lapses)
    }

    pub(super) fn join_line(&mut self, queue: u64, lapses: Micros) {
        match self.waiters.iter_mut().find(|(waiting, _)| *waiting == queue) {
            Some(claim) => claim.1 = lapses,
            None => self.waiters.push((queue, lapses)),
        }
    }

    pub(super) fn leave_line(&mut self, queue: u64) {
        self.waiters.retain(|(waiting, _)| *waiting != queue);
    }
}

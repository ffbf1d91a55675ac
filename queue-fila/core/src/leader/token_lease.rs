//! How long a queue's tokens must last, from the times that its draws and commits take.

use crate::{Micros, Millis, Policy};

/// No token lasts longer.
const LONGEST: Millis = 60_000;
/// For how long the committed bound must have been too high before it is lowered.
const LOWER_AFTER: Micros = 60_000_000;
/// Allows for timers that ring late.
const SLACK: Micros = 2000;

#[derive(Debug, Default)]
pub(super) struct TokenLease {
    /// From a draw to its answer, less its wait at the grantor. The leader cannot tell when in that
    /// time it was decided, so a token must last this long after it comes free.
    round_trip: Estimate,
    /// From a draw to the commit of its leases.
    commit: Estimate,
    /// The latest draw that `commit` has been told of.
    sampled: Micros,
    too_high_since: Option<Micros>,
}

impl TokenLease {
    pub(super) fn answered(&mut self, asked_at: Micros, now: Micros) {
        self.round_trip.sample(now.saturating_sub(asked_at));
    }

    /// A draw counts once, however many leases it has.
    pub(super) fn committed(&mut self, asked_at: Micros, now: Micros) {
        if asked_at > self.sampled {
            self.sampled = asked_at;
            self.commit.sample(now.saturating_sub(asked_at));
        }
    }

    /// The [`lease`](crate::Draw::lease) and [`ahead`](crate::Draw::ahead) of the next draw.
    pub(super) fn plan(&self, policy: &Policy) -> (Micros, Micros) {
        let lease = self.needed(policy).min(policy.max_token_lease * 1000);
        (lease, lease.saturating_sub(self.shortest(policy)))
    }

    /// A better bound to commit than the policy's, if there is one. It moves in doublings, and down
    /// only slowly, so that it is seldom written.
    pub(super) fn better_bound(&mut self, policy: &Policy, now: Micros) -> Option<Millis> {
        let (needed, least) = (self.needed(policy).div_ceil(1000), policy.min_token_lease.max(1));
        let doublings = if needed > least { (needed * 3 / 2).div_ceil(least) } else { 1 };
        let bound = (least * doublings.next_power_of_two()).min(LONGEST);
        if bound >= policy.max_token_lease {
            self.too_high_since = None;
            return (needed > policy.max_token_lease).then_some(bound);
        }
        (now >= *self.too_high_since.get_or_insert(now) + LOWER_AFTER).then_some(bound)
    }

    fn shortest(&self, policy: &Policy) -> Micros {
        self.round_trip.upper().max(policy.min_token_lease * 1000)
    }

    fn needed(&self, policy: &Policy) -> Micros {
        self.commit.upper().max(self.shortest(policy)).min(LONGEST * 1000)
    }
}

/// A smoothed time and its deviation, kept as TCP keeps its round trip.
#[derive(Debug, Default)]
struct Estimate(Option<(Micros, Micros)>);

impl Estimate {
    fn sample(&mut self, time: Micros) {
        let Some((mean, deviation)) = self.0 else { return self.0 = Some((time, 0)) };
        // One stall must not lengthen many leases. A lasting change still gets through, in doublings.
        let time = time.min(2 * self.upper());
        self.0 = Some(((7 * mean + time) / 8, (3 * deviation + mean.abs_diff(time)) / 4));
    }

    /// A time that few samples pass.
    fn upper(&self) -> Micros {
        self.0.map_or(0, |(mean, deviation)| mean + (4 * deviation).max(mean / 4) + SLACK)
    }
}

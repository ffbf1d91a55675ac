//! The throttles of all queues by name, derived from their definitions, and the committed grants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use felix_fila_wire::fila::settings::{Limit, Selector, Throttle};
use fila_core::{Millis, Terms};

use super::{change::Granted, definition::Definition};

/// How many records a bucket keeps of the grants that only its longest window still counts.
const SLICES: Millis = 256;

#[derive(Debug, Default)]
pub(crate) struct Throttles(BTreeMap<String, Named>);

/// Everything under one name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Named {
    pub(crate) by: Vec<Selector>,
    pub(crate) skip_missing: bool,
    pub(crate) by_cost: bool,
    /// What each declaration says, by queue.
    queues: BTreeMap<String, BTreeSet<Term>>,
    /// How many queues have each of those.
    all: BTreeMap<Term, usize>,
    pub(crate) grants: Grants,
    /// Until when workers have had buckets held. Those whose time is over are dropped now and then.
    pub(crate) holds: BTreeMap<String, Millis>,
}

/// A limit, its token lease, and whether an operator set it.
type Term = (Limit, Millis, bool);

/// Committed tokens by time and bucket. A checkpoint shares them.
pub(crate) type Grants = Arc<BTreeMap<(Millis, String), u64>>;

impl Named {
    /// The limits that apply: for each window, the lowest count that anyone gave.
    pub(crate) fn limits(&self) -> Vec<Limit> {
        let mut limits: Vec<Limit> = self.all.keys().map(|(limit, ..)| *limit).collect();
        limits.sort_by_key(|limit| (limit.window_ms, limit.count));
        limits.dedup_by_key(|limit| limit.window_ms);
        limits
    }

    pub(crate) fn terms(&self) -> Terms {
        let limit = |limit: Limit| fila_core::Limit { count: limit.count, window: limit.window_ms };
        let lease = self.all.keys().map(|(_, lease, _)| *lease).max().unwrap_or_default();
        Terms {
            limits: self.limits().into_iter().map(limit).collect(),
            lease,
            by_cost: self.by_cost,
        }
    }

    /// The lowest count that an operator has set.
    pub(crate) fn operator_count(&self) -> Option<u32> {
        self.all.keys().filter(|(.., is_set)| *is_set).map(|(limit, ..)| limit.count).min()
    }

    pub(crate) fn queues(&self) -> impl ExactSizeIterator<Item = &String> {
        self.queues.keys()
    }

    fn is_keyed_like(&self, throttle: &Throttle) -> bool {
        (&self.by, self.skip_missing, self.by_cost) == keying(throttle)
    }
}

impl Throttles {
    pub(crate) fn get(&self, name: &str) -> Option<&Named> {
        self.0.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Named)> {
        self.0.iter()
    }

    /// A throttle of `definition` whose name has another key there or on another queue.
    pub(crate) fn conflict<'a>(&self, definition: &'a Definition) -> Option<&'a Throttle> {
        let all = || definition.all_throttles().map(|(throttle, _)| throttle);
        all().find(|one| {
            let differs = |other: &Throttle| keying(other) != keying(one);
            let elsewhere = |named: &Named| {
                !named.is_keyed_like(one) && named.queues().any(|queue| *queue != definition.name)
            };
            all().any(|other| other.name == one.name && differs(other))
                || self.get(&one.name).is_some_and(elsewhere)
        })
    }

    /// Follows a change of one queue, and gives the throttles whose terms changed with it.
    pub(crate) fn replace(
        &mut self,
        old: Option<&Definition>,
        new: Option<&Definition>,
    ) -> Vec<String> {
        let names = [old, new].into_iter().flatten().flat_map(Definition::all_throttles);
        let names: BTreeSet<&String> = names.map(|(throttle, _)| &throttle.name).collect();
        let Some(queue) = new.or(old).map(|definition| &definition.name) else { return Vec::new() };
        let mut changed = Vec::new();
        for name in names {
            let named = self.0.entry(name.clone()).or_default();
            let before = (named.terms(), named.operator_count());
            for term in named.queues.remove(queue).unwrap_or_default() {
                named.all.entry(term).and_modify(|queues| *queues -= 1);
            }
            let mine = new.into_iter().flat_map(Definition::all_throttles);
            for (throttle, lease) in mine.filter(|(throttle, _)| throttle.name == *name) {
                (named.by, named.skip_missing) = (throttle.by.clone(), throttle.skip_missing);
                named.by_cost = throttle.cost;
                let mut set =
                    new.into_iter().flat_map(|queue| queue.settings.throttles.iter().flatten());
                let is_set = set.any(|one| one == throttle);
                let terms = throttle.limits.iter().map(|limit| (*limit, lease, is_set));
                named.queues.entry(queue.clone()).or_default().extend(terms);
            }
            for term in named.queues.get(queue).into_iter().flatten() {
                *named.all.entry(*term).or_default() += 1;
            }
            named.all.retain(|_, queues| *queues > 0);
            if (named.terms(), named.operator_count()) != before {
                changed.push(name.clone());
            }
            if named.queues.is_empty() {
                self.0.remove(name);
            }
        }
        changed
    }

    /// Dates the grants that are later than `time` at that time.
    pub(crate) fn rewind(&mut self, time: Millis) {
        for grants in self.0.values_mut().map(|named| Arc::make_mut(&mut named.grants)) {
            for ((_, key), count) in grants.split_off(&(time + 1, String::new())) {
                *grants.entry((time, key)).or_default() += count;
            }
        }
    }

    pub(crate) fn hold(&mut self, time: Millis, throttle: &str, key: String, until: Millis) {
        let Some(Named { holds, .. }) = self.0.get_mut(throttle) else { return };
        let before = holds.len();
        holds.entry(key).and_modify(|old| *old = until.max(*old)).or_insert(until);
        if holds.len() > before && holds.len().is_power_of_two() {
            holds.retain(|_, until| time < *until);
        }
    }

    pub(crate) fn record(&mut self, time: Millis, granted: Granted) {
        let Some(named) = self.0.get_mut(&granted.throttle) else { return };
        let terms = named.terms();
        let span = terms.commit_span().unwrap_or_default();
        let (grants, slice) = (Arc::make_mut(&mut named.grants), (span / SLICES).max(1));
        if grants.last_key_value().is_some_and(|((last, _), _)| last / slice < granted.at / slice) {
            let shorter = terms.limits.iter().rev().nth(1).map_or(0, |limit| limit.window);
            merge(grants, time.saturating_sub(shorter + terms.lease), slice);
        }
        *grants.entry((granted.at, granted.key)).or_default() += granted.count;
        while let Some(oldest) = grants.first_entry().filter(|oldest| oldest.key().0 + span <= time)
        {
            oldest.remove();
        }
    }
}

/// What all declarations of one name must agree on.
fn keying(throttle: &Throttle) -> (&Vec<Selector>, bool, bool) {
    (&throttle.by, throttle.skip_missing, throttle.cost)
}

/// Dates the grants of each whole `slice` before `end` at that slice's end, which only makes them
/// count for longer. Otherwise a busy bucket would have a record for each second of its window.
fn merge(grants: &mut BTreeMap<(Millis, String), u64>, end: Millis, slice: Millis) {
    let Some(((first, _), _)) = grants.first_key_value() else { return };
    for number in (first / slice).max((end / slice).saturating_sub(2 * SLICES))..end / slice {
        let (after, until) = (number * slice, (number + 1) * slice);
        let within = (after + 1, String::new())..(until, String::new());
        for ((_, key), count) in Vec::from_iter(grants.extract_if(within, |_, _| true)) {
            *grants.entry((until, key)).or_default() += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_window_keeps_few_records_and_each_grant_at_least_as_long() {
        const DAY: Millis = 86_400_000;
        let limits = [60_000, DAY].map(|window_ms| ((Limit { count: 1, window_ms }, 20, true), 1));
        let named = Named { all: limits.into(), ..Named::default() };
        let (mut throttles, end) = (Throttles([("t".into(), named)].into()), 2 * DAY);
        for at in (1000..=end).step_by(1000) {
            throttles.record(at, Granted { throttle: "t".into(), key: "k".into(), at, count: 1 });
        }
        let grants = &throttles.0["t"].grants;
        assert!(grants.len() < 1100, "{}", grants.len());
        let within = |window| -> u64 {
            grants.iter().filter(|((at, _), _)| at + window > end).map(|(_, count)| count).sum()
        };
        assert_eq!(within(60_000), 60);
        assert!((86_400..86_400 + 86_400 / SLICES + 2).contains(&within(DAY)), "{}", within(DAY));
    }
}

//! No window of a throttle has more deliveries than its limit, by the times that they carry.

use std::collections::BTreeMap;

use super::{Lives, Rule, Violations};
use crate::history::{Event, Millis, Record};

pub(super) fn check(records: &[Record], lives: &Lives, found: &mut Violations) {
    for record in records {
        let Event::Throttle { queues, by_key, count, window, until } = &record.event else {
            continue;
        };
        let mut buckets = BTreeMap::<&str, Vec<Millis>>::new();
        for (_, lease) in lives.values().flat_map(|life| &life.leases) {
            if queues.contains(&lease.queue)
                && lease.buried_at.is_none()
                && lease.released_at < *until
            {
                let bucket = if *by_key { lease.key.as_str() } else { "" };
                buckets.entry(bucket).or_default().push(lease.released_at);
            }
        }
        for mut times in buckets.into_values() {
            times.sort_unstable();
            for (first, last) in times.iter().zip(times.iter().skip(*count)) {
                if last - first < *window {
                    let (many, span) = (count + 1, last - first);
                    let what = format!("{queues:?} released {many} within {span} ms of {first}");
                    found.add(Rule::OverThrottle, what);
                }
            }
        }
    }
}

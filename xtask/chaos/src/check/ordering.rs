//! In an ordering group, a message is first delivered only after the one before it is acked or
//! dead-lettered, and messages keep the order in which their producer sent them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Life, Lives, Rule, Violations};
use crate::history::{Event, Record};
use crate::queues::ORDERED;

pub(super) fn check(records: &[Record], lives: &Lives, found: &mut Violations) {
    let confirmed = records.iter().filter_map(|record| match record.event {
        Event::Enqueue { id, .. } => id,
        _ => None,
    });
    let confirmed: BTreeSet<_> = confirmed.collect();
    let (mut last_life, mut last_number) = (BTreeMap::new(), BTreeMap::new());
    for (id, life) in lives {
        let Some((_, lease)) = life.leases.first().filter(|(_, lease)| lease.queue == ORDERED)
        else {
            continue;
        };
        if let Some((before, earlier)) = last_life.insert(&lease.key, (id, life))
            && !waits_for(life, earlier)
        {
            found.add(Rule::OutOfOrder, format!("{id:?} was delivered before {before:?} was done"));
        }
        // One that its producer gave up on may arrive at any time.
        if confirmed.contains(id)
            && last_number.insert(&lease.key, lease.number) > Some(lease.number)
        {
            found.add(Rule::OutOfOrder, format!("{id:?} is behind a message that was sent later"));
        }
    }
}

fn waits_for(life: &Life, earlier: &Life) -> bool {
    let Some((arrived, first)) = life.leases.first().filter(|(_, lease)| lease.buried_at.is_none())
    else {
        return true;
    };
    let mut leases = earlier.leases.iter().map(|(_, lease)| lease);
    let overlaps =
        leases.clone().any(|lease| lease.buried_at.is_none() && lease.token > first.token);
    !overlaps
        && match leases.find_map(|lease| lease.buried_at) {
            Some(buried_at) => buried_at <= first.released_at,
            None => earlier.may_be_acked_before(*arrived),
        }
}

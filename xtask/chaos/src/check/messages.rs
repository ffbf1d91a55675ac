//! No confirmed enqueue is lost, none yields two ids, and nothing comes from nowhere.
//!
//! A message that moves to another queue has one id there too, and it is there that it is acked.
//! A record of the topic counts as an enqueue to each queue that is bound to its stream.

use std::collections::{BTreeMap, BTreeSet};

use super::{Lives, Rule, Topic, Violations};
use crate::history::{Event, Id, Micros, Record};
use crate::queues::{MOVED, MOVING};

/// A message's queue and number.
type Name<'a> = (&'a str, u64);

pub(super) fn check(
    records: &[Record],
    topic: &Topic,
    lives: &Lives,
    is_over: bool,
    found: &mut Violations,
) {
    let (mut sent, mut confirmed) = (BTreeSet::<Name>::new(), BTreeSet::new());
    let (mut named, mut acked) = (BTreeSet::<(Name, Id)>::new(), BTreeSet::new());
    for record in records {
        let Event::Enqueue { queue, number, id, outcome } = &record.event else { continue };
        let awaited = (if queue == MOVING { MOVED } else { queue }, *number);
        sent.extend(outcome.may_have_happened().then_some(awaited));
        confirmed.extend(id.map(|_| awaited));
        named.extend(id.map(|id| ((queue.as_str(), *number), id)));
    }
    for (name, is_owed) in topic.messages() {
        sent.insert(name);
        confirmed.extend(is_owed.then_some(name));
    }
    for (id, life) in lives {
        for (_, lease) in &life.leases {
            match lease.number.map(|number| (lease.queue.as_str(), number)) {
                Some(name) if sent.contains(&name) => {
                    named.insert((name, *id));
                    acked.extend(life.may_be_acked_before(Micros::MAX).then_some(name));
                }
                Some(name) => {
                    found.add(Rule::FromNowhere, format!("{name:?} was refused or never sent"))
                }
                None => found.add(Rule::FromNowhere, format!("{id:?} has a damaged payload")),
            }
        }
    }
    for name in confirmed.difference(&acked).filter(|_| is_over) {
        found.add(Rule::Lost, format!("{name:?} was confirmed, and never acked"));
    }
    let (mut ids, mut names) = (BTreeMap::new(), BTreeMap::new());
    for (name, id) in named {
        if let Some(other) = ids.insert(name, id) {
            found.add(Rule::TwoIds, format!("{name:?} is both {other:?} and {id:?}"));
        }
        if let Some(other) = names.insert(id, name) {
            found.add(Rule::TwoIds, format!("{id:?} is both {other:?} and {name:?}"));
        }
    }
}

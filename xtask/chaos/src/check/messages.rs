//! No confirmed enqueue is lost, none yields two ids, and nothing comes from nowhere.

use std::collections::{BTreeMap, BTreeSet};

use super::{Lives, Rule, Violations};
use crate::history::{Event, Id, Micros, Record};

pub(super) fn check(records: &[Record], lives: &Lives, is_over: bool, found: &mut Violations) {
    let (mut sent, mut named) = (BTreeSet::new(), BTreeSet::<(u64, Id)>::new());
    for record in records {
        let Event::Enqueue { queue, number, id, outcome } = &record.event else { continue };
        if outcome.may_have_happened() {
            sent.insert((queue, *number));
        }
        let Some(id) = id else { continue };
        named.insert((*number, *id));
        if is_over && !lives.get(id).is_some_and(|life| life.may_be_acked_before(Micros::MAX)) {
            let what =
                format!("message {number} was confirmed as {id:?} in {queue}, and never acked");
            found.add(Rule::Lost, what);
        }
    }
    for (id, life) in lives {
        for (_, lease) in &life.leases {
            match lease.number {
                Some(number) if sent.contains(&(&lease.queue, number)) => {
                    _ = named.insert((number, *id))
                }
                Some(number) => found.add(
                    Rule::FromNowhere,
                    format!(
                        "{} delivered message {number}, which it refused or was never sent",
                        lease.queue
                    ),
                ),
                None => found.add(Rule::FromNowhere, format!("{id:?} has a damaged payload")),
            }
        }
    }
    let (mut ids, mut numbers) = (BTreeMap::new(), BTreeMap::new());
    for (number, id) in named {
        if let Some(other) = ids.insert(number, id) {
            found.add(Rule::TwoIds, format!("message {number} is both {other:?} and {id:?}"));
        }
        if let Some(other) = numbers.insert(id, number) {
            found.add(Rule::TwoIds, format!("{id:?} is both message {other} and {number}"));
        }
    }
}

//! The run did enough to mean something, recovered, and was as quick as its case demands.

use std::collections::BTreeMap;
use std::fmt;

use super::{Lives, Rule, Violations, streams};
use crate::history::{Event, History, Micros, Outcome, Record, TopicEvent};
use crate::plan::Case;

const SECOND: Micros = 1_000_000;
const FAILOVER: Micros = 3 * SECOND;

#[derive(Default)]
pub(super) struct Figures {
    confirmed: usize,
    deliveries: usize,
    leader_changes: usize,
    failed_calls: usize,
    events: usize,
    records: usize,
    /// The time from each SIGKILL until every queue had confirmed a later enqueue, or every
    /// subscription had a later event.
    failovers: Vec<Micros>,
}

pub(super) fn check(history: &History, lives: &Lives, found: &mut Violations) -> Figures {
    let (case, records) = (history.plan.case, &history.records[..]);
    let (mut figures, mut leaders, mut left) = (Figures::default(), BTreeMap::new(), None);
    for record in records {
        match &record.event {
            Event::Enqueue { outcome: Outcome::Done, .. } => figures.confirmed += 1,
            Event::Deliver(_) => figures.deliveries += 1,
            Event::Topic(TopicEvent::Stored { .. }) => figures.records += 1,
            Event::Leader { group, node } => {
                let before = leaders.insert(group, node);
                figures.leader_changes += usize::from(before.is_some_and(|before| before != node));
            }
            Event::Drained { left: count } => left = Some(*count),
            Event::Trouble { what } => found.add(Rule::Trouble, what.clone()),
            Event::Killed { node } if case == Case::Failover => {
                let took = resumption(records, record.end);
                figures.failovers.push(took);
                if took > FAILOVER {
                    let what =
                        format!("enqueues resumed {} ms after node {node} died", took / 1000);
                    found.add(Rule::SlowFailover, what);
                }
            }
            _ => {}
        }
    }
    let (events, failovers) = streams::check(history, found);
    figures.events = events;
    figures.failovers.extend(failovers);
    if history.plan.has_felix() && events < 1000 {
        found.add(Rule::TooLittle, "fewer than 1000 events were received".into());
    }
    let mut failures: Vec<_> = records.iter().filter_map(|record| failure(&record.event)).collect();
    figures.failed_calls = failures.len();
    if case == Case::Rolling {
        failures.extend(leases_taken_early(lives));
        failures.into_iter().for_each(|what| found.add(Rule::FailedCall, what));
    }
    let least = if case == Case::Random { 10_000 } else { 1000 };
    if figures.confirmed < least {
        found.add(Rule::TooLittle, format!("fewer than {least} enqueues were confirmed"));
    }
    if figures.leader_changes == 0 {
        found.add(Rule::TooLittle, "no leader changed".into());
    }
    match left {
        Some(0) => {}
        Some(left) => found.add(Rule::NotDrained, format!("{left} messages were left")),
        None => found.add(Rule::NotDrained, "the run did not get that far".into()),
    }
    figures
}

/// How long after `time` the last queue confirmed an enqueue that was sent since.
fn resumption(records: &[Record], time: Micros) -> Micros {
    let mut firsts = BTreeMap::new();
    for record in records.iter().filter(|record| record.start >= time) {
        if let Event::Enqueue { queue, outcome, .. } = &record.event {
            let end = if *outcome == Outcome::Done { record.end } else { Micros::MAX };
            firsts.entry(queue).and_modify(|first| *first = end.min(*first)).or_insert(end);
        }
    }
    firsts.into_values().max().unwrap_or(Micros::MAX).saturating_sub(time)
}

fn failure(event: &Event) -> Option<String> {
    let (call, outcome) = match event {
        Event::Failed { call, error } => return Some(format!("{call}: {error}")),
        Event::Enqueue { outcome, .. } => ("enqueue", outcome),
        Event::Settle { outcome, .. } => ("settle", outcome),
        Event::Write { outcome, .. } => ("write", outcome),
        Event::Topic(TopicEvent::Publish { outcome, .. }) => ("publish", outcome),
        _ => return None,
    };
    matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_))
        .then(|| format!("{call}: {outcome:?}"))
}

/// The leases that were lost although they were the newest, and were settled at once.
fn leases_taken_early<'a>(lives: &'a Lives) -> impl Iterator<Item = String> + 'a {
    lives.iter().flat_map(|(id, life)| {
        let early = life.settlements.iter().filter(|one| {
            let mut leases = life.leases.iter();
            *one.outcome == Outcome::LeaseLost
                && !life.was_superseded(one)
                && leases.any(|(at, lease)| lease.token == one.token && one.start < at + SECOND)
        });
        early.map(move |one| format!("{:?} of {id:?} found its lease lost", one.action))
    })
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            confirmed,
            deliveries,
            leader_changes,
            failed_calls,
            events,
            records,
            failovers,
        } = self;
        write!(f, "{confirmed} enqueues, {deliveries} deliveries, {events} events, ")?;
        write!(
            f,
            "{records} records, {leader_changes} leader changes, {failed_calls} failed calls"
        )?;
        let millis: Vec<_> = failovers.iter().map(|took| took / 1000).collect();
        if millis.is_empty() { Ok(()) } else { write!(f, ", failovers of {millis:?} ms") }
    }
}

//! Every confirmed record is in the topic once, where its confirmation says. Bound queues and
//! subscribers get what the topic has, in its order.

use std::collections::{BTreeMap, BTreeSet};

use super::{Lives, Rule, Violations};
use crate::history::{Event, Outcome, Record, Route, TopicEvent, TopicRecord};

/// The fewest records that each publisher must have had confirmed.
const LEAST: usize = 100;

/// What a history says of the topic.
#[derive(Default)]
pub(super) struct Topic<'a> {
    /// The calls that published each number. Each publisher sent its numbers in rising order.
    publishes: BTreeMap<u64, Vec<Publish<'a>>>,
    /// Its records in order, each with whether the run waited for it to be passed on.
    stored: Vec<(&'a TopicRecord, bool)>,
    /// A run that was cut short has not read them, or not all.
    is_read: bool,
    bindings: Vec<(&'a str, &'a [String])>,
    subscribers: BTreeMap<&'a str, Subscriber<'a>>,
}

struct Publish<'a> {
    via: Route,
    stream: &'a String,
    seq: Option<u64>,
    outcome: &'a Outcome,
}

#[derive(Default)]
struct Subscriber<'a> {
    streams: &'a [String],
    received: Vec<&'a TopicRecord>,
    gaps: usize,
}

impl<'a> Topic<'a> {
    pub(super) fn new(records: &'a [Record]) -> Self {
        let mut this = Self::default();
        for record in records {
            let Event::Topic(event) = &record.event else { continue };
            match event {
                TopicEvent::Bound { queue, streams } => this.bindings.push((queue, streams)),
                TopicEvent::Subscribed { subscriber, streams } => {
                    this.subscribers.entry(subscriber).or_default().streams = streams;
                }
                &TopicEvent::Publish { via, ref stream, number, seq, ref outcome } => {
                    let publish = Publish { via, stream, seq, outcome };
                    this.publishes.entry(number).or_default().push(publish);
                }
                TopicEvent::Receive { subscriber, record } => {
                    this.subscribers.entry(subscriber).or_default().received.push(record);
                }
                TopicEvent::Gap { subscriber } => {
                    this.subscribers.entry(subscriber).or_default().gaps += 1;
                }
                TopicEvent::Stored { record, is_late } => this.stored.push((record, !is_late)),
                TopicEvent::Read => this.is_read = true,
            }
        }
        this
    }

    /// The queue and the number of each message that a binding may have made, and whether it must.
    pub(super) fn messages(&self) -> Vec<((&'a str, u64), bool)> {
        let stored =
            self.stored.iter().filter_map(|(it, is_owed)| Some((&it.stream, it.number?, *is_owed)));
        let sent = self.publishes.iter().flat_map(|(number, calls)| {
            let calls = calls.iter().filter(|call| call.outcome.may_have_happened());
            calls.map(|call| (call.stream, *number, false))
        });
        let records = stored.chain(sent.filter(|_| !self.is_read));
        let messages = records.flat_map(|(stream, number, is_owed)| {
            let bound = self.bindings.iter().filter(move |(_, streams)| streams.contains(stream));
            bound.map(move |(queue, _)| ((*queue, number), is_owed))
        });
        messages.collect()
    }

    pub(super) fn check(&self, lives: &Lives, found: &mut Violations) {
        self.check_contents(found);
        self.check_publishes(found);
        self.check_queue_order(lives, found);
        for (name, subscriber) in &self.subscribers {
            self.check_subscriber(subscriber, |rule, what| {
                found.add(rule, format!("{name} {what}"))
            });
        }
    }

    fn check_contents(&self, found: &mut Violations) {
        let (mut numbers, mut lasts) = (BTreeSet::new(), BTreeMap::new());
        for (record, _) in &self.stored {
            let mut calls =
                record.number.and_then(|it| self.publishes.get(&it)).into_iter().flatten();
            if !calls.any(|call| *call.stream == record.stream && call.outcome.may_have_happened())
            {
                let what = format!("the topic has {record:?}, which was refused or never sent");
                found.add(Rule::FromNowhere, what);
            } else if !numbers.insert(record.number) {
                found.add(Rule::Doubled, format!("the topic has {record:?} a second time"));
            }
            let last = lasts.insert(&record.stream, record.seq).unwrap_or(0);
            if record.seq != last + 1 {
                found.add(Rule::OutOfOrder, format!("the topic has {record:?} after seq {last}"));
            }
        }
    }

    fn check_publishes(&self, found: &mut Violations) {
        let stored: BTreeSet<_> = self.stored.iter().map(|(record, _)| *record).collect();
        let (mut confirmed, mut lasts) = (BTreeMap::<Route, usize>::new(), BTreeMap::new());
        for (&number, calls) in &self.publishes {
            for &Publish { via, stream, seq, .. } in calls {
                *confirmed.entry(via).or_default() += usize::from(seq.is_some());
                let Some(seq) = seq else { continue };
                let record = TopicRecord { stream: stream.clone(), seq, number: Some(number) };
                if self.is_read && !stored.contains(&record) {
                    found.add(
                        Rule::Lost,
                        format!("{via:?} confirmed {record:?}, which the topic lacks"),
                    );
                }
                // A repeat has the place of whichever call came first.
                if calls.len() == 1 && lasts.insert((via, stream), seq) > Some(seq) {
                    let what = format!("{record:?} is ahead of one sent before it through {via:?}");
                    found.add(Rule::OutOfOrder, what);
                }
            }
        }
        for (via, _) in confirmed.into_iter().filter(|(_, count)| *count < LEAST) {
            found.add(Rule::TooLittle, format!("{via:?} confirmed fewer than {LEAST} records"));
        }
    }

    /// A queue's ids rise in the order in which it took its messages.
    fn check_queue_order(&self, lives: &Lives, found: &mut Violations) {
        let places: BTreeMap<_, _> = self.stored.iter().map(|(it, _)| it.number).zip(0..).collect();
        let mut lasts = BTreeMap::new();
        for (id, life) in lives {
            if let Some((_, lease)) = life.leases.first()
                && self.bindings.iter().any(|(queue, _)| *queue == lease.queue)
                && let Some(place) = places.get(&lease.number)
                && lasts.insert(&lease.queue, place) > Some(place)
            {
                let what = format!("{id:?} of {} is behind a later record", lease.queue);
                found.add(Rule::OutOfOrder, what);
            }
        }
    }

    fn check_subscriber(&self, subscriber: &Subscriber, mut report: impl FnMut(Rule, String)) {
        let own = self.stored.iter().filter(|(it, _)| subscriber.streams.contains(&it.stream));
        let stored: BTreeSet<_> = own.clone().map(|(record, _)| *record).collect();
        let mut lasts = BTreeMap::new();
        for record in &subscriber.received {
            let last = lasts.entry(&record.stream).or_insert(0);
            if record.seq <= *last {
                report(Rule::Reordered, format!("gave {record:?} after seq {last}"));
            }
            *last = record.seq.max(*last);
            if self.is_read && !stored.contains(record) {
                report(Rule::FromNowhere, format!("gave {record:?}, which is none of its records"));
            }
        }
        let received: BTreeSet<_> = subscriber.received.iter().collect();
        for (record, _) in own.filter(|(record, is_owed)| *is_owed && !received.contains(record)) {
            report(Rule::Skipped, format!("never gave {record:?}"));
        }
        if subscriber.gaps > 0 {
            report(Rule::Skipped, format!("gave {} gaps", subscriber.gaps));
        }
    }
}

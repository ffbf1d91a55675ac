//! What the clients of a topic were told, and the promises that it must keep.
//!
//! Every publish is answered in the end, so the answers say what the topic has held, trimmed or not.
//! Readers and bound queues are compared with that.

use std::collections::{BTreeMap, BTreeSet};

use felix_fila_wire::{
    fila::{Delivery, MessageId, topics::TopicReport},
    name::Pattern,
    topic::Appended,
};
use tokio::time::Instant;

use crate::{
    history::{Serial, serial_of},
    trace::{self, violation},
};

/// The most that a record counts for against a size limit, besides its payload.
const OVERHEAD: u64 = 80;

#[derive(Default)]
pub(crate) struct TopicHistory {
    /// By serial.
    records: Vec<Record>,
    positions: BTreeMap<u64, Serial>,
    /// The record that each message of a bound queue has, by queue and number.
    messages: BTreeMap<(&'static str, u64), Serial>,
    reports: Vec<(TopicReport, Instant)>,
}

struct Record {
    publisher: u64,
    stream: &'static str,
    key: String,
    len: u64,
    sent_at: Instant,
    is_confirmed: bool,
    /// Its position and its sequence number, once anyone has been told them.
    place: Option<(u64, u64)>,
}

/// What a reader got.
pub(crate) enum Got {
    /// The record at this position, or the end of the topic.
    Position(u64),
    /// A gap, with its count if that is of the reader's own records, and the topic's `first` position
    /// just after.
    Gap { missed: Option<u64>, first: u64 },
}

/// One binding of a queue, of which each ended before the next.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) from: u64,
    /// Its first records may have been trimmed before it was made.
    pub(crate) may_start_late: bool,
    /// The topic drops what it still needs.
    pub(crate) may_skip: bool,
}

impl TopicHistory {
    /// The serial of a record that `publisher` is about to send.
    pub(crate) fn publish(
        &mut self,
        publisher: u64,
        stream: &'static str,
        key: &str,
        len: usize,
    ) -> Serial {
        let (key, len, sent_at) = (key.into(), len as u64, Instant::now());
        let record =
            Record { publisher, stream, key, len, sent_at, is_confirmed: false, place: None };
        self.records.push(record);
        self.records.len() as Serial - 1
    }

    /// The records of one append are confirmed.
    pub(crate) fn confirmed(&mut self, serials: &[Serial], first: Appended) {
        trace::note(format_args!("records {serials:?} are confirmed as {first:?}"));
        for (behind, &serial) in (0..).zip(serials) {
            let record = &mut self.records[serial as usize];
            record.is_confirmed = true;
            let stream = record.stream;
            self.place(serial, stream, first.position + behind, first.seq + behind);
        }
    }

    /// An answer or a page has shown where a record is.
    pub(crate) fn place(&mut self, serial: Serial, stream: &str, position: u64, seq: u64) {
        let Some(record) = self.records.get_mut(serial as usize).filter(|it| it.stream == stream)
        else {
            return violation(format!("nobody sent the record at {position} to {stream}"));
        };
        let known = *record.place.get_or_insert((position, seq));
        if known != (position, seq) {
            violation(format!("record {serial} is at both {known:?} and {:?}", (position, seq)));
        }
        let other = *self.positions.entry(position).or_insert(serial);
        if other != serial {
            violation(format!("position {position} has both record {other} and record {serial}"));
        }
    }

    pub(crate) fn delivered(&mut self, queue: &'static str, delivery: &Delivery) {
        let (id @ MessageId { seq, .. }, serial) = (delivery.id, serial_of(&delivery.payload));
        trace::note(format_args!("record {serial} is delivered by {queue} as {id}"));
        let key = self.records.get(serial as usize).map(|record| &record.key);
        if key.is_none() || key != delivery.fairness_key.as_ref() {
            return violation(format!("{id} has a payload or a key that nobody published"));
        }
        let other = *self.messages.entry((queue, seq)).or_insert(serial);
        if other != serial {
            violation(format!("{id} is the id of both record {other} and record {serial}"));
        }
    }

    pub(crate) fn reported(&mut self, report: &TopicReport) {
        self.reports.push((report.clone(), Instant::now()));
    }

    /// Requires that the positions before `end` have the confirmed records and no others, each stream
    /// numbered from 1 and each publisher's in order.
    pub(crate) fn check_log(&self, end: u64) -> Result<(), String> {
        let (mut seqs, mut last_serials) = (BTreeMap::new(), BTreeMap::new());
        if let Some((position, _)) = self.positions.range(end..).next() {
            return Err(format!("the topic ends at {end}, and had a record at {position}"));
        }
        for position in 1..end {
            let Some((serial, record)) = self.at(position).filter(|(_, it)| it.is_confirmed) else {
                return Err(format!("no confirmed record has position {position}"));
            };
            let seq = *seqs.entry(record.stream).and_modify(|seq| *seq += 1).or_insert(1);
            if record.place != Some((position, seq)) {
                return Err(format!("record {serial} is not number {seq} of its stream"));
            }
            if let Some(later) =
                last_serials.insert(record.publisher, serial).filter(|it| *it > serial)
            {
                return Err(format!("record {serial} comes after its publisher's {later}"));
            }
        }
        Ok(())
    }

    /// Requires that no report showed a record trimmed that was within both limits. Ages count only
    /// if the `clocks_agree`.
    pub(crate) fn check_trimming(&self, clocks_agree: bool) -> Result<(), String> {
        for (report, at) in &self.reports {
            let last = report.first_position - 1;
            let Some((_, record)) = self.at(last) else { continue };
            let [retention_ms, max_bytes] =
                [report.settings.retention_ms, report.settings.max_bytes]
                    .map(Option::unwrap_or_default);
            let since = (last..report.next_position).filter_map(|position| self.at(position));
            let bytes: u64 = since.map(|(_, record)| record.len + OVERHEAD).sum();
            // Records go by whole blocks, and no clock steps by more than an hour unless it jumps.
            let is_over = bytes + max_bytes / 4 > max_bytes;
            let slack_ms = if clocks_agree { 1 } else { 3_600_000 };
            let is_old = (*at - record.sent_at).as_millis() as u64 + slack_ms >= retention_ms;
            if !is_over && !is_old {
                return Err(format!("position {last} was trimmed within both limits"));
            }
        }
        Ok(())
    }

    /// Requires that a reader of `streams` got each of their records once and in order, or else a gap
    /// for those that were trimmed.
    pub(crate) fn check_reader(
        &self,
        streams: Option<&Pattern>,
        got: &[Got],
    ) -> Result<(), String> {
        let (mut next, mut gap) = (1, None);
        for got in got {
            match *got {
                Got::Gap { missed, first } => {
                    let before: Option<u64> = gap.map_or(Some(0), |(missed, _)| missed);
                    gap = Some((before.zip(missed).map(|(one, other)| one + other), first));
                }
                Got::Position(position) if position < next => {
                    return Err(format!("it got position {position} after {}", next - 1));
                }
                Got::Position(position) => {
                    let skipped = self.matching(streams, next..position);
                    let (missed, first) = gap.unwrap_or((Some(0), 0));
                    if let Some(kept) = skipped.iter().find(|it| **it >= first) {
                        return Err(format!("it skipped position {kept} with no gap for it"));
                    } else if gap.take().is_some() && first <= next {
                        return Err(format!("it got a gap at {next}, where nothing was trimmed"));
                    } else if missed.is_some_and(|missed| missed != skipped.len() as u64) {
                        return Err(format!("its gap before {position} counts {missed:?} wrongly"));
                    } else if self.at(position).is_some_and(|(_, it)| !matches(streams, it)) {
                        return Err(format!("it got position {position}, of another stream"));
                    }
                    next = position + 1;
                }
            }
        }
        Ok(())
    }

    /// Requires that the messages of `queue`, by their numbers, are the records of `streams` from the
    /// start of each span on, and for the last one up to `end`. Gives their number.
    pub(crate) fn check_queue(
        &self,
        queue: &'static str,
        streams: Option<&Pattern>,
        spans: &[Span],
        end: u64,
    ) -> Result<u64, String> {
        // Nothing says which binding made a message, so this follows each that may have: a span, and
        // the position that it goes on from.
        let mut ways = BTreeSet::from([(0, spans[0].from)]);
        let mut step = |position: u64, lowest_span: usize| {
            let oldest = ways.first().map_or(spans.len(), |(span, _)| *span);
            let later = (oldest + 1..spans.len()).map(|span| (span, spans[span].from));
            let leads_there = |&(span, next): &(usize, u64)| {
                let Span { from, may_start_late, may_skip } = spans[span];
                let may_skip = may_skip || (may_start_late && next == from);
                (span >= lowest_span && next <= position)
                    && (may_skip || self.matching(streams, next..position).is_empty())
            };
            let open = ways.iter().copied().chain(later).filter(leads_there);
            ways = open.map(|(span, _)| (span, position + 1)).collect();
            !ways.is_empty()
        };
        let (mut count, mut last) = (0, 0);
        for ((_, seq), serial) in self.messages.range((queue, 0)..=(queue, u64::MAX)) {
            let record = &self.records[*serial as usize];
            let Some((position, _)) = record.place.filter(|_| matches(streams, record)) else {
                return Err(format!("its message {seq} has record {serial}, which is not for it"));
            };
            if !step(position, 0) {
                return Err(format!("its message {seq} has position {position}, after {last}"));
            }
            (count, last) = (count + 1, position);
        }
        let is_whole = step(end, spans.len() - 1);
        is_whole.then_some(count).ok_or_else(|| format!("it lacks records after position {last}"))
    }

    fn at(&self, position: u64) -> Option<(Serial, &Record)> {
        self.positions.get(&position).map(|serial| (*serial, &self.records[*serial as usize]))
    }

    fn matching(&self, streams: Option<&Pattern>, positions: std::ops::Range<u64>) -> Vec<u64> {
        positions.filter(|it| self.at(*it).is_some_and(|(_, it)| matches(streams, it))).collect()
    }
}

fn matches(streams: Option<&Pattern>, record: &Record) -> bool {
    streams.is_none_or(|pattern| pattern.matches(record.stream))
}

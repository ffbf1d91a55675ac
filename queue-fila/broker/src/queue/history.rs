//! The last hour of a queue, for charts.
//!
//! Only a commit changes what is shown, so each commit notes it, and an idle queue keeps nothing.

use std::collections::{BTreeMap, VecDeque};

use felix_fila_wire::fila::admin::Reading;
use fila_core::{Counters, Ledger, Millis, Side};

const PERIOD: Millis = 10_000;
const SPAN: Millis = 3_600_000;

/// One entry for each period with a commit, and one from before the span.
#[derive(Debug, Default)]
pub(crate) struct History(VecDeque<Entry>);

#[derive(Debug)]
struct Entry {
    /// Its age is left at 0.
    reading: Reading,
    oldest: Option<Millis>,
}

impl History {
    pub(crate) fn record(&mut self, now: Millis, ledger: &Ledger, counted: Counters) {
        let at = (now + 1).next_multiple_of(PERIOD);
        while self.0.pop_back_if(|last| last.reading.at > at).is_some() {}
        while self.0.get(1).is_some_and(|second| second.reading.at + SPAN <= at) {
            self.0.pop_front();
        }
        let so_far = self.0.pop_back_if(|last| last.reading.at == at);
        let so_far = so_far.map_or_else(Reading::default, |entry| entry.reading);
        let messages = ledger.messages(Side::Main);
        // The few leases of dead letters count too, since telling them apart takes a look at each.
        let in_flight = (ledger.image().leases.len() as u64).min(messages.len());
        let reading = Reading {
            at,
            depth: messages.len() - in_flight,
            in_flight,
            oldest_age_ms: 0,
            enqueued: so_far.enqueued + counted.enqueued,
            acked: so_far.acked + counted.acked,
            failed: so_far.failed + counted.nacked + counted.expired,
        };
        self.0.push_back(Entry { reading, oldest: messages.first().map(|(_, it)| it.enqueued_at) });
    }

    /// One reading for each period that has ended, from its first entry on.
    pub(crate) fn readings(&self, now: Millis) -> impl Iterator<Item = Reading> {
        let ends = self.0.iter().skip(1).map(|next| next.reading.at).chain([Millis::MAX]);
        self.0.iter().zip(ends).flat_map(move |(Entry { reading, oldest }, end)| {
            let first = reading.at.max(now.saturating_sub(SPAN).next_multiple_of(PERIOD));
            (first..end.min(now + 1)).step_by(PERIOD as usize).map(move |at| {
                let idle = Reading { enqueued: 0, acked: 0, failed: 0, ..*reading };
                let oldest_age_ms = oldest.map_or(0, |oldest| at.saturating_sub(oldest));
                Reading { at, oldest_age_ms, ..if at == reading.at { *reading } else { idle } }
            })
        })
    }
}

/// Adds one queue's readings to those of others, by their times.
pub(crate) fn add_readings(
    sums: &mut BTreeMap<Millis, Reading>,
    more: impl IntoIterator<Item = Reading>,
) {
    for one in more {
        let sum = sums.entry(one.at).or_default();
        *sum = Reading {
            at: one.at,
            depth: sum.depth + one.depth,
            in_flight: sum.in_flight + one.in_flight,
            oldest_age_ms: sum.oldest_age_ms.max(one.oldest_age_ms),
            enqueued: sum.enqueued + one.enqueued,
            acked: sum.acked + one.acked,
            failed: sum.failed + one.failed,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_an_hour_and_fills_in_idle_periods() {
        let (mut history, ledger) = (History::default(), Ledger::default());
        let acked = Counters { acked: 1, ..Counters::default() };
        (0..2 * SPAN).step_by(5000).for_each(|now| history.record(now, &ledger, acked));
        assert_eq!(history.0.len(), 361);
        let acks: Vec<u64> = history.readings(2 * SPAN + 25_000).map(|it| it.acked).collect();
        assert_eq!((acks.len(), &acks[356..]), (360, &[2, 2, 0, 0][..]));
        assert_eq!(history.readings(9 * SPAN + 1).count(), 360);
    }
}

//! Felix: no reordering or repeat within an epoch, every loss is reported as a gap, and subscribers
//! of a killed broker receive again in time.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rule, Violations};
use crate::history::{Event, History, Micros, Place, StreamEvent};
use crate::plan::Case;

const FAILOVER: Micros = 15_000_000;

/// What one subscription yielded of one stream. A *turn* is a place in that sequence.
#[derive(Default)]
struct Feed {
    /// The turn of each event.
    events: BTreeMap<Place, usize>,
    /// The turns of the gaps of unknown size.
    unknown: BTreeSet<usize>,
    counted: Vec<(Place, u64)>,
    /// When each event arrived, and when its publish began.
    times: Vec<(Micros, Micros)>,
}

/// When each publish began, and where the broker said it put it.
type Published<'a> = BTreeMap<(&'a str, u64), (Micros, Option<Place>)>;

/// Gives the number of events received and, where it is judged, the slowest failover of each kill.
pub(super) fn check(history: &History, found: &mut Violations) -> (usize, Vec<Micros>) {
    let all = history.records.iter().filter_map(|record| match &record.event {
        Event::Stream(event) => Some((record, event)),
        _ => None,
    });
    let all: Vec<_> = all.collect();
    let all = all.iter().copied();
    let (mut published, mut kills, mut last) = (Published::new(), Vec::new(), 0);
    for (record, event) in all.clone() {
        match event {
            StreamEvent::Publish { stream, number, place } => {
                published.insert((stream, *number), (record.start, *place));
            }
            StreamEvent::Killed { .. } if history.plan.case == Case::FelixFailover => {
                kills.push(record.end)
            }
            StreamEvent::Drained { last: number } => last = *number,
            _ => {}
        }
    }
    let (mut received, mut slowest) = (0, vec![0; kills.len()]);
    for (_, event) in all.clone() {
        let StreamEvent::Subscribed { pattern, streams } = event else { continue };
        for stream in streams {
            let name = format!("{stream}, through {pattern},");
            let mut report = |rule, what| found.add(rule, format!("{name} {what}"));
            let yielded = all.clone().map(|(record, event)| (record.end, event));
            let feed = Feed::read(yielded, pattern, stream, &published, &mut report);
            let acked = published.range((&**stream, 0)..=(&**stream, last));
            feed.check_losses(acked.filter_map(|(_, (_, place))| *place), &mut report);
            for (&kill, slowest) in kills.iter().zip(&mut slowest) {
                let resumed = feed.times.iter().find(|(_, sent)| *sent >= kill);
                let took = resumed.map_or(Micros::MAX, |(arrived, _)| arrived.saturating_sub(kill));
                *slowest = took.max(*slowest);
                if took > FAILOVER {
                    report(Rule::SlowFailover, format!("was silent for {} ms", took / 1000));
                }
            }
            received += feed.times.len();
        }
    }
    (received, slowest)
}

impl Feed {
    fn read<'a>(
        all: impl Iterator<Item = (Micros, &'a StreamEvent)>,
        own_pattern: &str,
        own_stream: &str,
        published: &Published,
        report: &mut impl FnMut(Rule, String),
    ) -> Self {
        let (mut feed, mut numbers) = (Self::default(), BTreeSet::new());
        for (turn, (arrived, event)) in all.enumerate() {
            match *event {
                StreamEvent::Gap { ref pattern, ref stream, counted }
                    if pattern == own_pattern
                        && stream.as_ref().is_none_or(|one| one == own_stream) =>
                {
                    feed.unknown.extend(counted.is_none().then_some(turn));
                    feed.counted.extend(counted);
                }
                StreamEvent::Receive { ref pattern, ref stream, place, number }
                    if pattern == own_pattern && stream == own_stream =>
                {
                    let is_late = feed.events.range(place..=(place.0, u64::MAX)).next().is_some();
                    if is_late || !numbers.insert(number) {
                        report(Rule::Reordered, format!("gave {place:?} late or again"));
                    }
                    feed.events.insert(place, turn);
                    match number.and_then(|number| published.get(&(own_stream, number))) {
                        Some((sent, acked)) if acked.is_none_or(|acked| acked == place) => {
                            feed.times.push((arrived, *sent));
                        }
                        _ => {
                            report(Rule::FromNowhere, format!("gave what nobody put at {place:?}"))
                        }
                    }
                }
                _ => {}
            }
        }
        feed
    }

    /// An event existed if it was `acked`, or if a later one of its epoch was received.
    fn check_losses(
        &self,
        acked: impl Iterator<Item = Place>,
        report: &mut impl FnMut(Rule, String),
    ) {
        let lasts: BTreeMap<u64, u64> = self.events.keys().copied().collect();
        let implied =
            lasts.iter().flat_map(|(&epoch, &last)| (1..last).map(move |seq| (epoch, seq)));
        let lost: BTreeSet<Place> =
            acked.chain(implied).filter(|one| !self.events.contains_key(one)).collect();
        for place @ (epoch, seq) in lost {
            let is_counted = |&((of, first), count): &(Place, u64)| {
                of == epoch && (first..first + count).contains(&seq)
            };
            let before =
                self.events.range((epoch, 0)..place).next_back().map_or(0, |(_, turn)| *turn);
            let after = self.events.range(place..=(epoch, u64::MAX)).next().map(|(_, turn)| *turn);
            let gap = self.unknown.range(before..).next();
            let is_covered = gap.is_some_and(|gap| after.is_none_or(|after| *gap < after));
            if !is_covered && !self.counted.iter().any(is_counted) {
                report(Rule::SilentLoss, format!("lost {place:?} with no gap"));
            }
        }
    }
}

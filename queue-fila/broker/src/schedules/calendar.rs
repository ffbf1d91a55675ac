//! When a schedule ticks.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use felix_fila_wire::fila::{
    limits::{SPAN_MS, check_range, of_field},
    schedules::SHORTEST_MS,
};
use fila_core::Millis;
use jiff::{Timestamp, tz::TimeZone};

use super::Stored;

/// The longest cron expression or name of a zone.
const TEXT_BYTES: u64 = 512;
/// The most ticks of a cron expression that are counted at a time.
const COUNTED: usize = 100;

pub(crate) enum Calendar {
    Every { period: Millis, phase: Millis },
    Cron(Box<Cron>, TimeZone),
}

impl Calendar {
    pub(crate) fn of(Stored { terms, anchor, .. }: &Stored) -> Result<Self, String> {
        for (field, text) in [("cron", &terms.cron), ("tz", &terms.tz)] {
            let length = text.as_ref().map(|text| text.len() as u64);
            of_field(field, check_range("its length", length, 1, TEXT_BYTES))?;
        }
        let zone = terms.tz.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name.trim())
                .map_err(|_| format!("tz: {name:?} is not a zone such as Europe/Lisbon"))
        })?;
        match (&terms.cron, terms.every_ms) {
            (Some(text), None) => {
                // Each local time runs once, whether daylight saving skips it or repeats it.
                let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::All);
                let cron = parser.sloppy_ranges(true).build().parse(text);
                Ok(Self::Cron(Box::new(cron.map_err(|why| format!("cron: {why}"))?), zone))
            }
            (None, Some(period)) => {
                of_field(
                    "every_ms",
                    check_range("the period in ms", Some(period), SHORTEST_MS, SPAN_MS),
                )?;
                Ok(Self::Every { period, phase: anchor % period })
            }
            _ => Err("a schedule needs one of cron and every_ms".into()),
        }
    }

    /// The first tick that is later than `time`.
    pub(crate) fn after(&self, time: Millis) -> Option<Millis> {
        match self {
            Self::Every { period, phase } => Some(time + period - (time + period - phase) % period),
            Self::Cron(cron, zone) => {
                let second =
                    Timestamp::from_millisecond((time - time % 1000).try_into().ok()?).ok()?;
                let next =
                    cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false);
                next.ok()?.timestamp().as_millisecond().try_into().ok()
            }
        }
    }

    /// The ticks from `first` on, which is one.
    pub(crate) fn from(&self, first: Option<Millis>) -> impl Iterator<Item = Millis> {
        std::iter::successors(first, |tick| self.after(*tick))
    }

    /// How many ticks there are from `first`, which is one, to `last`.
    pub(super) fn count(&self, first: Millis, last: Millis) -> u64 {
        match self {
            Self::Every { period, .. } => 1 + last.saturating_sub(first) / period,
            Self::Cron(..) => {
                self.from(Some(first)).take(COUNTED).take_while(|tick| *tick <= last).count() as u64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use felix_fila_wire::fila::schedules::ScheduleTerms;

    use super::*;

    fn runs(cron: &str, tz: &str, after: &str, count: usize) -> Vec<String> {
        let terms =
            ScheduleTerms { cron: Some(cron.into()), tz: Some(tz.into()), ..Default::default() };
        let calendar = Calendar::of(&Stored { terms, ..Stored::default() }).unwrap();
        let first = calendar.after(after.parse::<Timestamp>().unwrap().as_millisecond() as u64);
        let text =
            |tick| Timestamp::from_millisecond(tick as i64).unwrap().to_string()[5..16].into();
        calendar.from(first).take(count).map(text).collect()
    }

    #[test]
    fn a_skipped_local_time_runs_just_after_the_change_and_a_repeated_one_once() {
        let zone = "America/New_York";
        let spring = runs("30 2 * * *", zone, "2027-03-13T00:00Z", 3);
        assert_eq!(spring, ["03-13T07:30", "03-14T07:00", "03-15T06:30"]);
        let autumn = runs("30 1 * * *", zone, "2027-11-07T00:00Z", 2);
        assert_eq!(autumn, ["11-07T05:30", "11-08T06:30"]);
        let often = runs("*/30 * * * *", zone, "2027-11-07T04:59:59.999Z", 3);
        assert_eq!(often, ["11-07T05:00", "11-07T05:30", "11-07T07:00"]);
        let within_the_repeat = runs("30 1 * * *", zone, "2027-11-07T06:10Z", 1);
        assert_eq!(within_the_repeat, ["11-08T06:30"]);
    }

    #[test]
    fn expressions_are_read_as_cron_reads_them() {
        let monday = "2027-01-04T10:00Z";
        assert_eq!(runs(" 0  9 * * mon-fri", "utc", monday, 1), ["01-05T09:00"]);
        assert_eq!(runs("@weekly", "UTC", monday, 1), ["01-10T00:00"]);
        assert_eq!(runs("0 0 6 * 7", "UTC", monday, 2), ["01-06T00:00", "01-10T00:00"]);
        assert_eq!(runs("0 0 30 2 *", "UTC", monday, 1), [""; 0]);
    }
}

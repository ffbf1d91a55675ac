//! A queue's schedules as its leader has them, ahead of the ledger, and which is due next.
//!
//! A tick's message and the record that it has run go into one batch, so it has both or neither.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use felix_fila_wire::fila::{Code, NewMessage, WireError, limits::ERROR_BYTES};
use fila_core::{Command, Millis, Schedule, Seq, Ticks};

use super::{Calendar, Edit, Stored, no_such_schedule};
use crate::{
    clock::FUTURE,
    format::content::Content,
    limits::{self, within},
};

/// A tick that is this late fell into downtime, even if this node was up.
const LATE: Millis = 60_000;
/// The wait before a refused tick is tried again.
const RETRY: Millis = 1000;

#[derive(Default)]
pub(crate) struct Timetable {
    entries: BTreeMap<Arc<str>, Entry>,
    wakes: BTreeSet<(Millis, Arc<str>)>,
    /// What the driver must write to the open batch.
    pub(crate) commands: Vec<Command<Content>>,
    /// The ticks that have been run, missed and skipped since the driver last took these.
    pub(crate) counts: [u64; 3],
}

struct Entry {
    schedule: Arc<Schedule>,
    /// When to look at it. There is no time while its tick is on its way into the queue.
    wake: Option<Millis>,
    /// Its next tick has been refused.
    is_refused: bool,
}

/// A schedule's message on its way into the queue.
pub(crate) struct Firing {
    name: Arc<str>,
    terms: Arc<str>,
    time: Millis,
    /// What follows once it is in, unless it is run by hand.
    sequel: Option<Sequel>,
}

struct Sequel {
    next: Option<Millis>,
    caught_up: u32,
}

/// A firing with its message, and the key whose job that is.
pub(crate) type Run = (Firing, NewMessage, Option<String>);

impl Timetable {
    pub(crate) fn new(schedules: &BTreeMap<Arc<str>, Arc<Schedule>>, now: Millis) -> Self {
        let mut timetable = Self::default();
        for (name, schedule) in schedules {
            // One that was planned by a clock that has since been corrected is planned afresh.
            let is_wrong = schedule.ticks.planned_at > now + FUTURE;
            let wake = schedule.ticks.next.map(|next| if is_wrong { now } else { next });
            timetable.put(name, Entry { schedule: schedule.clone(), wake, is_refused: false });
        }
        timetable
    }

    pub(crate) fn next_wake(&self) -> Option<Millis> {
        self.wakes.first().map(|(at, _)| *at)
    }

    /// Changes a schedule, or gives the message of one that is run by hand.
    pub(crate) fn edit(
        &mut self,
        name: &Arc<str>,
        edit: Edit,
        now: Millis,
    ) -> Result<Option<Run>, WireError> {
        let old = self.entries.get(name).map(|entry| entry.schedule.clone());
        let before = old.as_deref().map(Stored::of).transpose().map_err(WireError::invalid)?;
        let mut stored = match (edit, before.clone().zip(old.as_deref())) {
            (Edit::Create(terms, owner), None) => {
                within("the number of schedules", self.entries.len() + 1, limits::SCHEDULES)?;
                Stored { terms: *terms, owner, paused: false, anchor: now }
            }
            (Edit::Create(..), Some(_)) => {
                let why = format!("the queue has a schedule \"{name}\" already");
                return Err(WireError::refused(Code::EXISTS, why));
            }
            (_, None) => return Err(no_such_schedule(name)),
            (Edit::Update(changes), Some((mut stored, _))) => {
                stored.terms.merge(*changes);
                stored
            }
            (Edit::SetPaused(paused), Some((stored, _))) => Stored { paused, ..stored },
            (Edit::Delete, Some(_)) => {
                self.take(name);
                self.commands.push(Command::Schedule(name.clone(), None));
                return Ok(None);
            }
            (Edit::Run, Some((stored, schedule))) => {
                return run(name, schedule, stored, now, None)
                    .map(Some)
                    .map_err(WireError::invalid);
            }
        };
        let timing = |it: &Stored| {
            (it.terms.cron.clone(), it.terms.tz.clone(), it.terms.every_ms, it.paused)
        };
        let mut ticks = old.map(|old| old.ticks.clone()).unwrap_or_default();
        stored.check(name).map_err(WireError::invalid)?;
        if before.as_ref().is_none_or(|before| timing(before) != timing(&stored)) {
            if before.is_some_and(|before| before.terms.every_ms != stored.terms.every_ms) {
                stored.anchor = now;
            }
            let next = Calendar::of(&stored).map_err(WireError::invalid)?.after(now);
            if next.is_none() && !stored.paused {
                return Err(WireError::invalid("cron: no time to come matches it"));
            }
            ticks = Ticks {
                next: next.filter(|_| !stored.paused),
                planned_at: now,
                caught_up: 0,
                ..ticks
            };
        }
        let terms = serde_json::to_string(&stored).expect("it has only string keys").into();
        let (wake, schedule) = (ticks.next, Arc::new(Schedule { terms, ticks }));
        self.commands.push(Command::Schedule(name.clone(), Some(schedule.clone())));
        self.put(name, Entry { schedule, wake, is_refused: false });
        Ok(None)
    }

    /// Looks at the schedule that is due first, and gives its message if its tick is to be run. The
    /// node has been up since `started_at`.
    pub(crate) fn tick(
        &mut self,
        (started_at, now): (Millis, Millis),
        is_unfinished: impl Fn(Seq) -> bool,
    ) -> Option<Run> {
        let (_, name) = self.wakes.pop_first()?;
        let entry = self.entries.get_mut(&name)?;
        entry.wake = None;
        let (schedule, is_refused) = (entry.schedule.clone(), entry.is_refused);
        let (mut ticks, due) = (schedule.ticks.clone(), schedule.ticks.next?);
        let read = Stored::of(&schedule).and_then(|stored| Ok((Calendar::of(&stored)?, stored)));
        let (calendar, stored) = read.map_err(|why| self.refuse(&name, &why, now + LATE)).ok()?;

        let is_overdue = due < started_at.max(now.saturating_sub(LATE));
        let caught_up = if is_overdue { ticks.caught_up + 1 } else { 0 };
        let (next, mut given_up) = (calendar.after(due), [0; 2]);
        let is_one_too_many = !is_refused && caught_up > stored.terms.catch_up.unwrap_or(1);
        // The next downtime counts anew.
        let caught_up = if next.is_some_and(|next| next <= now) { caught_up } else { 0 };
        (ticks.next, ticks.caught_up) = if ticks.planned_at > now + FUTURE {
            (calendar.after(now), 0)
        } else if is_one_too_many {
            given_up[0] = calendar.count(due, now);
            (calendar.after(now), 0)
        } else if is_refused && next.is_some_and(|next| next <= now) {
            given_up[0] = 1;
            (next, caught_up)
        } else if stored.terms.skip_overlap == Some(true)
            && ticks.last.is_some_and(|(_, seq)| is_unfinished(seq))
        {
            given_up[1] = 1;
            (next, caught_up)
        } else {
            let run = run(&name, &schedule, stored, due, Some(Sequel { next, caught_up }));
            return run.map_err(|why| self.refuse(&name, &why, now + LATE)).ok();
        };
        let [missed, skipped] = given_up;
        (self.counts[1], self.counts[2]) = (self.counts[1] + missed, self.counts[2] + skipped);
        (ticks.missed, ticks.skipped) = (ticks.missed + missed, ticks.skipped + skipped);
        self.record(&name, Ticks { planned_at: now, ..ticks });
        None
    }

    /// Whether a firing is still what its schedule asks for.
    pub(crate) fn is_current(&self, firing: &Firing) -> bool {
        let is_next = |Entry { schedule, .. }: &Entry| {
            Arc::ptr_eq(&schedule.terms, &firing.terms) && schedule.ticks.next == Some(firing.time)
        };
        firing.sequel.is_none() || self.entries.get(&firing.name).is_some_and(is_next)
    }

    /// Takes what became of a firing that [is current](Self::is_current).
    pub(crate) fn fired(&mut self, firing: Firing, outcome: Result<Seq, &str>, now: Millis) {
        let Firing { name, time, sequel, .. } = firing;
        let Some(entry) = self.entries.get(&name) else { return };
        let ticks = entry.schedule.ticks.clone();
        match (outcome, sequel) {
            (Ok(seq), sequel) => {
                self.counts[0] += 1;
                // A run by hand must not hide the last tick's job from `skip_overlap`.
                let last = if sequel.is_some() { Some((time, seq)) } else { ticks.last };
                let Sequel { next, caught_up } =
                    sequel.unwrap_or(Sequel { next: ticks.next, caught_up: ticks.caught_up });
                let runs = ticks.runs + 1;
                self.record(
                    &name,
                    Ticks { next, planned_at: now, caught_up, last, runs, error: None, ..ticks },
                );
            }
            (Err(why), Some(Sequel { next, .. })) => {
                self.refuse(&name, why, next.unwrap_or(Millis::MAX).min(now + RETRY));
            }
            (Err(_), None) => {}
        }
    }

    fn refuse(&mut self, name: &Arc<str>, why: &str, retry_at: Millis) {
        let Some(ticks) = self.entries.get(name).map(|it| it.schedule.ticks.clone()) else {
            return;
        };
        let error = Some(why[..why.floor_char_boundary(ERROR_BYTES)].into());
        if ticks.error != error {
            self.record(name, Ticks { error, ..ticks });
        }
        if let Some(entry) = self.take(name) {
            self.put(name, Entry { wake: Some(retry_at), is_refused: true, ..entry });
        }
    }

    fn record(&mut self, name: &Arc<str>, ticks: Ticks) {
        let Some(terms) = self.entries.get(name).map(|it| it.schedule.terms.clone()) else {
            return;
        };
        self.commands.push(Command::Ticked(name.clone(), Box::new(ticks.clone())));
        let (wake, schedule) = (ticks.next, Arc::new(Schedule { terms, ticks }));
        self.put(name, Entry { schedule, wake, is_refused: false });
    }

    fn put(&mut self, name: &Arc<str>, entry: Entry) {
        self.take(name);
        self.wakes.extend(entry.wake.map(|at| (at, name.clone())));
        self.entries.insert(name.clone(), entry);
    }

    fn take(&mut self, name: &Arc<str>) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        entry.wake.map(|at| self.wakes.remove(&(at, name.clone())));
        Some(entry)
    }
}

fn run(
    name: &Arc<str>,
    schedule: &Schedule,
    stored: Stored,
    time: Millis,
    sequel: Option<Sequel>,
) -> Result<Run, String> {
    let firing = Firing { name: name.clone(), terms: schedule.terms.clone(), time, sequel };
    Ok((firing, stored.message(name, time)?, stored.owner))
}

#[cfg(test)]
mod tests {
    use felix_fila_wire::fila::schedules::ScheduleTerms;

    use super::*;

    const START: Millis = 1_800_000_000_000;

    /// One schedule that ticks from [`START`], every ten seconds unless `terms` say.
    fn timetable(terms: ScheduleTerms) -> Timetable {
        let (mut timetable, terms) = (
            Timetable::default(),
            ScheduleTerms { every_ms: terms.every_ms.or(Some(10_000)), ..terms },
        );
        timetable.edit(&"s".into(), Edit::Create(terms.into(), None), START).unwrap();
        timetable
    }

    impl Timetable {
        /// The seconds of the ticks that are run at second `now`, on a node up since `started`.
        fn run_at(&mut self, started: u64, now: u64, outcome: Result<Seq, &str>) -> Vec<u64> {
            let (times, mut run) = ((START + started * 1000, START + now * 1000), Vec::new());
            while self.next_wake().is_some_and(|at| at <= times.1) {
                let Some((firing, ..)) = self.tick(times, |seq| seq == 7) else { continue };
                assert!(self.is_current(&firing));
                run.push((firing.time - START) / 1000);
                self.fired(firing, outcome, times.1);
            }
            run
        }

        fn ticks(&self) -> &Ticks {
            &self.entries["s"].schedule.ticks
        }
    }

    #[test]
    fn a_failover_loses_no_tick_and_downtime_leaves_as_many_as_were_asked_for() {
        assert_eq!(timetable(ScheduleTerms::default()).run_at(0, 35, Ok(1)), [10, 20, 30]);
        for (catch_up, run) in [(None, &[10][..]), (Some(0), &[]), (Some(3), &[10, 20, 30])] {
            for started in [0, 504] {
                let mut timetable = timetable(ScheduleTerms { catch_up, ..Default::default() });
                assert_eq!(timetable.run_at(started, 505, Ok(1)), run);
                assert_eq!(timetable.ticks().missed, 50 - run.len() as u64);
                assert_eq!(timetable.run_at(started, 510, Ok(1)), [510]);
            }
        }
    }

    #[test]
    fn each_downtime_in_a_row_runs_its_tick() {
        let mut timetable = timetable(ScheduleTerms::default());
        assert_eq!([11, 21, 31].map(|now| timetable.run_at(now, now, Ok(1))), [[10], [20], [30]]);
    }

    #[test]
    fn a_long_refusal_is_no_downtime() {
        let terms =
            ScheduleTerms { every_ms: Some(500_000), catch_up: Some(0), ..Default::default() };
        let mut timetable = timetable(terms);
        timetable.run_at(0, 500, Err("full"));
        assert_eq!(timetable.run_at(0, 900, Ok(1)), [500]);
    }

    #[test]
    fn a_refused_tick_is_tried_until_the_next_and_then_missed() {
        let mut timetable = timetable(ScheduleTerms::default());
        assert_eq!([10, 10, 19].map(|now| timetable.run_at(0, now, Err("full")).len()), [1, 0, 1]);
        assert_eq!(
            (timetable.ticks().error.as_deref(), timetable.ticks().missed),
            (Some("full"), 0)
        );
        assert_eq!(timetable.run_at(0, 20, Ok(1)), [20]);
        assert_eq!((timetable.ticks().error.as_deref(), timetable.ticks().missed), (None, 1));
    }

    #[test]
    fn a_tick_can_give_way_to_an_unfinished_job() {
        let mut timetable =
            timetable(ScheduleTerms { skip_overlap: Some(true), ..Default::default() });
        assert_eq!(timetable.run_at(0, 30, Ok(7)), [10]);
        assert_eq!(timetable.ticks().skipped, 2);
        let (by_hand, ..) =
            timetable.edit(&"s".into(), Edit::Run, START + 31_000).unwrap().unwrap();
        timetable.fired(by_hand, Ok(8), START + 31_000);
        assert_eq!(timetable.run_at(0, 40, Ok(9)), [0; 0]);
    }

    #[test]
    fn a_change_while_a_tick_is_on_its_way_neither_loses_nor_doubles_it() {
        let (mut timetable, now) = (timetable(ScheduleTerms::default()), START + 10_000);
        let (firing, ..) = timetable.tick((START, now), |_| false).unwrap();
        let changes = ScheduleTerms { payload: Some("new".into()), ..Default::default() };
        timetable.edit(&"s".into(), Edit::Update(changes.into()), now + 1).unwrap();
        assert!(!timetable.is_current(&firing));
        assert_eq!(timetable.run_at(0, 11, Ok(1)), [10]);
    }

    #[test]
    fn a_corrected_clock_does_not_leave_a_schedule_in_the_future() {
        let mut wrong = timetable(ScheduleTerms::default());
        wrong.run_at(0, 86_400, Ok(1));
        let schedules = [("s".into(), wrong.entries["s"].schedule.clone())].into();
        let mut right = Timetable::new(&schedules, START + 605_000);
        assert_eq!([605, 610].map(|now| right.run_at(0, now, Ok(1))), [vec![], vec![610]]);
    }
}

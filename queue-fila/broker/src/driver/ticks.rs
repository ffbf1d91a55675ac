//! Running a queue's schedules.

use std::sync::Arc;

use felix_fila_wire::fila::{Enqueue, Response, WireError};
use fila_core::Micros;

use super::{Answer, Driver, intake::Source};
use crate::{
    queue::{ScheduleAnswer, Ticket},
    schedules::{Edit, Firing, Run},
};

/// The most schedules that are looked at in one turn, and that wait for the hook at a time.
const SLICE: usize = 256;
/// The longest sleep before a tick, since the wall clock may drift from the steady one.
const RECHECK: Micros = 60_000_000;

impl Driver {
    pub(super) fn edit_schedule(&mut self, name: &Arc<str>, edit: Edit, answer: ScheduleAnswer) {
        match self.timetable.edit(name, edit, self.clock.now().wall) {
            Ok(Some(run)) => self.fire(run, Some(answer)),
            outcome => self.open.push(Box::new(move || _ = answer.send(outcome.map(|_| None)))),
        }
        self.write_timetable();
    }

    /// Runs the ticks that are due, and says when to come again, with 0 for at once.
    pub(super) fn run_schedules(&mut self) -> Option<Micros> {
        self.timetable.next_wake()?;
        let now = self.clock.now();
        for _ in 0..SLICE {
            let wait = self.timetable.next_wake()?.saturating_sub(now.wall);
            if wait > 0 {
                return Some(now.mono + (wait * 1000).min(RECHECK));
            } else if self.firings >= SLICE {
                // The hook's return brings another turn.
                return None;
            } else if !self.has_room() {
                break;
            }
            let times = (now.wall.saturating_sub(now.mono / 1000), now.wall);
            let is_unfinished = |seq| self.queue.read(|it| self.leader.is_unfinished(it, seq));
            if let Some(run) = self.timetable.tick(times, is_unfinished) {
                self.fire(run, None);
            }
            self.write_timetable();
        }
        Some(0)
    }

    /// Writes what became of a firing into the batch that has its message.
    pub(super) fn fired(
        &mut self,
        firing: Firing,
        answer: Option<ScheduleAnswer>,
        response: Response,
    ) -> Answer {
        let outcome = match response {
            Response::Enqueued(mut results) => results.pop(),
            Response::Error(fault) => Some(Err(fault)),
            _ => None,
        };
        let outcome = outcome.unwrap_or_else(|| Err(WireError::invalid("it had no message")));
        let outcome = outcome.map(|accepted| accepted.id.seq);
        let plain = outcome.as_ref().copied().map_err(|fault| fault.message.as_str());
        self.timetable.fired(firing, plain, self.clock.now().wall);
        self.write_timetable();
        Box::new(move || _ = answer.map(|answer| answer.send(outcome.map(Some))))
    }

    fn fire(&mut self, (firing, message, owner): Run, answer: Option<ScheduleAnswer>) {
        self.firings += 1;
        let request = Enqueue { owner, messages: vec![message], ..Enqueue::default() };
        self.take_in(request, Ticket::default(), Source::Schedule(Box::new(firing), answer));
    }

    fn write_timetable(&mut self) {
        for command in self.timetable.commands.drain(..) {
            self.open_bytes += match &command {
                fila_core::Command::Schedule(_, Some(schedule)) => 256 + schedule.terms.len(),
                _ => 256,
            };
            self.leader.record(command, self.clock.now());
        }
        let counts = std::mem::take(&mut self.timetable.counts);
        for (outcome, count) in ["run", "missed", "skipped"].into_iter().zip(counts) {
            if count > 0 {
                self.metrics.ticked(outcome, count);
            }
        }
    }
}

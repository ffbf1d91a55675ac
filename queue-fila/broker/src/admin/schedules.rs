//! Changing and showing a queue's schedules, on the node that leads it.

use std::ops::Bound;

use felix_fila_wire::fila::{
    Code, MessageId, WireError,
    admin::{PAGE, Page},
    limits::check_name,
    schedules::ScheduleReport,
};
use fila_core::{Ledger, Schedule, Ticks};

use super::{Admin, internal, page};
use crate::{
    index_memory, limits,
    queue::{Input, Queue},
    schedules::{Calendar, Edit, Stored, no_such_schedule},
};

impl Admin {
    pub(super) async fn edit_schedule(
        &self,
        queue: &str,
        name: &str,
        edit: Edit,
    ) -> Result<ScheduleReport, WireError> {
        self.ask_schedule(queue, name, edit).await?;
        self.schedule(queue, name)
    }

    /// Has the queue's leader make an edit, and gives the message that it made, if any.
    pub(super) async fn ask_schedule(
        &self,
        queue: &str,
        name: &str,
        edit: Edit,
    ) -> Result<Option<MessageId>, WireError> {
        check_name("schedule", name).map_err(WireError::invalid)?;
        let (queue, _) = self.catalog.queue(queue)?;
        if let Edit::Create(terms, _) | Edit::Update(terms) = &edit {
            if terms.priority.is_some_and(|it| it != 0) && queue.config().order_by.is_some() {
                return Err(WireError::invalid("priority: the queue is ordered"));
            }
            if self.budgets.index.room(queue.read(Ledger::footprint), |_| true) == 0 {
                return Err(WireError::refused(Code::LIMIT, index_memory::FULL));
            }
        }
        let seq = queue.ask(|answer| Input::Schedule(name.into(), edit, answer)).await??;
        Ok(seq.map(|seq| queue.id(seq)))
    }

    pub(super) fn schedule(&self, queue: &str, name: &str) -> Result<ScheduleReport, WireError> {
        check_name("schedule", name).map_err(WireError::invalid)?;
        let (queue, _) = self.catalog.queue(queue)?;
        let schedule = queue.read(|ledger| ledger.image().schedules.get(name).cloned());
        report(&queue, name, &*schedule.ok_or_else(|| no_such_schedule(name))?)
    }

    pub(super) fn list_schedules(
        &self,
        queue: &str,
        after: Option<String>,
    ) -> Result<Page<ScheduleReport>, WireError> {
        let ((queue, _), after) = (self.catalog.queue(queue)?, after.unwrap_or_default());
        let (some, more) = queue.read(|ledger| {
            let range = (Bound::Excluded(after.as_str()), Bound::Unbounded);
            let mut later = ledger.image().schedules.range::<str, _>(range).peekable();
            let (mut some, mut bytes) = (Vec::new(), 0);
            while some.len() < PAGE as usize
                && let Some((name, schedule)) = later.next_if(|_| bytes < limits::PAGE_BYTES)
            {
                bytes += 512 + schedule.terms.len();
                some.push((name.clone(), schedule.clone()));
            }
            (some, later.peek().is_some())
        });
        let items = some.iter().map(|(name, schedule)| report(&queue, name, schedule));
        Ok(page(items.collect::<Result<_, _>>()?, more, |last| last.name.clone()))
    }
}

fn report(queue: &Queue, name: &str, schedule: &Schedule) -> Result<ScheduleReport, WireError> {
    let stored = Stored::of(schedule).map_err(internal)?;
    let &Ticks { next, last, runs, missed, skipped, ref error, .. } = &schedule.ticks;
    Ok(ScheduleReport {
        name: name.into(),
        queue: queue.name.clone(),
        next_runs: Calendar::of(&stored).iter().flat_map(|it| it.from(next).take(3)).collect(),
        terms: stored.terms,
        paused: stored.paused,
        last_run: last.map(|(at, _)| at),
        last_job: last.map(|(_, seq)| queue.id(seq)),
        runs,
        missed,
        skipped,
        error: error.as_deref().map(Into::into),
    })
}

//! What clients were told about followed jobs, and the promises that it must keep.

use std::collections::{BTreeMap, BTreeSet};

use felix_fila_wire::fila::{Delivery, MessageId, jobs::JobState, settings::Limit};
use tokio::time::Instant;

use crate::{
    history::check_windows,
    trace::{self, violation},
};

#[derive(Default)]
pub(crate) struct JobHistory {
    /// How each job ended for good, and when a client first heard so.
    ends: BTreeMap<MessageId, (JobState, Instant)>,
    /// The jobs with a confirmed ack. One also confirms when the message is gone.
    acked: BTreeSet<MessageId>,
    /// The job of each tick, by the tick's time.
    ticks: BTreeMap<String, MessageId>,
    /// The time and the cost of each delivery.
    deliveries: Vec<(u64, u32)>,
}

impl JobHistory {
    /// A call has shown the job in `state`.
    pub(crate) fn seen(&mut self, id: MessageId, state: JobState) {
        trace::note(format_args!("job {id} is {state}"));
        if !state.has_ended() || state == JobState::Dead {
            return;
        }
        let (first, _) = *self.ends.entry(id).or_insert((state, Instant::now()));
        if first != state {
            violation(format!("job {id} ended as both {first} and {state}"));
        }
        self.check_race(id);
    }

    pub(crate) fn acked(&mut self, id: MessageId) {
        self.acked.insert(id);
        self.check_race(id);
    }

    /// It was `asked` for at that time, and so leased no earlier.
    pub(crate) fn delivered(&mut self, delivery: &Delivery, cost: u32, asked: Instant) {
        let id = delivery.id;
        trace::note(format_args!("job {id} is delivered, token {}", delivery.token));
        if let Some((state, _)) = self.ends.get(&id).filter(|(_, heard)| *heard < asked) {
            violation(format!("job {id} was leased after it had ended as {state}"));
        }
        self.deliveries.push((delivery.delivered_at, cost));
    }

    pub(crate) fn ticked(&mut self, time: &str, id: MessageId) {
        let first = *self.ticks.entry(time.into()).or_insert(id);
        if first != id {
            violation(format!("the tick at {time} made both {first} and {id}"));
        }
    }

    pub(crate) fn check_throttle(&mut self, limit: Limit) {
        check_windows(&mut self.deliveries, limit);
    }

    fn check_race(&self, id: MessageId) {
        if self.acked.contains(&id) && matches!(self.ends.get(&id), Some((JobState::Cancelled, _)))
        {
            violation(format!("both the ack and the cancel of job {id} were confirmed"));
        }
    }
}

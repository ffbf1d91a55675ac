//! The series of one queue and its dead-letter queue, which last as long as this node leads them.

use std::{cell::OnceCell, sync::Arc};

use felix_fila_telemetry::forget_series;
use fila_core::{Counters, Delivery, Obstacle, Report, Side};
use fila_lua::{ErrorKind, ScriptError};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::{QUEUE, Waiting, names::*};

/// A side gets its series when something first happens on it, so that idle queues cost little.
/// Until then a queue has only its depth.
pub(crate) struct QueueMetrics {
    names: [Arc<str>; 2],
    sides: [OnceCell<Box<Series>>; 2],
}

struct Series {
    counted: [Counter; 6],
    delivered: Counter,
    latency: Histogram,
    levels: [Gauge; 6],
}

impl QueueMetrics {
    pub(crate) fn new(names: [Arc<str>; 2]) -> Self {
        gauge!(DEPTH, QUEUE => names[Side::Main as usize].clone()).set(0.0);
        Self { names, sides: Default::default() }
    }

    pub(crate) fn committed(&self, counters: [Counters; 2]) {
        for (side, counted) in Side::BOTH.into_iter().zip(counters) {
            if counted != Counters::default() {
                let Counters { enqueued, acked, nacked, expired, dead_lettered, redriven, .. } =
                    counted;
                let counts = [enqueued, acked, nacked, expired, dead_lettered, redriven];
                let counters = self.series(side).counted.iter().zip(counts);
                counters.for_each(|(counter, count)| counter.increment(count));
                for (name, count) in [(CANCELLED, counted.cancelled), (REPLACED, counted.replaced)]
                {
                    if count > 0 {
                        counter!(name, QUEUE => self.names[side as usize].clone()).increment(count);
                    }
                }
            }
        }
    }

    /// Messages that came in one batch and leave in one have the same wait, and count as a run.
    pub(crate) fn delivered(&self, deliveries: &[Delivery]) {
        let trip = |one: &Delivery| (one.message.enqueued_at, one.at, one.message.side());
        for run in deliveries.chunk_by(|one, next| trip(one) == trip(next)) {
            let (enqueued_at, at, side) = trip(&run[0]);
            let series = self.series(side);
            series.delivered.increment(run.len() as u64);
            series.latency.record_many(at.saturating_sub(enqueued_at) as f64 / 1e3, run.len());
        }
    }

    /// Sets one side's gauges, and says whether they are all zero.
    pub(crate) fn show(&self, side: Side, report: Report, waiting: &Waiting) -> bool {
        let mut throttled = 0;
        for (obstacle, count) in report.obstacles {
            if let Obstacle::Throttle(name) = obstacle {
                throttled += count;
                _ = waiting.send((name, count));
            }
        }
        let counts = [report.waiting, report.in_flight, report.consumers, report.keys, throttled];
        let empty = counts == [0; 5];
        if !empty || self.sides[side as usize].get().is_some() {
            let age = report.oldest_age.unwrap_or(0) as f64 / 1e3;
            let levels = counts.into_iter().map(|count| count as f64).chain([age]);
            self.series(side).levels.iter().zip(levels).for_each(|(gauge, level)| gauge.set(level));
        }
        empty
    }

    pub(crate) fn ran(&self, hook: &'static str, runs: &HookRuns) {
        let queue = &self.names[Side::Main as usize];
        for &(error, count) in &runs.0 {
            let outcome = error.map_or("ok", ErrorKind::as_str);
            counter!(LUA_EXECUTIONS, QUEUE => queue.clone(), "hook" => hook, "outcome" => outcome)
                .increment(count);
        }
    }

    pub(crate) fn ticked(&self, outcome: &'static str, count: u64) {
        let queue = self.names[Side::Main as usize].clone();
        counter!(TICKS, QUEUE => queue, "outcome" => outcome).increment(count);
    }

    fn series(&self, side: Side) -> &Series {
        self.sides[side as usize].get_or_init(|| {
            let label = [(QUEUE, self.names[side as usize].clone())];
            let counted = [ENQUEUED, ACKED, NACKED, EXPIRED, DEAD_LETTERED, REDRIVEN];
            let levels = [DEPTH, IN_FLIGHT, CONSUMERS, FAIRNESS_KEYS, THROTTLED, OLDEST_AGE];
            Box::new(Series {
                counted: counted.map(|name| counter!(name, &label)),
                delivered: counter!(DELIVERED, &label),
                latency: histogram!(DELIVERY_LATENCY, &label),
                levels: levels.map(|name| gauge!(name, &label)),
            })
        })
    }
}

impl Drop for QueueMetrics {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| forget_series(QUEUE, name));
    }
}

/// How often a hook's runs ended in each way.
#[derive(Default)]
pub(crate) struct HookRuns(Vec<(Option<ErrorKind>, u64)>);

impl HookRuns {
    /// Counts a run, and passes its result on.
    pub(crate) fn count<T>(&mut self, result: Result<T, ScriptError>) -> Result<T, ScriptError> {
        let error = result.as_ref().err().map(ScriptError::kind);
        match self.0.iter_mut().find(|(known, _)| *known == error) {
            Some((_, count)) => *count += 1,
            None => self.0.push((error, 1)),
        }
        result
    }
}

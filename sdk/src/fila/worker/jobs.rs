//! The worker's loop: it starts jobs, settles them, and has one timer for all their leases.

use std::any::Any;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use felix_fila_wire::fila::Action;
use foldhash::HashMap;
use tokio::task::{self, JoinSet};
use tokio::time::{Sleep, sleep};

use super::renewal::{LONGEST_PERIOD, Renewal};
use super::{Job, JobError, WorkerReport};
use crate::fila::consume::Event;
use crate::fila::trace::JobSpan;
use crate::fila::{ConsumeError, Consumer, Delivery, SettleError, Settling};

pub(super) struct Jobs {
    consumer: Consumer,
    max_run_time: Duration,
    tasks: JoinSet<Result<(), JobError>>,
    running: HashMap<task::Id, Renewal>,
    /// Acks and nacks that await their confirmation, and whether each is an ack.
    settling: VecDeque<(Settling, bool)>,
    timer: Pin<Box<Sleep>>,
    report: WorkerReport,
    /// The consumer has no more to give, and why if that is an error.
    ended: Option<Result<(), ConsumeError>>,
    stopping: bool,
}

impl Jobs {
    pub(super) fn new(consumer: Consumer, max_run_time: Duration) -> Self {
        Self {
            consumer,
            max_run_time,
            tasks: JoinSet::new(),
            running: HashMap::default(),
            settling: VecDeque::new(),
            timer: Box::pin(sleep(Duration::ZERO)),
            report: WorkerReport::default(),
            ended: None,
            stopping: false,
        }
    }

    pub(super) async fn run<F, E>(
        mut self,
        mut shutdown: Pin<&mut impl Future<Output = ()>>,
        mut handler: impl FnMut(Job) -> F,
    ) -> Result<WorkerReport, ConsumeError>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        poll_fn(|cx| {
            if !self.stopping && shutdown.as_mut().poll(cx).is_ready() {
                self.stopping = true;
                self.consumer.drain();
            }
            self.poll_consumer(cx, &mut handler);
            self.poll_jobs(cx);
            self.poll_timer(cx);
            self.poll_settlements(cx);
            if self.is_done() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        let cancelled =
            self.running.values().filter(|job| job.shared.cancelled.initialized()).count();
        self.report.cancelled += cancelled as u64;
        self.report.unconfirmed += (self.running.len() - cancelled) as u64;
        self.tasks.abort_all();
        self.running.clear();
        // If this fails, the broker takes the consumer's leases back by itself.
        let _ = self.consumer.close().await;
        self.ended.unwrap_or(Ok(())).map(|()| self.report)
    }

    fn is_done(&self) -> bool {
        let waited_for = |job: &Renewal| !(self.stopping && job.is_lost());
        self.ended.is_some() && self.settling.is_empty() && !self.running.values().any(waited_for)
    }

    fn poll_consumer<F, E>(&mut self, cx: &Context, handler: &mut impl FnMut(Job) -> F)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        while let Poll::Ready(event) = self.consumer.poll_event(cx) {
            match event {
                Event::Delivery { delivery, arrived } => {
                    self.start(delivery, arrived, &mut *handler)
                }
                Event::Lost(tokens) => {
                    let jobs = self.running.values();
                    jobs.filter(|job| job.lease.is_among(&tokens)).for_each(Renewal::lose);
                }
                Event::Cancelled(token) => {
                    let jobs = self.running.values();
                    jobs.filter(|job| job.lease.is_among(&[token])).for_each(Renewal::cancel);
                }
                Event::Exhausted => {
                    self.ended.get_or_insert(Ok(()));
                    return;
                }
                Event::Failed(failure) => {
                    self.running.values().for_each(Renewal::lose);
                    self.ended = Some(Err(failure.into()));
                    return;
                }
            }
        }
    }

    fn start<F, E>(&mut self, delivery: Delivery, arrived: Instant, handler: impl FnOnce(Job) -> F)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        let (message, lease) = delivery.into_parts();
        let renewal = Renewal::new(lease, message.lease_duration(), arrived);
        let span = JobSpan::start(self.consumer.queue(), &message);
        let job = Job { message, shared: renewal.shared.clone() };
        let work = match catch_unwind(AssertUnwindSafe(|| span.enter(|| handler(job)))) {
            Ok(work) => work,
            Err(panic) => return self.settle(renewal, Err(panicked(&*panic))),
        };
        let first_check = renewal.next_check(arrived).into();
        if self.timer.is_elapsed() && self.running.is_empty() || first_check < self.timer.deadline()
        {
            self.timer.as_mut().reset(first_check);
        }
        let work = async { work.await.map_err(E::into) };
        let task = self.tasks.spawn(span.run(work, JobError::reason));
        self.running.insert(task.id(), renewal);
    }

    fn poll_jobs(&mut self, cx: &mut Context) {
        while let Poll::Ready(Some(joined)) = self.tasks.poll_join_next_with_id(cx) {
            let (task, outcome) = joined.unwrap_or_else(|error| {
                let task = error.id();
                (task, Err(error.try_into_panic().map_or_else(JobError::retry, |p| panicked(&*p))))
            });
            let job = self.running.remove(&task).expect("every task is a running job");
            self.settle(job, outcome);
        }
    }

    fn settle(&mut self, job: Renewal, outcome: Result<(), JobError>) {
        let action = std::mem::take(&mut *job.shared.notes.lock()).action(outcome);
        let is_ack = matches!(action, Action::Ack | Action::Complete { .. });
        self.settling.push_back((job.lease.finish(action), is_ack));
    }

    fn poll_timer(&mut self, cx: &mut Context) {
        while !self.running.is_empty() && self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            let mut next = now + LONGEST_PERIOD;
            for job in self.running.values_mut() {
                job.check(now, self.max_run_time);
                next = next.min(job.next_check(now));
            }
            self.timer.as_mut().reset(next.into());
        }
    }

    fn poll_settlements(&mut self, cx: &mut Context) {
        while let Some((settling, is_ack)) = self.settling.front_mut()
            && let Poll::Ready(answer) = Pin::new(settling).poll(cx)
        {
            match answer {
                Ok(()) if *is_ack => self.report.acked += 1,
                Ok(()) => self.report.nacked += 1,
                Err(SettleError::Cancelled) => self.report.cancelled += 1,
                Err(error) => {
                    tracing::warn!("a finished job was not confirmed: {error}");
                    self.report.unconfirmed += 1;
                }
            }
            self.settling.pop_front();
        }
    }
}

fn panicked(panic: &(dyn Any + Send)) -> JobError {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("the handler panicked: {text}").into(),
        None => "the handler panicked".into(),
    }
}

//! The clients of a queue whose jobs are followed, steered, scheduled and paced by cost.

use std::{sync::Arc, time::Duration};

use felix_fila_wire::fila::{
    Action, Code, JobOptions, LeaseKind, MessageId, NewMessage, Settled, Settlement, WireError,
    admin::{Call, PAGE, Page},
    jobs::{JobReport, JobState},
    limits::SPAN_MS,
    schedules::{ScheduleReport, ScheduleTerms},
    settings::{Limit, QueueSettings, ShareBy, Throttle},
};
use fila_broker::Take;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    cluster::{Cluster, PATIENCE},
    job_history::JobHistory,
    trace::{Path, violation},
};

const QUEUE: &str = "followed";
const THROTTLE: &str = "tokens";
/// The schedule that lasts, and whose ticks are counted.
const SCHEDULE: &str = "tick";
const LEASE_MS: u64 = 4000;

pub(crate) struct Jobs {
    cluster: Arc<Cluster>,
    limit: Limit,
    /// Until then jobs are made, and some fail.
    end: Instant,
    history: Mutex<JobHistory>,
}

impl Jobs {
    pub(crate) fn new(cluster: Arc<Cluster>, limit: Limit, end: Instant) -> Arc<Self> {
        Arc::new(Self { cluster, limit, end, history: Mutex::default() })
    }

    /// Returns once every job that was confirmed has ended for good.
    pub(crate) async fn run(self: Arc<Self>) {
        self.create().await;
        let (worker, mut followers) = (tokio::spawn(self.clone().work()), JoinSet::new());
        while Instant::now() < self.end {
            sleep(Duration::from_millis(fastrand::u64(..1500))).await;
            if fastrand::u8(..6) == 0 {
                self.edit_schedules().await;
            } else if let Some(id) = self.enqueue().await {
                followers.spawn(self.clone().follow(id));
            }
        }
        self.count_ticks().await;
        followers.join_all().await;
        worker.abort();
    }

    pub(crate) fn check_throttle(&self) {
        self.history.lock().check_throttle(self.limit);
    }

    async fn create(&self) {
        let (name, limits) = (THROTTLE.into(), vec![self.limit]);
        let throttle = Throttle { name, limits, by: Vec::new(), skip_missing: false, cost: true };
        let settings = Box::new(QueueSettings {
            share_by: fastrand::choice([ShareBy::Messages, ShareBy::Time, ShareBy::Cost]),
            keep_results_ms: Some(SPAN_MS),
            throttles: Some(vec![throttle]),
            backoff_ms: Some(100),
            ..QueueSettings::default()
        });
        for call in [Call::CreateQueue { queue: QUEUE.into(), settings }, new_schedule(SCHEDULE)] {
            self.cluster.create(call).await;
        }
    }

    /// Its payload is as long as its cost.
    async fn enqueue(&self) -> Option<MessageId> {
        let cost = fastrand::u32(1..=4);
        let job = JobOptions {
            cost: Some(cost),
            priority: fastrand::i16(-1..=1),
            replace: fastrand::bool().then(|| "same".into()),
            ..JobOptions::default()
        };
        let message = NewMessage {
            payload: vec![b'x'; cost as usize].into(),
            fairness_key: Some(fastrand::u8(..2).to_string()),
            delay_ms: fastrand::bool().then(|| fastrand::u64(..3000)),
            job: job.boxed(),
            ..NewMessage::default()
        };
        let node = self.cluster.connect().await;
        let client = node.operations.client(node.caller.clone());
        let results = node.within(PATIENCE, client.enqueue(QUEUE, vec![message])).await?.ok()?;
        Some(results.into_iter().next()?.ok()?.id)
    }

    /// Steers a job or not, and waits for its end.
    async fn follow(self: Arc<Self>, id: MessageId) {
        let queue = || QUEUE.to_owned();
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let mut steer = match fastrand::u8(..6) {
            0 | 1 => Some(Call::CancelJob { queue: queue(), id }),
            2 => Some(Call::RescheduleJob { queue: queue(), id, at: None, delay_ms: Some(700) }),
            _ => None,
        };
        loop {
            let wait = Call::WaitJob { queue: queue(), id, wait_ms: Some(10_000) };
            let call = steer.take().unwrap_or(wait);
            let job: JobReport = match self.cluster.try_admin(&call).await {
                Some(Ok(job)) => job,
                Some(Err(fault)) if fault.code == Code::NOT_FOUND => {
                    return violation(format!("a confirmed job is not known: {fault}"));
                }
                Some(Err(WireError { code: Code::WRONG_STATE, .. }))
                    if matches!(call, Call::CancelJob { .. }) =>
                {
                    Path::CancelTooLate.count();
                    continue;
                }
                _ => continue,
            };
            self.history.lock().seen(id, job.state);
            match job.state {
                JobState::Dead => {
                    Path::JobRedriven.count();
                    steer = Some(Call::RedriveJob { queue: queue(), id });
                }
                JobState::Replaced => return Path::JobReplaced.count(),
                // A result is dropped only for a full disk, and the error then says so.
                JobState::Succeeded
                    if job.result != Some(id.to_string())
                        && !job.error.is_some_and(|error| error.contains("result is lost")) =>
                {
                    return violation(format!("job {id} has the result {:?}", job.result));
                }
                state if state.has_ended() => return,
                _ => {}
            }
        }
    }

    async fn work(self: Arc<Self>) {
        loop {
            let (node, wait) = (self.cluster.connect().await, Duration::from_secs(3));
            let kind = LeaseKind::Detached;
            let take = Take { queue: QUEUE, count: 2, lease_ms: Some(LEASE_MS), wait, kind };
            let (client, asked) = (node.operations.client(node.caller.clone()), Instant::now());
            let Some(Ok(fila_broker::Taken { deliveries, .. })) =
                node.within(PATIENCE, client.take(take)).await
            else {
                continue;
            };
            for delivery in &deliveries {
                let mut history = self.history.lock();
                history.delivered(delivery, delivery.payload.len() as u32, asked);
                if delivery.headers.get("fila:schedule") == Some(SCHEDULE) {
                    let time = delivery.headers.get("fila:scheduled-at");
                    history.ticked(time.unwrap_or_default(), delivery.id);
                }
            }
            for delivery in deliveries {
                let (id, token) = (delivery.id, delivery.token);
                self.settle(Settlement { id, token, action: Action::Progress(LEASE_MS, 5) }).await;
                let cost = fastrand::bool().then_some(delivery.payload.len() as u32 + 1);
                let complete = Action::Complete { result: Some(id.to_string().into()), cost };
                let action = match fastrand::u8(..20) {
                    _ if Instant::now() > self.end => complete,
                    0 => continue,
                    1 => Action::Reject(Some("no".into())),
                    2 => Action::Nack { delay_ms: None, error: None },
                    3 | 4 => {
                        Path::BackOff.count();
                        let throttle = fastrand::bool().then(|| THROTTLE.into());
                        Action::BackOff { hold_ms: 500, throttle }
                    }
                    _ => complete,
                };
                self.settle(Settlement { id, token, action }).await;
            }
        }
    }

    async fn settle(&self, settlement: Settlement) {
        let (id, is_ack) = (settlement.id, matches!(settlement.action, Action::Complete { .. }));
        let node = self.cluster.connect().await;
        let client = node.operations.client(node.caller.clone());
        let results = node.within(PATIENCE, client.settle(QUEUE, vec![settlement])).await;
        match results.and_then(Result::ok).as_deref() {
            Some([Settled::Done]) if is_ack => self.history.lock().acked(id),
            Some([Settled::Cancelled]) => {
                Path::CancelledWhileRunning.count();
                self.history.lock().seen(id, JobState::Cancelled);
            }
            _ => {}
        }
    }

    async fn edit_schedules(&self) {
        let (queue, name, other) = (QUEUE.into(), SCHEDULE.into(), "other");
        let call = match fastrand::u8(..8) {
            0 => Call::PauseSchedule { queue, name },
            1 | 2 => Call::ResumeSchedule { queue, name },
            3 => {
                let (catch_up, skip_overlap) = (Some(fastrand::u32(..4)), Some(fastrand::bool()));
                let terms =
                    Box::new(ScheduleTerms { catch_up, skip_overlap, ..Default::default() });
                Call::UpdateSchedule { queue, name, terms }
            }
            4 | 5 => new_schedule(other),
            6 => Call::RunSchedule { queue, name: other.into() },
            _ => Call::DeleteSchedule { queue, name: other.into() },
        };
        self.cluster.try_admin::<IgnoredAny>(&call).await;
    }

    /// Stops the schedule, and requires as many messages as it has run ticks.
    async fn count_ticks(&self) -> Option<()> {
        let pause = Call::PauseSchedule { queue: QUEUE.into(), name: SCHEDULE.into() };
        let schedule: ScheduleReport = self.cluster.admin(pause, Result::is_ok).await?;
        if schedule.missed > 0 {
            Path::TickMissed.count();
        }
        let (mut made, mut after) = (0, None);
        loop {
            let (queue, header) = (QUEUE.into(), Some(format!("fila:schedule={SCHEDULE}")));
            let list =
                Call::ListJobs { queue, state: None, key: None, header, count: Some(PAGE), after };
            let page: Page<JobReport> = self.cluster.admin(list, Result::is_ok).await?;
            (made, after) = (made + page.items.len() as u64, page.next);
            if after.is_none() {
                break;
            }
        }
        if made != schedule.runs {
            violation(format!("{} ticks made {made} messages", schedule.runs));
        }
        Some(())
    }
}

fn new_schedule(name: &str) -> Call {
    let terms =
        ScheduleTerms { every_ms: Some(3000), payload: Some("x".into()), ..Default::default() };
    Call::CreateSchedule { queue: QUEUE.into(), name: name.into(), terms: terms.into() }
}

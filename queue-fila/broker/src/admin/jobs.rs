//! Following and steering a queue's jobs, on the node that leads it.

use std::{sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_admission::Room;
use felix_fila_wire::fila::{
    Code, MessageId, WireError,
    admin::{PAGE, Page},
    jobs::{self as wire, JobReport},
    limits::{ALL_DONE, KEEP_MS, SPAN_MS, WAIT_MS, check_range, of_field},
};
use fila_core::{Body, JobState, JobStatus, Millis, Reason, Seq, Steer, Unsteerable};
use fila_replication::stopping;
use tokio::{
    sync::{SemaphorePermit, oneshot},
    time::{Instant, timeout_at},
};

use super::{Admin, inspect::hold, internal, messages::pairs};
use crate::{
    format::{
        RESULT,
        content::{Content, OWNER},
    },
    limits,
    peer_calls::Asker,
    queue::{Input, Queue, Steering, portion},
};

/// How many jobs one page looks through. The queue waits meanwhile.
const SCAN: usize = 4096;
/// How long a wait lasts, and how many jobs a page has, unless the call says.
const USUAL_WAIT_MS: Millis = 30_000;
const USUAL_PAGE: u32 = 100;

const NO_TEXT: &str = "a lease ran out, or a nack gave no text";

const STATES: [(JobState, wire::JobState); 9] = [
    (JobState::Delayed, wire::JobState::Delayed),
    (JobState::Waiting, wire::JobState::Waiting),
    (JobState::Running, wire::JobState::Running),
    (JobState::Succeeded, wire::JobState::Succeeded),
    (JobState::Dead, wire::JobState::Dead),
    (JobState::Cancelled, wire::JobState::Cancelled),
    (JobState::Replaced, wire::JobState::Replaced),
    (JobState::Expired, wire::JobState::Expired),
    (JobState::Purged, wire::JobState::Purged),
];

/// One job that its asker may reach.
pub(super) struct Job<'a> {
    admin: &'a Admin,
    queue: Arc<Queue>,
    id: MessageId,
    asker: &'a Asker,
    room: &'a mut Room,
}

/// Which jobs to list.
pub(super) struct Filter {
    pub(super) state: Option<wire::JobState>,
    pub(super) key: Option<String>,
    pub(super) header: Option<String>,
}

impl Admin {
    pub(super) async fn job<'a>(
        &'a self,
        queue: &str,
        id: MessageId,
        asker: &'a Asker,
        room: &'a mut Room,
    ) -> Result<Job<'a>, WireError> {
        let mut job = Job { admin: self, queue: self.catalog.queue(queue)?.0, id, asker, room };
        let body = job.status()?.message.body;
        if !asker.is_admin {
            let [content] = job.read([Some((id.seq, body))]).await?;
            let owner = content.as_ref().and_then(|content| content.attributes.get(OWNER));
            if owner.is_none() || owner != asker.key.as_deref() {
                return Err(job.unknown());
            }
            job.room.resize(0);
        }
        Ok(job)
    }

    pub(super) fn place_to_wait(&self) -> Result<SemaphorePermit<'_>, WireError> {
        let why = "as many calls are waiting for jobs as the server has memory for";
        self.budgets.waits.try_acquire().map_err(|_| WireError::refused(Code::LIMIT, why))
    }

    pub(super) async fn list_jobs(
        &self,
        queue: &str,
        Filter { state, key, header }: Filter,
        count: Option<u32>,
        after: Option<String>,
        room: &mut Room,
    ) -> Result<Page<JobReport>, WireError> {
        let (queue, _) = self.catalog.queue(queue)?;
        let invalid = |field, why: &str| WireError::invalid(format!("{field}: {why}"));
        let after = after.map(|id| id.parse::<MessageId>()).transpose();
        let first =
            after.map_err(|why| invalid("after", &why))?.map_or(0, |id| id.seq.saturating_add(1));
        let header =
            header.as_deref().map(|text| text.split_once('=').ok_or("it must be NAME=VALUE"));
        let header = header.transpose().map_err(|why| invalid("header", why))?;
        check_range("it", count, 1, PAGE.into()).map_err(|why| invalid("count", &why))?;
        let (count, now) = (count.unwrap_or(USUAL_PAGE) as usize, self.now());
        let state =
            STATES.into_iter().find(|(_, name)| Some(*name) == state).map(|(state, _)| state);

        let is_wanted = |(_, job): &(Seq, JobStatus)| {
            state.is_none_or(|state| state == job.state)
                && (key.is_none() || job.message.key.name() == key.as_deref())
        };
        let (mut found, mut next): (Vec<_>, _) = queue.read(|ledger| {
            let seqs = ledger.job_numbers(state, first, SCAN);
            let jobs = seqs.iter().filter_map(|seq| Some((*seq, ledger.job(*seq, now)?)));
            (jobs.filter(is_wanted).collect(), seqs.get(SCAN - 1).copied())
        });
        let mut cut = |found: &mut Vec<(Seq, JobStatus)>, most: usize| {
            if found.len() > most {
                found.truncate(most);
                next = found.last().map(|(seq, _)| *seq);
            }
        };
        if let Some((name, value)) = header {
            let fitting =
                portion(found.iter().map(|(_, job)| job.message.body), limits::READ_BYTES);
            cut(&mut found, fitting);
            let bodies: Vec<_> = found.iter().map(|(seq, job)| (*seq, job.message.body)).collect();
            room.reserve(bodies.iter().map(|(_, body)| body.len as usize).sum()).await;
            let mut contents =
                queue.fetch(&self.storage, bodies).await.map_err(internal)?.into_iter();
            found.retain(|_| {
                contents.next().flatten().is_some_and(|it| it.headers.get(name) == Some(value))
            });
        }
        cut(&mut found, count);
        let items = found.iter().map(|(seq, job)| summary(queue.id(*seq), job)).collect();
        Ok(Page { items, next: next.map(|seq| queue.id(seq).to_string()) })
    }

    fn now(&self) -> Millis {
        self.definitions.meta.clock.now().wall
    }
}

impl Job<'_> {
    pub(super) async fn report(mut self) -> Result<JobReport, WireError> {
        let (status, seq) = (self.status()?, self.id.seq);
        let mut report = summary(self.id, &status);
        if let JobState::Delayed | JobState::Waiting = status.state {
            let obstacles = self.queue.ask(|answer| Input::Obstacles(seq, answer)).await;
            report.held_by =
                obstacles.map_err(repeatable)?.into_iter().map(|it| hold((it, 1))).collect();
        }
        let result = status.result.map(|result| (seq | RESULT, result));
        let [message, content] = self.read([Some((seq, status.message.body)), result]).await?;
        report.headers = pairs(message.iter().flat_map(|message| message.headers.iter()));
        match content.filter(|content| !content.is_lost()).map(|content| content.payload) {
            Some(result) => match str::from_utf8(&result) {
                Ok(text) => report.result = Some(text.into()),
                Err(_) => report.result_base64 = Some(BASE64_STANDARD.encode(&result)),
            },
            None if result.is_some() => {
                report.error = Some("its result is lost: the disk was full, or is damaged".into());
            }
            None => {}
        }
        Ok(report)
    }

    pub(super) async fn wait(self, wait_ms: Option<Millis>) -> Result<JobReport, WireError> {
        of_field("wait_ms", check_range("the wait in ms", wait_ms, 0, WAIT_MS))
            .map_err(WireError::invalid)?;
        let until = Instant::now() + Duration::from_millis(wait_ms.unwrap_or(USUAL_WAIT_MS));
        let _place = self.admin.place_to_wait()?;
        while !self.status()?.state.has_ended() {
            let (watch, ended) = oneshot::channel();
            // Its outcome must be kept, or a failover could come between its end and the answer.
            _ = self.steer(Steer::Keep(KEEP_MS), Some(watch)).await.map_err(repeatable)?;
            let ended = self.admin.storage.shutdown.run_until_cancelled(timeout_at(until, ended));
            if ended.await.ok_or_else(stopping)?.is_err() || Instant::now() >= until {
                break;
            }
        }
        self.report().await
    }

    pub(super) async fn cancel(self) -> Result<JobReport, WireError> {
        self.change(Steer::Cancel(KEEP_MS), "cancelled").await
    }

    pub(super) async fn redrive(self) -> Result<JobReport, WireError> {
        self.change(Steer::Redrive, "redriven").await
    }

    pub(super) async fn reschedule(
        self,
        at: Option<Millis>,
        delay: Option<Millis>,
    ) -> Result<JobReport, WireError> {
        let now = self.admin.now();
        let due = match (at, delay) {
            (Some(at), None) => at,
            (None, Some(delay)) => now.saturating_add(delay).saturating_add((delay > 0).into()),
            _ => return Err(WireError::invalid("give one of at and delay_ms")),
        };
        if due > now + SPAN_MS + 1 {
            return Err(WireError::invalid("that is over a year from now"));
        }
        self.change(Steer::Reschedule(due), "rescheduled").await
    }

    async fn change(self, steer: Steer, verb: &str) -> Result<JobReport, WireError> {
        let (id, before) = (self.id, self.status()?);
        let why = match self.steer(steer, None).await? {
            // A job that is run again at once may be gone already.
            Ok(()) if self.status().is_err() => {
                let is_cancel = matches!(steer, Steer::Cancel(_));
                let state = if is_cancel { JobState::Cancelled } else { JobState::Waiting };
                return Ok(summary(id, &JobStatus { state, ended_at: None, ..before }));
            }
            Ok(()) => return self.report().await,
            Err(Unsteerable::Outlived(why)) => return Err(WireError::invalid(why)),
            Err(Unsteerable::Leased) => "a consumer of the dead letters has it".into(),
            Err(Unsteerable::Is(state)) => format!("it is {}", name(state)),
            Err(Unsteerable::Gone | Unsteerable::Moving) => {
                match self.status().map(|it| it.state) {
                    Ok(JobState::Cancelled) if matches!(steer, Steer::Cancel(_)) => {
                        return self.report().await;
                    }
                    Ok(JobState::Dead) => "it is dead, and has left the dead-letter queue".into(),
                    Ok(state) => format!("it has ended as {}", name(state)),
                    Err(_) => "it has just ended".into(),
                }
            }
        };
        Err(WireError::refused(Code::WRONG_STATE, format!("job {id} cannot be {verb}: {why}")))
    }

    async fn steer(
        &self,
        steer: Steer,
        watch: Option<oneshot::Sender<()>>,
    ) -> Result<Result<(), Unsteerable>, WireError> {
        self.queue.ask(|answer| Input::Steer(self.id.seq, Steering { steer, watch, answer })).await
    }

    fn status(&self) -> Result<JobStatus, WireError> {
        let status = self.queue.read(|ledger| ledger.job(self.id.seq, self.admin.now()));
        status.filter(|_| self.id.queue == self.queue.number).ok_or_else(|| self.unknown())
    }

    /// A key without `admin` is not told whether another's job exists.
    fn unknown(&self) -> WireError {
        let (id, queue) = (self.id, &self.queue.name);
        let last = self.queue.read(|ledger| ledger.image().last_seq);
        let why = if !self.asker.is_admin {
            format!(
                "this key has no job {id} in queue \"{queue}\", or its outcome is no longer kept"
            )
        } else if id.queue == self.queue.number && (1..=last).contains(&id.seq) {
            format!("job {id} has ended, and its outcome is no longer kept; see --keep-results")
        } else {
            format!("queue \"{queue}\" has no job {id}: the id is unknown")
        };
        WireError::refused(Code::NOT_FOUND, why)
    }

    async fn read<const N: usize>(
        &mut self,
        blobs: [Option<(u64, Body)>; N],
    ) -> Result<[Option<Content>; N], WireError> {
        let some: Vec<(u64, Body)> = blobs.into_iter().flatten().collect();
        self.room.reserve(some.iter().map(|(_, body)| body.len as usize).sum()).await;
        let mut contents =
            self.queue.fetch(&self.admin.storage, some).await.map_err(internal)?.into_iter();
        Ok(blobs.map(|blob| blob.and_then(|_| contents.next()?)))
    }
}

/// The fault of a call that does no harm if it is made again.
pub(super) fn repeatable(fault: WireError) -> WireError {
    WireError::refused(fault.code, fault.message)
}

fn name(state: JobState) -> wire::JobState {
    STATES.into_iter().find(|(own, _)| *own == state).expect("every state has a name").1
}

fn summary(id: MessageId, job: &JobStatus) -> JobReport {
    let message = &job.message;
    let error = match message.cause() {
        Some(cause) => cause.error.as_deref().or(match cause.reason {
            Reason::Nack => None,
            Reason::LeaseExpired => Some("its lease ran out"),
            Reason::TtlExpired => Some("its TTL ran out"),
        }),
        None => message.last_error().or((message.attempts > 0).then_some(NO_TEXT)),
    };
    JobReport {
        id,
        state: name(job.state),
        fairness_key: message.key.name().map(Into::into),
        attempt: job.attempt,
        priority: message.priority(),
        cost: message.cost(),
        enqueued_at: message.enqueued_at,
        due_at: message.due(),
        started_at: job.started_at,
        ended_at: job.ended_at,
        expires_at: message.expires(),
        kept_until: job.kept_until,
        error: error.map(Into::into),
        progress: message
            .job()
            .and_then(|it| it.progress)
            .map(|it| f64::from(it) / f64::from(ALL_DONE)),
        held_by: Vec::new(),
        headers: Default::default(),
        result: None,
        result_base64: None,
    }
}

//! Following and steering jobs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use felix_fila_wire::fila::admin::{Call, Page};
use felix_fila_wire::fila::{jobs as wire, limits};
use serde::{Serialize, Serializer};

use super::{Admin, Hold};
use crate::fila::time::{from_unix, millis, to_unix};
use crate::fila::{AdminError, JobState, MessageId};

/// One job, to follow or steer through any node. Each call gives the job as it then is.
///
/// A job that has ended is known for as long as its outcome is kept. After that, as for an unknown
/// id, calls fail with [`AdminError::NotFound`].
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let keep = std::time::Duration::from_secs(600);
/// let id = fila.enqueue("exports", "invoices").keep_result(keep).await?.id;
/// let job = fila.job("exports", id).wait().await?;
/// println!("{}: {:?}", job.state(), job.result());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct JobHandle {
    admin: Admin,
    queue: String,
    id: MessageId,
}

impl JobHandle {
    pub(in crate::fila) fn new(admin: Admin, queue: String, id: MessageId) -> Self {
        Self { admin, queue, id }
    }

    /// Looks at it.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// let job = fila.job("exports", id).get().await?;
    /// println!("{} at {:.0}%", job.state(), job.progress().unwrap_or(0.0) * 100.0);
    /// # Ok(()) }
    /// ```
    pub async fn get(&self) -> Result<JobReport, AdminError> {
        self.call(|queue, id| Call::GetJob { queue, id }).await
    }

    /// Waits until it has ended, in any way. The client's timeout does not cut this short.
    ///
    /// ```no_run
    /// # use felix_fila::fila::JobState;
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// let job = fila.job("exports", id).wait().await?;
    /// match job.state() {
    ///     JobState::Succeeded => println!("{:?}", job.result()),
    ///     state => println!("{state}: {:?}", job.error()),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn wait(&self) -> Result<JobReport, AdminError> {
        self.wait_for(Duration::MAX).await
    }

    /// As [`wait`](Self::wait), for at most `time`, after which the job may not have ended.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// let job = fila.job("exports", id).wait_for(Duration::from_secs(2)).await?;
    /// if !job.state().has_ended() {
    ///     println!("we will email you when it is ready");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn wait_for(&self, time: Duration) -> Result<JobReport, AdminError> {
        let start = Instant::now();
        loop {
            let wait_ms = Some(millis(time.saturating_sub(start.elapsed())).min(limits::WAIT_MS));
            let job = self.call(|queue, id| Call::WaitJob { queue, id, wait_ms }).await?;
            if job.state().has_ended() || start.elapsed() >= time {
                return Ok(job);
            }
        }
    }

    /// Removes it if it waits, and tells its worker if it runs. If it has ended first, the error
    /// is [`AdminError::WrongState`].
    ///
    /// ```no_run
    /// # use felix_fila::fila::AdminError;
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// match fila.job("exports", id).cancel().await {
    ///     Err(AdminError::WrongState(_)) => println!("too late"),
    ///     other => println!("{}", other?.state()),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self) -> Result<JobReport, AdminError> {
        self.call(|queue, id| Call::CancelJob { queue, id }).await
    }

    /// Moves it from the dead letters back to its queue.
    ///
    /// ```no_run
    /// # use felix_fila::fila::JobState;
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// let job = fila.job("exports", id);
    /// if job.get().await?.state() == JobState::Dead {
    ///     job.redrive().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn redrive(&self) -> Result<JobReport, AdminError> {
        self.call(|queue, id| Call::RedriveJob { queue, id }).await
    }

    /// Makes it due at `time`, unless it is running or has ended.
    ///
    /// ```no_run
    /// # use std::time::{Duration, SystemTime};
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// let new_year = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000);
    /// fila.job("reminders", id).reschedule_at(new_year).await?;
    /// # Ok(()) }
    /// ```
    pub async fn reschedule_at(&self, time: SystemTime) -> Result<JobReport, AdminError> {
        let at = Some(to_unix(time));
        self.call(|queue, id| Call::RescheduleJob { queue, id, at, delay_ms: None }).await
    }

    /// Makes it due `delay` from now, unless it is running or has ended.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
    /// fila.job("emails", id).reschedule_in(Duration::ZERO).await?; // skip the rest of its backoff
    /// # Ok(()) }
    /// ```
    pub async fn reschedule_in(&self, delay: Duration) -> Result<JobReport, AdminError> {
        let delay_ms = Some(millis(delay));
        self.call(|queue, id| Call::RescheduleJob { queue, id, at: None, delay_ms }).await
    }

    async fn call(
        &self,
        call: impl FnOnce(String, MessageId) -> Call,
    ) -> Result<JobReport, AdminError> {
        self.admin.call(call(self.queue.clone(), self.id)).await.map(JobReport)
    }
}

/// Where a job stands. It serializes as the JSON API shows it. One from a listing has no holds,
/// headers or result.
///
/// ```no_run
/// # use felix_fila::fila::JobState;
/// # async fn example(fila: felix_fila::fila::Client, id: felix_fila::fila::MessageId) -> Result<(), Box<dyn std::error::Error>> {
/// let job = fila.job("exports", id).get().await?;
/// println!("{} of {:?}, with {:?}", job.id(), job.fairness_key(), job.headers());
/// match job.state() {
///     JobState::Delayed => println!("due at {:?}", job.due_at()),
///     JobState::Waiting => println!("since {:?}, for {:?}", job.enqueued_at(), job.held_by()),
///     JobState::Running => println!("since {:?}, {:?} done", job.started_at(), job.progress()),
///     JobState::Succeeded => println!("{:?}, kept until {:?}", job.result(), job.kept_until()),
///     _ => println!("attempt {} ended at {:?}: {:?}", job.attempt(), job.ended_at(), job.error()),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct JobReport(wire::JobReport);

impl JobReport {
    /// Its id.
    pub fn id(&self) -> MessageId {
        self.0.id
    }

    /// Its state.
    pub fn state(&self) -> JobState {
        self.0.state
    }

    /// Its fairness key.
    pub fn fairness_key(&self) -> Option<&str> {
        self.0.fairness_key.as_deref()
    }

    /// How many attempts have begun.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// When it was enqueued.
    pub fn enqueued_at(&self) -> SystemTime {
        from_unix(self.0.enqueued_at)
    }

    /// When its delay or backoff ends.
    pub fn due_at(&self) -> Option<SystemTime> {
        self.0.due_at.map(from_unix)
    }

    /// When the attempt began that is running, or that it ended in.
    pub fn started_at(&self) -> Option<SystemTime> {
        self.0.started_at.map(from_unix)
    }

    /// When it ended.
    pub fn ended_at(&self) -> Option<SystemTime> {
        self.0.ended_at.map(from_unix)
    }

    /// When its outcome is forgotten.
    pub fn kept_until(&self) -> Option<SystemTime> {
        self.0.kept_until.map(from_unix)
    }

    /// The last thing that went wrong.
    pub fn error(&self) -> Option<&str> {
        self.0.error.as_deref()
    }

    /// How much of it its worker has said is done, from 0 to 1.
    pub fn progress(&self) -> Option<f64> {
        self.0.progress
    }

    /// What holds it back, while it waits.
    pub fn held_by(&self) -> Vec<Hold> {
        self.0.held_by.iter().cloned().map(Hold::from_wire).collect()
    }

    /// Its headers.
    pub fn headers(&self) -> &BTreeMap<String, String> {
        &self.0.headers
    }

    /// What its ack carried.
    pub fn result(&self) -> Option<Bytes> {
        let binary = || BASE64_STANDARD.decode(self.0.result_base64.as_ref()?).ok();
        self.0.result.clone().map(String::into_bytes).or_else(binary).map(Bytes::from)
    }
}

impl Serialize for JobReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// A queue's jobs, oldest first. Chain its filters, then read it by pages.
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// let mut dead = admin.list_jobs("exports").state(felix_fila::fila::JobState::Dead);
/// while let Some(page) = dead.next_page().await? {
///     page.iter().for_each(|job| println!("{}: {:?}", job.id(), job.error()));
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until a page is read"]
pub struct JobListing {
    admin: Admin,
    queue: String,
    state: Option<JobState>,
    key: Option<String>,
    header: Option<String>,
    after: Option<String>,
    has_ended: bool,
}

impl Admin {
    /// Lists the jobs that a queue has, and those whose outcomes it keeps.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let oldest = admin.list_jobs("exports").next_page().await?.unwrap_or_default();
    /// # Ok(()) }
    /// ```
    pub fn list_jobs(&self, queue: impl Into<String>) -> JobListing {
        let (admin, queue) = (self.clone(), queue.into());
        JobListing {
            admin,
            queue,
            state: None,
            key: None,
            header: None,
            after: None,
            has_ended: false,
        }
    }
}

impl JobListing {
    /// Only the jobs in this state.
    ///
    /// ```no_run
    /// # use felix_fila::fila::JobState;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let running = admin.list_jobs("exports").state(JobState::Running).next_page().await?;
    /// # Ok(()) }
    /// ```
    pub fn state(mut self, state: JobState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only the jobs of this fairness key.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let of_acme = admin.list_jobs("exports").key("acme").next_page().await?;
    /// # Ok(()) }
    /// ```
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only the jobs with this header.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // This reads each candidate from disk, so narrow it first.
    /// let of_ada = admin.list_jobs("exports").key("acme").header("user", "ada").next_page().await?;
    /// # Ok(()) }
    /// ```
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.header = Some(format!("{name}={value}"));
        self
    }

    /// The next 1 to 1000 jobs, or `None` at the end. Cancel safe.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut listing, mut jobs) = (admin.list_jobs("exports"), Vec::new());
    /// while let Some(page) = listing.next_page().await? {
    ///     jobs.extend(page);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next_page(&mut self) -> Result<Option<Vec<JobReport>>, AdminError> {
        while !self.has_ended {
            let call = Call::ListJobs {
                queue: self.queue.clone(),
                state: self.state,
                key: self.key.clone(),
                header: self.header.clone(),
                count: Some(felix_fila_wire::fila::admin::PAGE),
                after: self.after.clone(),
            };
            let Page { items, next } = self.admin.call(call).await?;
            (self.has_ended, self.after) = (next.is_none(), next);
            if !items.is_empty() {
                return Ok(Some(items.into_iter().map(JobReport).collect()));
            }
        }
        Ok(None)
    }
}

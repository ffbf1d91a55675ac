//! The worker: a consumer that runs a function on each message.

mod error;
mod job;
mod jobs;
mod renewal;

use std::time::Duration;

use tokio::sync::oneshot;

pub use self::error::JobError;
pub use self::job::Job;
use self::jobs::Jobs;
use super::{Consume, ConsumeError, Throttle};

/// A worker about to start. Chain its options, then [`run`](Self::run) it.
///
/// Each job is a task of its own. When the handler returns `Ok` its message is acked. When it
/// returns `Err` or panics the message is nacked with that text, and the queue retries it or
/// dead-letters it. The error is anything that implements `Display`, or a [`JobError`], which can
/// choose otherwise. The lease is renewed while the handler runs.
///
/// ```no_run
/// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let stop = async { tokio::signal::ctrl_c().await.unwrap() };
/// fila.worker("emails")
///     .concurrency(32)
///     .run_until(stop, |job| async move { send(job.payload()).await })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    consume: Consume,
    max_run_time: Duration,
    ready: Option<oneshot::Sender<()>>,
}

/// What a worker did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerReport {
    /// Jobs that succeeded, and whose ack was confirmed.
    pub acked: u64,
    /// Jobs that failed, and whose nack was confirmed.
    pub nacked: u64,
    /// Jobs that were cancelled while they ran.
    pub cancelled: u64,
    /// Jobs that lost their lease, or whose ack or nack got no answer. They may run again.
    pub unconfirmed: u64,
}

impl Worker {
    pub(super) fn new(consume: Consume) -> Self {
        Self { consume, max_run_time: Duration::from_secs(3600), ready: None }.concurrency(1)
    }

    /// How many jobs run at once: 1 by default. The worker leases no more messages than that.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let emails = fila.worker("emails").concurrency(32);
    /// emails.run(|job| async move { send(job.payload()).await }).await?;
    /// # Ok(()) }
    /// ```
    pub fn concurrency(mut self, jobs: u32) -> Self {
        self.consume = self.consume.prefetch(jobs);
        self
    }

    /// Stops after this many jobs.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let one = fila.worker("emails").limit(1);
    /// let report = one.run(|job| async move { send(job.payload()).await }).await?;
    /// assert_eq!(report.acked, 1);
    /// # Ok(()) }
    /// ```
    pub fn limit(mut self, jobs: u64) -> Self {
        self.consume = self.consume.limit(jobs);
        self
    }

    /// The length of each lease and of each renewal, instead of the queue's visibility timeout.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # fn example(fila: felix_fila::fila::Client) {
    /// // Jobs may take longer. If this process hangs, they return in 10 s.
    /// let worker = fila.worker("videos").lease(Duration::from_secs(10));
    /// # }
    /// ```
    pub fn lease(mut self, length: Duration) -> Self {
        self.consume = self.consume.lease(length);
        self
    }

    /// Declares a rate limit. It covers the whole queue, and outlasts the worker by its window.
    ///
    /// ```no_run
    /// # use {felix_fila::fila::Throttle, std::time::Duration};
    /// # fn example(fila: felix_fila::fila::Client) {
    /// // The limit is for all workers together, however many run this.
    /// let smtp = Throttle::named("smtp").limit(100, Duration::from_secs(1));
    /// let worker = fila.worker("emails").concurrency(32).throttle(smtp);
    /// # }
    /// ```
    pub fn throttle(mut self, throttle: Throttle) -> Self {
        self.consume = self.consume.throttle(throttle);
        self
    }

    /// Renews no lease beyond this time from its delivery: 1 hour by default. The handler is then
    /// [told](Job::lease_lost) that it has lost its lease, and keeps its slot until it returns.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # fn example(fila: felix_fila::fila::Client) {
    /// let worker = fila.worker("backups").max_run_time(Duration::from_secs(6 * 3600));
    /// # }
    /// ```
    pub fn max_run_time(mut self, time: Duration) -> Self {
        self.max_run_time = time;
        self
    }

    /// Tells `ready` when the broker has accepted the worker, as a readiness probe needs. If the
    /// worker ends before that, `ready` is dropped.
    ///
    /// ```no_run
    /// # async fn example(worker: felix_fila::fila::Worker) {
    /// let (ready, accepted) = tokio::sync::oneshot::channel();
    /// tokio::spawn(worker.notify_ready(ready).run(|_| async { Ok::<_, &str>(()) }));
    /// let is_up = accepted.await.is_ok();
    /// # }
    /// ```
    pub fn notify_ready(mut self, ready: oneshot::Sender<()>) -> Self {
        self.ready = Some(ready);
        self
    }

    /// Runs `handler` on each message, through reconnects, until the [`limit`](Self::limit) or an
    /// error such as the queue's deletion. Dropping the future aborts the running jobs.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{Job, JobError};
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// async fn handle(job: Job) -> Result<(), JobError> {
    ///     let text = str::from_utf8(job.payload()).map_err(JobError::dead_letter)?;
    ///     tokio::fs::write(format!("{}.txt", job.id()), text).await?; // retried if it fails
    ///     Ok(())
    /// }
    /// fila.worker("notes").run(handle).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run<H, F, E>(self, handler: H) -> Result<WorkerReport, ConsumeError>
    where
        H: FnMut(Job) -> F,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        self.run_until(std::future::pending(), handler).await
    }

    /// Like [`run`](Self::run), and stops gracefully once `shutdown` is ready: it starts no more
    /// jobs, returns unstarted messages at no attempt's cost, and waits for the running jobs and
    /// their acks. A job that has lost its lease is not waited for.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let stop = async { tokio::signal::ctrl_c().await.unwrap() };
    /// let emails = fila.worker("emails");
    /// let report = emails.run_until(stop, |job| async move { send(job.payload()).await }).await?;
    /// println!("{} sent, {} failed", report.acked, report.nacked);
    /// # Ok(()) }
    /// ```
    pub async fn run_until<H, F, E>(
        self,
        shutdown: impl Future<Output = ()>,
        handler: H,
    ) -> Result<WorkerReport, ConsumeError>
    where
        H: FnMut(Job) -> F,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        let mut shutdown = std::pin::pin!(shutdown);
        let consumer = tokio::select! {
            biased;
            () = &mut shutdown => return Ok(WorkerReport::default()),
            consumer = self.consume => consumer?,
        };
        if let Some(ready) = self.ready {
            let _ = ready.send(());
        }
        Jobs::new(consumer, self.max_run_time).run(shutdown, handler).await
    }
}

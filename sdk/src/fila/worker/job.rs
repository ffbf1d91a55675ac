//! What a handler is given.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use felix_fila_wire::fila::Action;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::JobError;
use crate::fila::Message;

/// One [`Message`] for a worker's handler, and word of its lease.
///
/// ```no_run
/// # async fn render(_: &[u8]) -> Result<(), &'static str> { Ok(()) }
/// # async fn handler(job: felix_fila::fila::Job) -> Result<(), &'static str> {
/// tokio::select! {
///     result = render(job.payload()) => result,
///     () = job.lease_lost() => Err("another worker has it now"),
/// }
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Job {
    pub(super) message: Message,
    pub(super) shared: Arc<Shared>,
}

/// What a handler and its worker tell each other.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) lost: SetOnce<()>,
    pub(super) cancelled: SetOnce<()>,
    pub(super) notes: Mutex<Notes>,
}

/// What a handler has said of its job.
#[derive(Debug, Default)]
pub(super) struct Notes {
    /// Until it is sent.
    pub(super) progress: Option<f64>,
    result: Option<Bytes>,
    cost: Option<u32>,
}

impl Notes {
    /// The settlement of a handler that returned `outcome`.
    pub(super) fn action(self, outcome: Result<(), JobError>) -> Action {
        let Self { result, cost, .. } = self;
        let action = match outcome {
            Ok(()) if result.is_none() && cost.is_none() => Action::Ack,
            Ok(()) => Action::Complete { result, cost },
            Err(error) => error.into_action(),
        };
        action.check().map_or_else(|why| JobError::retry(why).into_action(), |()| action)
    }
}

impl Job {
    /// Whether the lease is lost, so that the message may be running elsewhere.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
    /// for chunk in job.payload().chunks(4096) {
    ///     if job.is_lease_lost() {
    ///         return Err("another worker may have it now".into());
    ///     }
    ///     send(chunk).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn is_lease_lost(&self) -> bool {
        self.shared.lost.initialized()
    }

    /// Waits until the lease is lost: the broker took it back, it could not be renewed in time,
    /// the job is over its maximum run time, or it is cancelled. Cancel safe.
    ///
    /// ```no_run
    /// # async fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
    /// tokio::select! {
    ///     sent = send(job.payload()) => sent?,
    ///     () = job.lease_lost() => return Err("another worker may have it now".into()),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn lease_lost(&self) {
        self.shared.lost.wait().await;
    }

    /// Whether the job is cancelled. Whatever its handler then returns, it is not run again.
    ///
    /// ```no_run
    /// # fn example(job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
    /// if job.is_cancelled() {
    ///     std::fs::remove_file("export.csv.part")?; // no retry will go on with it
    /// }
    /// # Ok(()) }
    /// ```
    pub fn is_cancelled(&self) -> bool {
        self.shared.cancelled.initialized()
    }

    /// Waits until the job is cancelled. Cancel safe.
    ///
    /// ```no_run
    /// # async fn example(job: felix_fila::fila::Job) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut encoder = tokio::process::Command::new("ffmpeg").spawn()?;
    /// tokio::select! {
    ///     status = encoder.wait() => println!("{}", status?),
    ///     () = job.cancelled() => encoder.kill().await?,
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn cancelled(&self) {
        self.shared.cancelled.wait().await;
    }

    /// Reports how much of the job is done, from 0 to 1; more or less counts as those. The latest
    /// report goes out within a second, with a renewal of the lease.
    ///
    /// ```no_run
    /// # fn example(job: felix_fila::fila::Job) {
    /// for page in 1..=200 {
    ///     // Calling it often costs nothing.
    ///     job.set_progress(f64::from(page) / 200.0);
    /// }
    /// # }
    /// ```
    pub fn set_progress(&self, done: f64) {
        self.shared.notes.lock().progress = Some(done.clamp(0.0, 1.0)).filter(|it| !it.is_nan());
    }

    /// What the job gives if its handler returns `Ok`. One over 1 MiB fails the attempt.
    ///
    /// ```no_run
    /// # fn example(job: felix_fila::fila::Job) {
    /// job.set_result(format!("https://files.example.com/{}.csv", job.id()));
    /// # }
    /// ```
    pub fn set_result(&self, result: impl Into<Bytes>) {
        self.shared.notes.lock().result = Some(result.into());
    }

    /// What the job really cost, if its handler returns `Ok`; 0 counts as 1. This needs the grants
    /// of the queue's cost throttles.
    ///
    /// ```no_run
    /// # fn example(job: felix_fila::fila::Job) {
    /// // It was enqueued with an estimate of 4000 tokens. The rest returns to the throttle.
    /// job.set_cost(1250);
    /// # }
    /// ```
    pub fn set_cost(&self, cost: u32) {
        self.shared.notes.lock().cost = Some(cost.max(1));
    }
}

impl Deref for Job {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

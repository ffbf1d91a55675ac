//! Reading what Fila delivers as JSON.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Error, read};
use crate::fila::{ConsumeError, Job, JobError, Message, Record, Worker, WorkerReport};

impl Worker {
    /// Like [`run`](Self::run), and gives `handler` each payload read as JSON. One that cannot be
    /// read becomes a dead letter at once, with the reason. This needs the feature `json`.
    ///
    /// ```no_run
    /// # use felix_fila::{JobError, json};
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let sums = client.worker("sums").run_json(|job, terms: Vec<f64>| async move {
    ///     job.set_result(json::encode(&terms.iter().sum::<f64>())?);
    ///     Ok::<_, JobError>(())
    /// });
    /// sums.await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_json<T, H, F, E>(self, handler: H) -> Result<WorkerReport, ConsumeError>
    where
        T: DeserializeOwned,
        H: FnMut(Job, T) -> F,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        self.run_json_until(std::future::pending(), handler).await
    }

    /// Like [`run_json`](Self::run_json), and stops as [`run_until`](Self::run_until) does.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// # async fn remind(_: u64) -> std::io::Result<()> { Ok(()) }
    /// let stop = async { tokio::signal::ctrl_c().await.unwrap() };
    /// client.worker("reminders").run_json_until(stop, |_job, user: u64| remind(user)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_json_until<T, H, F, E>(
        self,
        shutdown: impl Future<Output = ()>,
        mut handler: H,
    ) -> Result<WorkerReport, ConsumeError>
    where
        T: DeserializeOwned,
        H: FnMut(Job, T) -> F,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<JobError>,
    {
        self.run_until(shutdown, move |job| {
            let work = job.json().map(|payload| handler(job, payload));
            async move { work?.await.map_err(E::into) }
        })
        .await
    }
}

impl Job {
    /// Its payload, read as JSON. Returning the error makes the job a dead letter, since no retry
    /// could read it either. This needs the feature `json`.
    ///
    /// ```no_run
    /// # use felix_fila::{Job, JobError};
    /// # async fn send(_: &str) -> std::io::Result<()> { Ok(()) }
    /// async fn invite(job: Job) -> Result<(), JobError> {
    ///     for address in job.json::<Vec<String>>()? { // a failure here is final
    ///         send(&address).await?; // and one here is retried
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JobError> {
        read(self.payload()).map_err(JobError::dead_letter)
    }
}

impl Message {
    /// Its payload, read as JSON. This needs the feature `json`.
    ///
    /// ```no_run
    /// # async fn example(delivery: felix_fila::fila::Delivery) -> Result<(), Box<dyn std::error::Error>> {
    /// # fn remind(_: u64) {}
    /// match delivery.json::<u64>() {
    ///     Ok(user) => {
    ///         remind(user);
    ///         delivery.ack().await?;
    ///     }
    ///     Err(error) => delivery.dead_letter(error).await?,
    /// }
    /// # Ok(()) }
    /// ```
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        read(self.payload())
    }
}

impl Record {
    /// Its payload, read as JSON. This needs the feature `json`.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{Received, Topic};
    /// # async fn example(payments: Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut reader, mut cents) = (payments.read().await?, 0);
    /// while let Some(Received::Record(record)) = reader.next_stored().await? {
    ///     cents += record.json::<u64>()?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        read(self.payload())
    }
}

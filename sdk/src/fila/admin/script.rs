//! Trying a Lua hook on a sample message.

use std::collections::BTreeMap;
use std::time::Duration;

use felix_fila_wire::fila::admin as wire;

use crate::fila::Reason;

/// The message that a script is tried on. It runs `on_enqueue`, or `on_failure` once it has a
/// [`failure`](Self::failure).
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// use felix_fila::fila::Sample;
///
/// let script = "function on_enqueue(msg) return { fairness_key = msg.headers.tenant } end";
/// let trial = admin.try_script(script, Sample::new().header("tenant", "acme")).await?;
/// assert_eq!(trial.fairness_key.as_deref(), Some("acme"));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Sample(pub(super) wire::Sample);

impl Sample {
    /// A message without headers or payload.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Sample;
    /// # async fn example(admin: felix_fila::fila::Admin, script: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// // Does the hook cope with a message that has no headers?
    /// let trial = admin.try_script(script, Sample::new()).await?;
    /// # Ok(()) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// The queue's name as the script sees it. If that queue exists, its Lua limits apply.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Sample;
    /// # async fn example(admin: felix_fila::fila::Admin, script: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// let trial = admin.try_script(script, Sample::new().queue("emails")).await?; // `msg.queue`
    /// # Ok(()) }
    /// ```
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.0.queue = queue.into();
        self
    }

    /// Adds a header.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Sample;
    /// # async fn example(admin: felix_fila::fila::Admin, script: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// let trial = admin.try_script(script, Sample::new().header("tenant", "acme")).await?;
    /// assert_eq!(trial.fairness_key.as_deref(), Some("acme"));
    /// # Ok(()) }
    /// ```
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), value.into()));
        self
    }

    /// The size of its payload, in bytes.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Sample;
    /// # async fn example(admin: felix_fila::fila::Admin, script: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// let trial = admin.try_script(script, Sample::new().payload_size(5 << 20)).await?;
    /// println!("a large message costs {:?}", trial.cost);
    /// # Ok(()) }
    /// ```
    pub fn payload_size(mut self, bytes: u64) -> Self {
        self.0.payload_size = bytes;
        self
    }

    /// Makes it a message whose attempt number `attempts` has just failed.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{Reason, Sample, Verdict};
    /// # async fn example(admin: felix_fila::fila::Admin, script: &str) -> Result<(), Box<dyn std::error::Error>> {
    /// let bounced = Sample::new().failure(1, Reason::Nack, Some("550 no such mailbox"));
    /// assert_eq!(admin.try_script(script, bounced).await?.verdict, Some(Verdict::DeadLetter));
    /// # Ok(()) }
    /// ```
    pub fn failure(mut self, attempts: u32, reason: Reason, error: Option<&str>) -> Self {
        let (reason, error) = (reason.into_wire(), error.map(str::to_owned));
        self.0.failure = Some(wire::SampleFailure { attempts, reason, error });
        self
    }
}

/// What a script returned.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// The fairness key from `on_enqueue`.
    pub fairness_key: Option<String>,
    /// The weight from `on_enqueue`.
    pub weight: Option<u16>,
    /// The cost from `on_enqueue`.
    pub cost: Option<u32>,
    /// The attributes from `on_enqueue`.
    pub attributes: BTreeMap<String, String>,
    /// The decision of `on_failure`. With none, the retry policy decides.
    pub verdict: Option<Verdict>,
}

/// What `on_failure` decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Try again, after this delay if it named one.
    Retry(Option<Duration>),
    /// Move the message to the dead-letter queue.
    DeadLetter,
}

impl Trial {
    pub(super) fn from_wire(trial: wire::Trial) -> Self {
        let verdict = match trial.action.as_deref() {
            Some("retry") => Some(Verdict::Retry(trial.delay_ms.map(Duration::from_millis))),
            Some("dlq") => Some(Verdict::DeadLetter),
            _ => None,
        };
        let wire::Trial { fairness_key, weight, cost, attributes, .. } = trial;
        Self { fairness_key, weight, cost, attributes, verdict }
    }
}

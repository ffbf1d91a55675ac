//! Managing topics and their bindings.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use felix_fila_wire::fila::admin::Call;
use felix_fila_wire::fila::topics as wire;
pub use felix_fila_wire::fila::topics::OnFull;

use super::{Admin, AdminError, request};
use crate::fila::Origin;
use crate::fila::time::{from_unix, millis};

/// The settings of a topic. One that is not set stays as it is, or has its default.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct TopicSettings(wire::TopicSettings);

impl TopicSettings {
    /// No setting.
    ///
    /// ```no_run
    /// # use felix_fila::fila::TopicSettings;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.create_topic("audit", TopicSettings::new()).await?; // a week, or 1 GiB
    /// # Ok(()) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// The Felix streams that it makes durable, in place of those that it had.
    ///
    /// ```
    /// # use felix_fila::fila::TopicSettings;
    /// // A publish to these through Felix now returns once it is on disk.
    /// let settings = TopicSettings::new().streams(["orders.*", "refunds.*"]);
    /// ```
    pub fn streams(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.streams = Some(patterns.into_iter().map(Into::into).collect());
        self
    }

    /// For how long it keeps a record: a week by default.
    ///
    /// ```
    /// # use {felix_fila::fila::TopicSettings, std::time::Duration};
    /// let a_month = TopicSettings::new().retention(Duration::from_secs(30 * 86_400));
    /// ```
    pub fn retention(mut self, retention: Duration) -> Self {
        self.0.retention_ms = Some(millis(retention));
        self
    }

    /// How much it keeps: 1 GiB by default.
    ///
    /// ```
    /// # use felix_fila::fila::TopicSettings;
    /// let settings = TopicSettings::new().max_bytes(50 << 30); // older records go, even if they are young
    /// ```
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.0.max_bytes = Some(bytes);
        self
    }

    /// What happens when that would trim records that a binding still needs.
    ///
    /// ```
    /// # use felix_fila::fila::{OnFull, TopicSettings};
    /// // A stuck queue loses clicks, and does not stop the site.
    /// let clicks = TopicSettings::new().on_full(OnFull::Drop);
    /// ```
    pub fn on_full(mut self, on_full: OnFull) -> Self {
        self.0.on_full = Some(on_full);
        self
    }
}

/// One topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicReport {
    /// Its name.
    pub name: String,
    /// Changes whenever it may have lost its last records, as in a restore.
    pub epoch: u64,
    /// The patterns of the Felix streams that it makes durable.
    pub streams: Vec<String>,
    /// For how long it keeps a record.
    pub retention: Duration,
    /// How much it keeps.
    pub max_bytes: u64,
    /// What it does about a binding that is behind, when it is full.
    pub on_full: OnFull,
    /// The position of its oldest record, or else `next_position`.
    pub first_position: u64,
    /// The position that its next record will get.
    pub next_position: u64,
    /// How many records it keeps.
    pub records: u64,
    /// Their size.
    pub bytes: u64,
    /// How many streams it has numbered.
    pub stream_count: u64,
    /// About the time of its oldest record.
    pub oldest_at: Option<SystemTime>,
    /// Its bindings, by queue.
    pub bindings: Vec<BindingReport>,
}

/// One binding of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BindingReport {
    /// The queue that it feeds.
    pub queue: String,
    /// The pattern of the streams that it takes, if not all.
    pub stream: Option<String>,
    /// The position that it goes on from.
    pub position: u64,
    /// The topic's records from there on, whatever their streams.
    pub lag: u64,
    /// About how much of `max_bytes` those take.
    pub lag_bytes: u64,
    /// The topic's records that were trimmed or lost before it came to them.
    pub lost: u64,
}

impl Admin {
    /// Makes a topic. It returns once every Felix broker treats the topic's streams as durable.
    ///
    /// ```no_run
    /// # use felix_fila::fila::TopicSettings;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.create_topic("orders", TopicSettings::new().streams(["orders.*"])).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_topic(
        &self,
        topic: impl Into<String>,
        settings: TopicSettings,
    ) -> Result<TopicReport, AdminError> {
        self.call(Call::CreateTopic { topic: topic.into(), settings: settings.0 }).await.map(report)
    }

    /// Changes the settings that are set, and returns in the same way.
    ///
    /// ```no_run
    /// # use felix_fila::fila::TopicSettings;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.update_topic("orders", TopicSettings::new().max_bytes(10 << 30)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn update_topic(
        &self,
        topic: impl Into<String>,
        settings: TopicSettings,
    ) -> Result<TopicReport, AdminError> {
        let (topic, settings) = (topic.into(), settings.0);
        self.call(Call::UpdateTopic { topic, settings, request: request() }).await.map(report)
    }

    /// Deletes a topic, its records and its bindings. The queues keep their messages.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.delete_topic("orders").await?; // its Felix streams are no longer durable
    /// # Ok(()) }
    /// ```
    pub async fn delete_topic(&self, topic: impl Into<String>) -> Result<(), AdminError> {
        self.call(Call::DeleteTopic { topic: topic.into() }).await
    }

    /// One topic, with its bindings.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for binding in admin.inspect_topic("orders").await?.bindings {
    ///     println!("{} is {} records behind", binding.queue, binding.lag);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn inspect_topic(&self, topic: impl Into<String>) -> Result<TopicReport, AdminError> {
        self.call(Call::InspectTopic { topic: topic.into() }).await.map(report)
    }

    /// Every topic, by name.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for topic in admin.list_topics().await? {
    ///     println!("{}: {} records in {} bytes", topic.name, topic.records, topic.bytes);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_topics(&self) -> Result<Vec<TopicReport>, AdminError> {
        let topics = self.list(usize::MAX, |after, _| Call::ListTopics { after }).await?;
        Ok(topics.into_iter().map(report).collect())
    }

    /// Has `topic` put each of its records into `queue`, exactly once and in order.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // Each order is now a job in both queues.
    /// admin.bind("orders", "billing").await?;
    /// admin.bind("orders", "emails").await?;
    /// # Ok(()) }
    /// ```
    pub fn bind(&self, topic: impl Into<String>, queue: impl Into<String>) -> Bind {
        let (topic, queue) = (topic.into(), queue.into());
        Bind { admin: self.clone(), topic, queue, stream: None, from: Origin::Latest }
    }

    /// Ends a binding. The queue keeps its messages.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.unbind("orders", "emails").await?; // billing goes on
    /// # Ok(()) }
    /// ```
    pub async fn unbind(
        &self,
        topic: impl Into<String>,
        queue: impl Into<String>,
    ) -> Result<(), AdminError> {
        self.call(Call::Unbind { topic: topic.into(), queue: queue.into() }).await
    }
}

/// A binding that is made when it is awaited. That gives the position that it starts at.
#[derive(Debug)]
#[must_use = "nothing is bound until this is awaited"]
pub struct Bind {
    admin: Admin,
    topic: String,
    queue: String,
    stream: Option<String>,
    from: Origin,
}

impl Bind {
    /// Takes only the streams that `pattern` matches.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.bind("orders", "refunds").stream("orders.*.refunded").await?;
    /// # Ok(()) }
    /// ```
    pub fn stream(self, pattern: impl Into<String>) -> Self {
        Self { stream: Some(pattern.into()), ..self }
    }

    /// Says where to start, if not with the next record published.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Origin;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // A new service catches up.
    /// admin.bind("orders", "search").from(Origin::Earliest).await?;
    /// # Ok(()) }
    /// ```
    pub fn from(self, from: Origin) -> Self {
        Self { from, ..self }
    }
}

impl IntoFuture for Bind {
    type Output = Result<u64, AdminError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { admin, topic, queue, stream, from } = self;
        let call = Call::Bind { topic, queue, stream, from: Some(from.seek()) };
        Box::pin(async move { admin.call(call).await })
    }
}

fn report(topic: wire::TopicReport) -> TopicReport {
    let wire::TopicSettings { streams, retention_ms, max_bytes, on_full } = topic.settings;
    let binding = |wire::BindingReport { queue, stream, position, lag, lag_bytes, lost }| {
        BindingReport { queue, stream, position, lag, lag_bytes, lost }
    };
    TopicReport {
        name: topic.name,
        epoch: topic.epoch,
        streams: streams.unwrap_or_default(),
        retention: Duration::from_millis(retention_ms.unwrap_or_default()),
        max_bytes: max_bytes.unwrap_or_default(),
        on_full: on_full.unwrap_or_default(),
        first_position: topic.first_position,
        next_position: topic.next_position,
        records: topic.records,
        bytes: topic.bytes,
        stream_count: topic.stream_count,
        oldest_at: topic.oldest_at.map(from_unix),
        bindings: topic.bindings.into_iter().map(binding).collect(),
    }
}

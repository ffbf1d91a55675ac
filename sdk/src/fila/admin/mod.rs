//! Managing queues, topics, keys and the runtime store.

mod backup;
mod brokers;
mod cluster;
mod jobs;
mod keys;
mod messages;
mod report;
mod schedules;
mod script;
mod settings;
mod topics;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use felix_fila_wire::fila::admin::{Call, Page};
use felix_fila_wire::fila::{Request, Response, limits};
use serde::de::DeserializeOwned;

pub use self::backup::Backup;
pub use self::brokers::{BrokerLoad, BrokerReport};
pub use self::cluster::{NodeReport, NodeState, ScrubReport};
pub use self::jobs::{JobHandle, JobListing, JobReport};
pub use self::keys::{KeySummary, NewKey};
pub use self::messages::{Peek, Peeked, Purge, Redrive};
pub use self::report::{Hold, HoldReason, KeyReport, QueueReport, QueueSummary, ThrottleReport};
pub use self::schedules::{Schedule, ScheduleHandle, ScheduleReport};
pub use self::script::{Sample, Trial, Verdict};
pub use self::settings::{OnExpiry, QueueSettings, Setting};
pub use self::topics::{Bind, BindingReport, OnFull, TopicReport, TopicSettings};
use super::AdminError;
use super::calls::{Calls, Manner};
use super::error::CallError;
use super::pool::Pool;

/// Room for a frame's kind and id.
const CALL_BYTES: usize = limits::FRAME_BYTES - 16;

/// Manages queues, keys and the runtime store. Clones are cheap.
///
/// A call that is safe to repeat is sent again after a lost connection. The others (creating,
/// deleting, revoking, purging, redriving and running a schedule) then fail with [`AdminError::OutcomeUnknown`].
///
/// ```no_run
/// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use felix_fila::fila::QueueSettings;
///
/// let admin = fila.admin();
/// admin.create_queue("emails", QueueSettings::new().max_attempts(3)).await?;
/// println!("{} waiting", admin.inspect_queue("emails").await?.summary.depth);
///
/// admin.set_config("routing.default_region", "eu").await?;
/// let region = admin.get_config("routing.default_region").await?;
/// let all = admin.list_config("routing.").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin(Arc<Pool<Calls>>);

impl Admin {
    pub(super) fn new(pool: Arc<Pool<Calls>>) -> Self {
        Self(pool)
    }

    /// Makes a queue and its dead-letter queue, `<queue>.dlq`. A name has up to 128 letters,
    /// digits and `_ - . :`.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{AdminError, QueueSettings};
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// match admin.create_queue("emails", QueueSettings::new().max_attempts(3)).await {
    ///     Ok(()) | Err(AdminError::AlreadyExists(_)) => {} // safe at every start
    ///     Err(error) => return Err(error.into()),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn create_queue(
        &self,
        queue: &str,
        settings: QueueSettings,
    ) -> Result<(), AdminError> {
        let (settings, _) = settings.into_wire();
        self.call(Call::CreateQueue { queue: queue.into(), settings }).await
    }

    /// Changes the settings that `changes` sets or [unsets](QueueSettings::unset), and no others.
    ///
    /// ```no_run
    /// # use felix_fila::fila::QueueSettings;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.update_queue("emails", QueueSettings::new().max_attempts(10)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn update_queue(
        &self,
        queue: &str,
        changes: QueueSettings,
    ) -> Result<(), AdminError> {
        let (settings, unset) = changes.into_wire();
        self.call(Call::UpdateQueue { queue: queue.into(), settings, unset, request: request() })
            .await
    }

    /// Deletes a queue, its dead-letter queue and all their messages.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.delete_queue("emails").await?; // its workers end with `QueueNotFound`
    /// # Ok(()) }
    /// ```
    pub async fn delete_queue(&self, queue: &str) -> Result<(), AdminError> {
        self.call(Call::DeleteQueue { queue: queue.into() }).await
    }

    /// The counts of every queue, by name.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for queue in admin.list_queues().await? {
    ///     println!("{}: {} waiting, {} dead", queue.name, queue.depth, queue.dead_letters);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_queues(&self) -> Result<Vec<QueueSummary>, AdminError> {
        let queues = self.list(usize::MAX, |after, _| Call::ListQueues { after }).await?;
        Ok(queues.into_iter().map(QueueSummary::from_wire).collect())
    }

    /// One queue in detail, with what holds its messages back.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for hold in admin.inspect_queue("emails").await?.held_by {
    ///     println!("{} messages wait because of {}", hold.messages, hold.reason);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn inspect_queue(&self, queue: &str) -> Result<QueueReport, AdminError> {
        self.call(Call::InspectQueue { queue: queue.into() }).await.map(QueueReport::from_wire)
    }

    /// Stops a queue's deliveries. It goes on taking messages.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.pause("emails").await?;
    /// while admin.inspect_queue("emails").await?.summary.in_flight > 0 {
    ///     tokio::time::sleep(Duration::from_secs(1)).await; // running jobs go on
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self, queue: &str) -> Result<(), AdminError> {
        self.call(Call::Pause { queue: queue.into(), key: None, request: request() }).await
    }

    /// Undoes [`pause`](Self::pause). Keys that were paused by themselves stay paused.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// if admin.inspect_queue("emails").await?.summary.paused {
    ///     admin.resume("emails").await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn resume(&self, queue: &str) -> Result<(), AdminError> {
        self.call(Call::Resume { queue: queue.into(), key: None, request: request() }).await
    }

    /// Stops the deliveries of one fairness key.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.pause_key("webhooks", "acme").await?; // other tenants go on
    /// # Ok(()) }
    /// ```
    pub async fn pause_key(&self, queue: &str, key: &str) -> Result<(), AdminError> {
        self.call(Call::Pause { queue: queue.into(), key: Some(key.into()), request: request() })
            .await
    }

    /// Undoes [`pause_key`](Self::pause_key).
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for key in admin.inspect_queue("webhooks").await?.paused_keys {
    ///     admin.resume_key("webhooks", &key).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn resume_key(&self, queue: &str, key: &str) -> Result<(), AdminError> {
        self.call(Call::Resume { queue: queue.into(), key: Some(key.into()), request: request() })
            .await
    }

    /// Shows a queue's oldest messages without leasing them.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for message in admin.peek("emails.dlq").await? {
    ///     println!("{:?} died of {:?}", message.payload, message.cause);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn peek(&self, queue: impl Into<String>) -> Peek {
        Peek::new(self.clone(), queue.into())
    }

    /// Deletes a queue's messages that are not leased.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// println!("deleted {} dead letters", admin.purge("emails.dlq").await?);
    /// # Ok(()) }
    /// ```
    pub fn purge(&self, queue: impl Into<String>) -> Purge {
        Purge::new(self.clone(), queue.into())
    }

    /// Moves the messages of a dead-letter queue, such as `emails.dlq`, back to its queue.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// println!("{} will be tried again", admin.redrive("emails.dlq").await?);
    /// # Ok(()) }
    /// ```
    pub fn redrive(&self, dead_letter_queue: impl Into<String>) -> Redrive {
        Redrive::new(self.clone(), dead_letter_queue.into())
    }

    /// One throttle, across all queues.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let smtp = admin.inspect_throttle("smtp").await?;
    /// println!("{} messages of {:?} wait for it", smtp.waiting, smtp.queues);
    /// # Ok(()) }
    /// ```
    pub async fn inspect_throttle(&self, name: &str) -> Result<ThrottleReport, AdminError> {
        self.call(Call::InspectThrottle { name: name.into() }).await.map(ThrottleReport::from_wire)
    }

    /// Runs a Lua hook on a sample message, against the live runtime store. Nothing is enqueued.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Sample;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let script = r#"function on_enqueue(msg) return { weight = 5 } end"#;
    /// assert_eq!(admin.try_script(script, Sample::new()).await?.weight, Some(5));
    /// # Ok(()) }
    /// ```
    pub async fn try_script(&self, source: &str, sample: Sample) -> Result<Trial, AdminError> {
        let call = Call::TryScript { source: source.into(), sample: Box::new(sample.0) };
        self.call(call).await.map(Trial::from_wire)
    }

    /// Sets a key of the runtime store. The next enqueue's hook sees it through `fila.get`.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.set_config("plan.acme", "gold").await?; // a hook reads `fila.get("plan.acme")`
    /// # Ok(()) }
    /// ```
    pub async fn set_config(&self, key: &str, value: &str) -> Result<(), AdminError> {
        self.call(Call::SetConfig { key: key.into(), value: value.into(), request: request() })
            .await
    }

    /// The value of a key of the runtime store.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let plan = admin.get_config("plan.acme").await?.unwrap_or("free".into());
    /// # Ok(()) }
    /// ```
    pub async fn get_config(&self, key: &str) -> Result<Option<String>, AdminError> {
        self.call(Call::GetConfig { key: key.into() }).await
    }

    /// Removes a key of the runtime store, and says whether it was set.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let had_a_plan = admin.delete_config("plan.acme").await?;
    /// # Ok(()) }
    /// ```
    pub async fn delete_config(&self, key: &str) -> Result<bool, AdminError> {
        self.call(Call::DeleteConfig { key: key.into() }).await
    }

    /// Every key of the runtime store that starts with `prefix`, with its value.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for (key, plan) in admin.list_config("plan.").await? {
    ///     println!("{key} = {plan}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_config(&self, prefix: &str) -> Result<BTreeMap<String, String>, AdminError> {
        let page = |after, _| Call::ListConfig { prefix: prefix.into(), after };
        Ok(self.list(usize::MAX, page).await?.into_iter().collect())
    }

    /// Follows a listing for up to `most` items. `page` is given the cursor and how many are left.
    async fn list<T: DeserializeOwned>(
        &self,
        most: usize,
        page: impl Fn(Option<String>, usize) -> Call,
    ) -> Result<Vec<T>, AdminError> {
        let (mut items, mut after) = (Vec::new(), None);
        while items.len() < most {
            let page: Page<T> = self.call(page(after, most - items.len())).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, AdminError> {
        let json = serde_json::to_vec(&call).expect("a call has only string keys");
        limits::check_range(
            "the call's size in bytes",
            Some(json.len() as u64),
            0,
            CALL_BYTES as u64,
        )
        .map_err(AdminError::Invalid)?;
        let answer = self.0.call(Request::Admin(json.into()), manner(&call)).await;
        let result = match answer.expect("a call that is awaited is answered")? {
            Response::Answer(json) => serde_json::from_slice(&json).ok(),
            _ => None,
        };
        result.ok_or_else(|| CallError::misanswered().into())
    }
}

fn manner(call: &Call) -> Manner {
    let (repeatable, long) = match call {
        Call::Purge { .. } | Call::Redrive { .. } => (false, true),
        Call::AddNode { .. } | Call::RemoveNode { .. } | Call::WaitJob { .. } => (true, true),
        Call::CreateQueue { .. }
        | Call::DeleteQueue { .. }
        | Call::DeleteConfig { .. }
        | Call::CreateKey { .. }
        | Call::RevokeKey { .. }
        | Call::RedriveJob { .. }
        | Call::CreateSchedule { .. }
        | Call::RunSchedule { .. }
        | Call::DeleteSchedule { .. }
        | Call::CreateTopic { .. }
        | Call::DeleteTopic { .. }
        | Call::Bind { .. }
        | Call::Unbind { .. } => (false, false),
        _ => (true, false),
    };
    Manner { repeatable, long }
}

/// The number by which the broker knows a resent write. It fits a JSON number.
fn request() -> Option<u64> {
    Some(crate::id::random_id() >> 11)
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

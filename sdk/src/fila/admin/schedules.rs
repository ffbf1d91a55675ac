//! Schedules: messages that a queue enqueues by itself.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use felix_fila_wire::fila::admin::Call;
use felix_fila_wire::fila::schedules::{self as wire, ScheduleTerms};
use serde::{Serialize, Serializer};

use super::Admin;
use crate::fila::time::{from_unix, millis};
use crate::fila::{AdminError, MessageId};

/// When a schedule ticks, and what it enqueues. It needs one of [`cron`](Self::cron) and
/// [`every`](Self::every). An update changes what is set here, and nothing else.
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// use felix_fila::fila::Schedule;
///
/// let mornings = Schedule::new().cron("0 9 * * MON-FRI").tz("Europe/Berlin").payload("digest");
/// admin.schedule("emails", "digest").create(mornings).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Schedule(Box<ScheduleTerms>);

/// Declares the setter of each term that has one field.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $field:ident($convert:expr);)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.0.$field = Some($convert(value));
            self
        }
    )*};
}

impl Schedule {
    /// The most ticks that [`catch_up`](Self::catch_up) can ask for.
    pub const MAX_CATCH_UP: u32 = wire::MOST_CATCH_UP;

    /// Nothing set.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Schedule;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.schedule("reports", "nightly").create(Schedule::new().cron("@daily")).await?;
    /// # Ok(()) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Five fields from the minute on, six from the second on, or a name such as `@daily`.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// let weekday_mornings = Schedule::new().cron("0 9 * * MON-FRI");
        /// ```
        cron(impl Into<String>) => cron(Into::into);
        /// The time between ticks, at least 100 ms.
        ///
        /// ```
        /// # use {felix_fila::fila::Schedule, std::time::Duration};
        /// let poll = Schedule::new().every(Duration::from_secs(30));
        /// ```
        every(Duration) => every_ms(millis);
        /// The IANA zone that the cron expression is read in: UTC by default.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// let nine_in_berlin = Schedule::new().cron("0 9 * * *").tz("Europe/Berlin"); // summer and winter
        /// ```
        tz(impl Into<String>) => tz(Into::into);
        /// The most ticks that are run after downtime: 1 by default.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// // After an outage of up to a day, no hour goes unbilled.
        /// let billing = Schedule::new().cron("@hourly").catch_up(24);
        /// ```
        catch_up(u32) => catch_up(u32::from);
        /// Whether a tick is skipped while the last one's job is unfinished.
        ///
        /// ```
        /// # use {felix_fila::fila::Schedule, std::time::Duration};
        /// // A slow sync does not pile up others behind it.
        /// let sync = Schedule::new().every(Duration::from_secs(60)).skip_overlap(true);
        /// ```
        skip_overlap(bool) => skip_overlap(bool::from);
        /// The messages' fairness key.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// let digest = Schedule::new().cron("@daily").fairness_key("acme"); // out of acme's share
        /// ```
        fairness_key(impl Into<String>) => fairness_key(Into::into);
        /// Their priority.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// let cleanup = Schedule::new().cron("@hourly").priority(-1); // after its key's other jobs
        /// ```
        priority(i16) => priority(i16::from);
        /// Their cost.
        ///
        /// ```
        /// # use felix_fila::fila::Schedule;
        /// let summary = Schedule::new().cron("@daily").cost(4000); // against a throttle of tokens
        /// ```
        cost(u32) => cost(u32::from);
        /// Their TTL.
        ///
        /// ```
        /// # use {felix_fila::fila::Schedule, std::time::Duration};
        /// // A tick that nobody took expires when the next comes.
        /// let minute = Duration::from_secs(60);
        /// let probe = Schedule::new().every(minute).ttl(minute);
        /// ```
        ttl(Duration) => ttl_ms(millis);
    }

    /// Their payload. With the headers it has at most 64 KiB.
    ///
    /// ```
    /// # use felix_fila::fila::Schedule;
    /// let report = Schedule::new().cron("@monthly").payload(r#"{"report":"sales"}"#);
    /// ```
    pub fn payload(mut self, payload: impl Into<Vec<u8>>) -> Self {
        (self.0.payload, self.0.payload_base64) = match String::from_utf8(payload.into()) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
        };
        self
    }

    /// Adds a header. In an update, the headers given replace all the old ones.
    ///
    /// ```
    /// # use felix_fila::fila::Schedule;
    /// let digest = Schedule::new().cron("@daily").header("to", "ada@example.com");
    /// ```
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.get_or_insert_default().insert(name.into(), value.into());
        self
    }
}

impl Admin {
    /// The schedule of this name in a queue, which need not exist yet.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Schedule;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let digest = admin.schedule("emails", "digest"); // this asks the broker nothing
    /// digest.create(Schedule::new().cron("@daily")).await?;
    /// # Ok(()) }
    /// ```
    pub fn schedule(&self, queue: impl Into<String>, name: impl Into<String>) -> ScheduleHandle {
        ScheduleHandle { admin: self.clone(), queue: queue.into(), name: name.into() }
    }

    /// A queue's schedules, by name.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for schedule in admin.list_schedules("emails").await? {
    ///     println!("{} runs next at {:?}", schedule.name(), schedule.next_runs().first());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_schedules(&self, queue: &str) -> Result<Vec<ScheduleReport>, AdminError> {
        let page = |after, _| Call::ListSchedules { queue: queue.into(), after };
        Ok(self.list(usize::MAX, page).await?.into_iter().map(ScheduleReport).collect())
    }
}

/// One schedule of one queue. Every call needs `admin` there, and one that can lead to a message also
/// `produce`.
#[derive(Debug, Clone)]
pub struct ScheduleHandle {
    admin: Admin,
    queue: String,
    name: String,
}

impl ScheduleHandle {
    /// Makes it.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{AdminError, Schedule};
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let (digest, terms) = (admin.schedule("emails", "digest"), Schedule::new().cron("@daily"));
    /// let report = match digest.create(terms.clone()).await {
    ///     Err(AdminError::AlreadyExists(_)) => digest.update(terms).await?,
    ///     created => created?,
    /// };
    /// # Ok(()) }
    /// ```
    pub async fn create(&self, Schedule(terms): Schedule) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::CreateSchedule { queue, name, terms }).await
    }

    /// Changes the terms that are set.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Schedule;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// // Its payload and its zone stay.
    /// admin.schedule("emails", "digest").update(Schedule::new().cron("0 7 * * *")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn update(&self, Schedule(terms): Schedule) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::UpdateSchedule { queue, name, terms }).await
    }

    /// Looks at it.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Some(why) = admin.schedule("emails", "digest").get().await?.error() {
    ///     println!("its last tick was refused: {why}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn get(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::GetSchedule { queue, name }).await
    }

    /// Stops its ticks.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// assert!(admin.schedule("emails", "digest").pause().await?.is_paused());
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::PauseSchedule { queue, name }).await
    }

    /// Starts them again, from now.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let next = admin.schedule("emails", "digest").resume().await?.next_runs();
    /// # Ok(()) }
    /// ```
    pub async fn resume(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::ResumeSchedule { queue, name }).await
    }

    /// Enqueues its message now, and gives the id.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let id = fila.admin().schedule("emails", "digest").run().await?;
    /// println!("{}", fila.job("emails", id).wait().await?.state());
    /// # Ok(()) }
    /// ```
    pub async fn run(&self) -> Result<MessageId, AdminError> {
        let Self { admin, queue, name } = self.clone();
        admin.call(Call::RunSchedule { queue, name }).await
    }

    /// Deletes it. Its jobs stay.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// for schedule in admin.list_schedules("emails").await? {
    ///     admin.schedule("emails", schedule.name()).delete().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn delete(&self) -> Result<(), AdminError> {
        let Self { admin, queue, name } = self.clone();
        admin.call(Call::DeleteSchedule { queue, name }).await
    }

    async fn report(
        &self,
        call: impl FnOnce(String, String) -> Call,
    ) -> Result<ScheduleReport, AdminError> {
        self.admin.call(call(self.queue.clone(), self.name.clone())).await.map(ScheduleReport)
    }
}

/// Where a schedule stands. It serializes as the JSON API shows it, with all its terms.
///
/// ```no_run
/// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
/// let it = admin.schedule("emails", "digest").get().await?;
/// match it.cron() {
///     Some(cron) => println!("{}/{}: {cron} in {}", it.queue(), it.name(), it.tz().unwrap_or("UTC")),
///     None => println!("{}/{}: every {:?}", it.queue(), it.name(), it.every()),
/// }
/// println!("{} run, {} missed, {} skipped", it.runs(), it.missed(), it.skipped());
/// println!("last job {:?}, last refusal {:?}", it.last_job(), it.error());
/// if !it.is_paused() {
///     println!("next at {:?}", it.next_runs());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScheduleReport(wire::ScheduleReport);

impl ScheduleReport {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its queue.
    pub fn queue(&self) -> &str {
        &self.0.queue
    }

    /// Its cron expression, if it has one.
    pub fn cron(&self) -> Option<&str> {
        self.0.terms.cron.as_deref()
    }

    /// The zone of that, if not UTC.
    pub fn tz(&self) -> Option<&str> {
        self.0.terms.tz.as_deref()
    }

    /// The time between its ticks, if it has no cron expression.
    pub fn every(&self) -> Option<Duration> {
        self.0.terms.every_ms.map(Duration::from_millis)
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.0.paused
    }

    /// Its next three ticks.
    pub fn next_runs(&self) -> Vec<SystemTime> {
        self.0.next_runs.iter().copied().map(from_unix).collect()
    }

    /// The job of the last tick that was run.
    pub fn last_job(&self) -> Option<MessageId> {
        self.0.last_job
    }

    /// How many ticks were run.
    pub fn runs(&self) -> u64 {
        self.0.runs
    }

    /// How many were refused, or fell into downtime.
    pub fn missed(&self) -> u64 {
        self.0.missed
    }

    /// How many found the last one's job unfinished.
    pub fn skipped(&self) -> u64 {
        self.0.skipped
    }

    /// Why a tick was refused, until one is run.
    pub fn error(&self) -> Option<&str> {
        self.0.error.as_deref()
    }
}

impl Serialize for ScheduleReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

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
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Five fields from the minute on, six from the second on, or a name such as `@daily`.
        cron(impl Into<String>) => cron(Into::into);
        /// The time between ticks, at least 100 ms.
        every(Duration) => every_ms(millis);
        /// The IANA zone that the cron expression is read in: UTC by default.
        tz(impl Into<String>) => tz(Into::into);
        /// The most ticks that are run after downtime: 1 by default.
        catch_up(u32) => catch_up(u32::from);
        /// Whether a tick is skipped while the last one's job is unfinished.
        skip_overlap(bool) => skip_overlap(bool::from);
        /// The messages' fairness key.
        fairness_key(impl Into<String>) => fairness_key(Into::into);
        /// Their priority.
        priority(i16) => priority(i16::from);
        /// Their cost.
        cost(u32) => cost(u32::from);
        /// Their TTL.
        ttl(Duration) => ttl_ms(millis);
    }

    /// Their payload. With the headers it has at most 64 KiB.
    pub fn payload(mut self, payload: impl Into<Vec<u8>>) -> Self {
        (self.0.payload, self.0.payload_base64) = match String::from_utf8(payload.into()) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
        };
        self
    }

    /// Adds a header. In an update, the headers given replace all the old ones.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.get_or_insert_default().insert(name.into(), value.into());
        self
    }
}

impl Admin {
    /// The schedule of this name in a queue, which need not exist yet.
    pub fn schedule(&self, queue: impl Into<String>, name: impl Into<String>) -> ScheduleHandle {
        ScheduleHandle { admin: self.clone(), queue: queue.into(), name: name.into() }
    }

    /// A queue's schedules, by name.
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
    pub async fn create(&self, Schedule(terms): Schedule) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::CreateSchedule { queue, name, terms }).await
    }

    /// Changes the terms that are set.
    pub async fn update(&self, Schedule(terms): Schedule) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::UpdateSchedule { queue, name, terms }).await
    }

    /// Looks at it.
    pub async fn get(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::GetSchedule { queue, name }).await
    }

    /// Stops its ticks.
    pub async fn pause(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::PauseSchedule { queue, name }).await
    }

    /// Starts them again, from now.
    pub async fn resume(&self) -> Result<ScheduleReport, AdminError> {
        self.report(|queue, name| Call::ResumeSchedule { queue, name }).await
    }

    /// Enqueues its message now, and gives the id.
    pub async fn run(&self) -> Result<MessageId, AdminError> {
        let Self { admin, queue, name } = self.clone();
        admin.call(Call::RunSchedule { queue, name }).await
    }

    /// Deletes it. Its jobs stay.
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

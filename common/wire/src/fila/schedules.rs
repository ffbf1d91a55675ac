//! Schedules, as JSON. Times are Unix milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::MessageId;

/// The shortest time between two ticks of `every_ms`.
pub const SHORTEST_MS: u64 = 100;
/// The most ticks that are run after one downtime.
pub const MOST_CATCH_UP: u32 = 1000;
/// The most bytes of a schedule's message: its payload, headers and key.
pub const MESSAGE_BYTES: usize = 64 << 10;

/// Declares each term once: its field, and how an update takes it over.
macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// When a schedule ticks, and what it enqueues. It has one of `cron` and `every_ms`. An
        /// update changes the terms that it has, and no others.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        pub struct ScheduleTerms {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
        }

        impl ScheduleTerms {
            /// Takes over every term that `changes` has.
            pub fn merge(&mut self, changes: Self) {
                if changes.cron.is_some() || changes.every_ms.is_some() {
                    (self.cron, self.every_ms) = (None, None);
                }
                self.tz.take_if(|_| changes.every_ms.is_some());
                if changes.payload.is_some() || changes.payload_base64.is_some() {
                    (self.payload, self.payload_base64) = (None, None);
                }
                $(self.$name = changes.$name.or(self.$name.take());)*
            }
        }
    };
}

terms! {
    /// Five fields from the minute on, six from the second on, or a name such as `@daily`.
    cron: String,
    /// Instead, the time between ticks.
    every_ms: u64,
    /// The IANA zone that `cron` is read in, if not UTC.
    tz: String,
    /// The most ticks that are run after downtime, if not 1.
    catch_up: u32,
    /// Whether a tick is skipped while the last one's job is unfinished.
    skip_overlap: bool,
    /// The payload, as text.
    payload: String,
    /// Instead, in base64.
    payload_base64: String,
    /// The headers.
    headers: BTreeMap<String, String>,
    /// The fairness key.
    fairness_key: String,
    /// The priority.
    priority: i16,
    /// The cost.
    cost: u32,
    /// The TTL.
    ttl_ms: u64,
}

/// One schedule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Schedule"))]
pub struct ScheduleReport {
    /// Its name in its queue.
    pub name: String,
    /// Its queue.
    pub queue: String,
    /// When it ticks, and what it enqueues.
    pub terms: ScheduleTerms,
    /// Whether it is paused.
    pub paused: bool,
    /// Its next three ticks.
    pub next_runs: Vec<u64>,
    /// The last tick that was run.
    pub last_run: Option<u64>,
    /// The job of that.
    pub last_job: Option<MessageId>,
    /// How many ticks were run.
    pub runs: u64,
    /// How many were refused, or fell into downtime.
    pub missed: u64,
    /// How many found the last one's job unfinished.
    pub skipped: u64,
    /// Why a tick was refused, until one is run.
    pub error: Option<String>,
}

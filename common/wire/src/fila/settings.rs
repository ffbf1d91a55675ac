//! The JSON form of a queue's settings and of throttles.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::limits::{self, check_range, of_field};
use crate::headers;

/// Declares each setting once: its field, its name for `unset`, and a number's range, with what
/// an error calls it.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty $(=> ($what:literal, $min:expr, $max:expr))?,)*) => {
        /// What a queue overrides. An absent setting follows the server's default.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[cfg_attr(feature = "schema", schemars(rename = "Settings", deny_unknown_fields))]
        #[serde(default)]
        pub struct QueueSettings {
            $(
                $(#[$doc])*
                $(#[cfg_attr(feature = "schema", schemars(range(min = $min, max = $max)))])?
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*
            /// Settings that this release does not know. A server refuses them; a client of a
            /// later server passes over them.
            #[serde(flatten)]
            #[cfg_attr(feature = "schema", schemars(skip))]
            pub unknown: serde_json::Map<String, serde_json::Value>,
        }

        impl QueueSettings {
            /// Takes over every setting that `changes` has.
            pub fn merge(&mut self, changes: Self) {
                $(self.$name = changes.$name.or(self.$name.take());)*
            }

            /// Returns the setting called `name` to its default.
            pub fn unset(&mut self, name: &str) -> Result<(), String> {
                match name {
                    $(stringify!($name) => self.$name = None,)*
                    _ => return Err(format!("a queue has no setting {name:?}")),
                }
                Ok(())
            }

            fn check_ranges(&self) -> Result<(), String> {
                $($(of_field(stringify!($name), check_range($what, self.$name, $min, $max))?;)?)*
                Ok(())
            }
        }
    };
}

settings! {
    /// The length of a lease.
    visibility_timeout_ms: u64 => ("the visibility timeout in ms", 1, limits::LEASE_MS),
    /// The most messages per unit of weight in one turn. Turns are shorter where deliveries are
    /// slow.
    quantum: u32 => ("the quantum", 1, 1_000_000),
    /// What fairness keys get their shares of.
    share_by: ShareBy,
    /// For how long the outcomes of jobs are kept.
    keep_results_ms: u64 => ("the time to keep results in ms", 1, limits::SPAN_MS),
    /// Attempts before a message is dead-lettered; 0 is unlimited.
    max_attempts: u32,
    /// The wait after the first failed attempt, doubled after each further one; 0 is none.
    backoff_ms: u64 => ("the backoff in ms", 0, limits::SPAN_MS),
    /// The longest wait between attempts.
    max_backoff_ms: u64 => ("the longest backoff in ms", 0, limits::SPAN_MS),
    /// The TTL of messages that name none.
    ttl_ms: u64 => ("the TTL in ms", 1, limits::SPAN_MS),
    /// What happens to a message when its TTL runs out.
    on_expiry: OnExpiry,
    /// How long after its enqueue a message is deleted, even if it is leased or dead. A change
    /// applies to the messages already there.
    retention_ms: u64 => ("the retention in ms", 1, limits::SPAN_MS),
    /// The queue that dead letters move on to, from this queue's own dead-letter queue.
    dead_letter_queue: String,
    /// How long an idempotency key is remembered.
    dedup_window_ms: u64 => ("the dedup window in ms", 1, limits::SPAN_MS),
    /// The most leases of one fairness key at a time.
    max_in_flight_per_key: u32 => ("the cap in flight per key", 1, u64::from(u32::MAX)),
    /// The most messages of one fairness key, leased and dead ones included.
    max_backlog_per_key: u64 => ("the cap on a key's backlog", 1, 1u64 << 48),
    /// The most messages in the queue, leased and dead ones included.
    max_backlog: u64 => ("the cap on the backlog", 1, 1u64 << 48),
    /// What puts messages in one ordering group. Set at creation only.
    order_by: Selector,
    /// The source of the Lua hook for new messages.
    on_enqueue: String,
    /// The source of the Lua hook for failed attempts.
    on_failure: String,
    /// How long one run of a hook may take.
    lua_timeout_ms: u64 => ("the Lua timeout in ms", 1, 10_000),
    /// How much memory one run of a hook may use.
    lua_memory_bytes: u64 => ("the Lua memory in bytes", 16_000, 1 << 28),
    /// The throttles that the operator set. A new list replaces the old.
    #[cfg_attr(feature = "schema", schemars(length(max = limits::THROTTLES)))]
    throttles: Vec<Throttle>,
}

impl QueueSettings {
    /// Checks every setting against its limit.
    pub fn check(&self) -> Result<(), String> {
        if let Some(name) = self.unknown.keys().next() {
            return Err(format!("a queue has no setting {name:?}"));
        }
        self.check_ranges()?;
        let mut target = self.dead_letter_queue.iter();
        of_field(
            "dead_letter_queue",
            target.try_for_each(|name| limits::check_name("queue", name)),
        )?;
        of_field("order_by", self.order_by.iter().try_for_each(Selector::check))?;
        Throttle::check_all(self.throttles.as_deref().unwrap_or_default())
    }
}

/// What happens to a message when its TTL runs out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnExpiry {
    /// It moves to the dead-letter queue.
    DeadLetter,
    /// It is deleted.
    Delete,
}

/// What a queue's fairness keys get their shares of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ShareBy {
    /// Deliveries.
    Messages,
    /// The workers' time.
    Time,
    /// The messages' costs.
    Cost,
}

/// One value of a message. Its text form is `key`, `header:NAME` or `attribute:NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub enum Selector {
    /// Its fairness key.
    Key,
    /// One of its headers.
    Header(String),
    /// An attribute that `on_enqueue` gave it.
    Attribute(String),
}

impl Selector {
    fn check(&self) -> Result<(), String> {
        let (Self::Header(name) | Self::Attribute(name)) = self else { return Ok(()) };
        let (len, max) = (Some(name.len() as u64), headers::MAX_NAME_BYTES as u64);
        check_range("the length of a header's or attribute's name", len, 1, max)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Attribute(name) => write!(f, "attribute:{name}"),
        }
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "key" => Ok(Self::Key),
            Some(("header", name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            Some(("attribute", name)) if !name.is_empty() => Ok(Self::Attribute(name.to_owned())),
            _ => Err(format!("{text:?} is not key, header:NAME or attribute:NAME")),
        }
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.to_string()
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A named rate limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Throttle {
    /// One name is one limit, on every queue.
    pub name: String,
    /// All of these hold at once.
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = limits::THROTTLE_LIMITS)))]
    pub limits: Vec<Limit>,
    /// The values that make up a bucket's key. With none, there is one bucket.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<Selector>,
    /// A message that lacks one of those values goes unthrottled, instead of sharing one bucket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_missing: bool,
    /// Its limits count the messages' costs, not deliveries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cost: bool,
}

/// At most `count` deliveries in any window of `window_ms`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// How many.
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub count: u32,
    /// In how long.
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = limits::SPAN_MS)))]
    pub window_ms: u64,
}

impl Throttle {
    /// Checks the throttles of one queue or consumer against their limits.
    pub fn check_all(throttles: &[Self]) -> Result<(), String> {
        let (count, most) = (Some(throttles.len() as u64), limits::THROTTLES as u64);
        of_field("throttles", check_range("the number of throttles", count, 0, most))?;
        let check =
            |(at, one): (usize, &Self)| one.check().map_err(|why| format!("throttles[{at}].{why}"));
        throttles.iter().enumerate().try_for_each(check)
    }

    fn check(&self) -> Result<(), String> {
        let (count, most) = (|len: usize| Some(len as u64), limits::THROTTLE_LIMITS as u64);
        of_field("name", limits::check_name("throttle", &self.name))?;
        let limits = count(self.limits.len());
        of_field("limits", check_range("a throttle's number of limits", limits, 1, most))?;
        let parts =
            check_range("the number of parts in a throttle's key", count(self.by.len()), 0, 8);
        of_field("by", parts.and(self.by.iter().try_for_each(Selector::check)))?;
        for (at, limit) in self.limits.iter().enumerate() {
            let count = check_range("a throttle's count", Some(limit.count), 1, u32::MAX.into());
            of_field(format_args!("limits[{at}].count"), count)?;
            let (what, window) = ("a throttle's window in ms", Some(limit.window_ms));
            of_field(
                format_args!("limits[{at}].window_ms"),
                check_range(what, window, 1, limits::SPAN_MS),
            )?;
        }
        Ok(())
    }
}

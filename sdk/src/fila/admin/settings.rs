//! A queue's settings.

use std::convert::identity;
use std::time::Duration;

use felix_fila_wire::fila::settings as wire;

use crate::fila::time::millis;
use crate::fila::{Selector, ShareBy, Throttle};

/// Declares each setting once: its field and setter, its [`Setting`], and its form on the wire.
macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $variant:ident $name:ident: $type:ty, from $given:ty = $wire:ident($to:expr, $from:expr);
    )*) => {
        /// The settings of a queue. One that is not set follows the broker's default.
        ///
        /// ```
        /// use felix_fila::fila::{QueueSettings, Setting};
        /// use std::time::Duration;
        ///
        /// let changes = QueueSettings::new()
        ///     .visibility_timeout(Duration::from_secs(120))
        ///     .max_attempts(10)
        ///     .unset(Setting::MaxBacklog);
        /// ```
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        #[must_use]
        pub struct QueueSettings {
            $($(#[$doc])* pub $name: Option<$type>,)*
            unset: Vec<Setting>,
        }

        /// Names one of the [`QueueSettings`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Setting {
            $($(#[$doc])* $variant,)*
        }

        impl QueueSettings {
            $(
                $(#[$doc])*
                pub fn $name(mut self, value: $given) -> Self {
                    self.$name = Some(Into::into(value));
                    self
                }
            )*

            /// The settings that are set, and the names of those to unset.
            pub(super) fn into_wire(self) -> (Box<wire::QueueSettings>, Vec<String>) {
                let name = |setting| match setting {
                    $(Setting::$variant => stringify!($wire).to_owned(),)*
                };
                let settings =
                    wire::QueueSettings { $($wire: self.$name.map($to),)* unknown: Default::default() };
                (Box::new(settings), self.unset.into_iter().map(name).collect())
            }

            pub(super) fn from_wire(settings: wire::QueueSettings) -> Self {
                Self { $($name: settings.$wire.map($from),)* unset: Vec::new() }
            }
        }
    };
}

settings! {
    /// The length of a lease.
    VisibilityTimeout visibility_timeout: Duration, from Duration
        = visibility_timeout_ms(millis, Duration::from_millis);
    /// The most messages per unit of weight in one turn of a backlogged key.
    Quantum quantum: u32, from u32 = quantum(identity, identity);
    /// What fairness keys get their shares of.
    ShareBy share_by: ShareBy, from ShareBy = share_by(identity, identity);
    /// For how long the outcomes of jobs are kept.
    KeepResults keep_results: Duration, from Duration
        = keep_results_ms(millis, Duration::from_millis);
    /// Attempts before a message is dead-lettered; 0 is unlimited.
    MaxAttempts max_attempts: u32, from u32 = max_attempts(identity, identity);
    /// The wait after the first failed attempt, doubled after each further one; zero is none.
    Backoff backoff: Duration, from Duration = backoff_ms(millis, Duration::from_millis);
    /// The longest wait between attempts.
    MaxBackoff max_backoff: Duration, from Duration = max_backoff_ms(millis, Duration::from_millis);
    /// The TTL of messages that name none.
    Ttl ttl: Duration, from Duration = ttl_ms(millis, Duration::from_millis);
    /// What happens to a message when its TTL runs out.
    OnExpiry on_expiry: OnExpiry, from OnExpiry
        = on_expiry(OnExpiry::into_wire, OnExpiry::from_wire);
    /// How long after its enqueue a message is deleted, even if it is leased or dead. A change
    /// applies to the messages already there.
    Retention retention: Duration, from Duration = retention_ms(millis, Duration::from_millis);
    /// The queue that dead letters move on to, from this queue's own dead-letter queue.
    DeadLetterQueue dead_letter_queue: String, from impl Into<String>
        = dead_letter_queue(identity, identity);
    /// How long an idempotency key is remembered.
    DedupWindow dedup_window: Duration, from Duration
        = dedup_window_ms(millis, Duration::from_millis);
    /// The most leases of one fairness key at a time.
    MaxInFlightPerKey max_in_flight_per_key: u32, from u32
        = max_in_flight_per_key(identity, identity);
    /// The most messages of one fairness key, leased and dead ones included.
    MaxBacklogPerKey max_backlog_per_key: u64, from u64 = max_backlog_per_key(identity, identity);
    /// The most messages in the queue, leased and dead ones included.
    MaxBacklog max_backlog: u64, from u64 = max_backlog(identity, identity);
    /// What puts messages in one ordering group, of which one is in flight at a time. It is set at
    /// creation only.
    OrderBy order_by: Selector, from Selector = order_by(Selector::into_wire, Selector::from_wire);
    /// The source of the Lua hook for new messages.
    OnEnqueue on_enqueue: String, from impl Into<String> = on_enqueue(identity, identity);
    /// The source of the Lua hook for failed attempts.
    OnFailure on_failure: String, from impl Into<String> = on_failure(identity, identity);
    /// How long one run of a hook may take.
    LuaTimeout lua_timeout: Duration, from Duration = lua_timeout_ms(millis, Duration::from_millis);
    /// How many bytes of memory one run of a hook may use.
    LuaMemory lua_memory: u64, from u64 = lua_memory_bytes(identity, identity);
    /// The operator's throttles. A new list replaces the old.
    Throttles throttles: Vec<Throttle>, from impl Into<Vec<Throttle>> = throttles(
        |all| all.into_iter().map(Throttle::into_wire).collect(),
        |all| all.into_iter().map(Throttle::from_wire).collect()
    );
}

impl QueueSettings {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// In an update, returns `setting` to its default.
    pub fn unset(mut self, setting: Setting) -> Self {
        self.unset.push(setting);
        self
    }
}

/// What happens to a message when its TTL runs out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnExpiry {
    /// It moves to the dead-letter queue.
    DeadLetter,
    /// It is deleted.
    Delete,
}

impl OnExpiry {
    fn into_wire(self) -> wire::OnExpiry {
        match self {
            Self::DeadLetter => wire::OnExpiry::DeadLetter,
            Self::Delete => wire::OnExpiry::Delete,
        }
    }

    fn from_wire(on_expiry: wire::OnExpiry) -> Self {
        match on_expiry {
            wire::OnExpiry::DeadLetter => Self::DeadLetter,
            wire::OnExpiry::Delete => Self::Delete,
        }
    }
}

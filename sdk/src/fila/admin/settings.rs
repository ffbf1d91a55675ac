//! A queue's settings.

use std::convert::identity;
use std::time::Duration;

use felix_fila_wire::fila::settings as wire;

use crate::fila::time::millis;
use crate::fila::{Selector, ShareBy, Throttle};

/// Declares each setting once: its field and setter, its [`Setting`], its form on the wire, and in
/// braces its setter's example.
macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $variant:ident $name:ident: $type:ty, from $given:ty = $wire:ident($to:expr, $from:expr)
        { $(#[$example:meta])* };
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
                ///
                $(#[$example])*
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
        = visibility_timeout_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // A message returns two minutes after its consumer was last heard of.
        /// let settings = QueueSettings::new().visibility_timeout(Duration::from_secs(120));
        /// ```
    };
    /// The most messages per unit of weight in one turn of a backlogged key.
    Quantum quantum: u32, from u32 = quantum(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let strictly_in_turn = QueueSettings::new().quantum(1);
        /// ```
    };
    /// What fairness keys get their shares of.
    ShareBy share_by: ShareBy, from ShareBy = share_by(identity, identity) {
        /// ```
        /// # use felix_fila::fila::{QueueSettings, ShareBy};
        /// // A tenant with slow jobs gets fewer of them run.
        /// let settings = QueueSettings::new().share_by(ShareBy::Time);
        /// ```
    };
    /// For how long the outcomes of jobs are kept.
    KeepResults keep_results: Duration, from Duration
        = keep_results_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // A page can show a job's result for a day after its end.
        /// let settings = QueueSettings::new().keep_results(Duration::from_secs(86_400));
        /// ```
    };
    /// Attempts before a message is dead-lettered; 0 is unlimited.
    MaxAttempts max_attempts: u32, from u32 = max_attempts(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let no_retries = QueueSettings::new().max_attempts(1);
        /// ```
    };
    /// The wait after the first failed attempt, doubled after each further one; zero is none.
    Backoff backoff: Duration, from Duration = backoff_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // About 10, 20 and 40 s between four attempts.
        /// let settings = QueueSettings::new().backoff(Duration::from_secs(10)).max_attempts(4);
        /// ```
    };
    /// The longest wait between attempts.
    MaxBackoff max_backoff: Duration, from Duration = max_backoff_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // Never give up, and end up trying hourly.
        /// let settings = QueueSettings::new().max_attempts(0).max_backoff(Duration::from_secs(3600));
        /// ```
    };
    /// The TTL of messages that name none.
    Ttl ttl: Duration, from Duration = ttl_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// let login_codes = QueueSettings::new().ttl(Duration::from_secs(300));
        /// ```
    };
    /// What happens to a message when its TTL runs out.
    OnExpiry on_expiry: OnExpiry, from OnExpiry
        = on_expiry(OnExpiry::into_wire, OnExpiry::from_wire) {
        /// ```
        /// # use {felix_fila::fila::{OnExpiry, QueueSettings}, std::time::Duration};
        /// // A late one is of no interest, even as a dead letter.
        /// let settings = QueueSettings::new().ttl(Duration::from_secs(60)).on_expiry(OnExpiry::Delete);
        /// ```
    };
    /// How long after its enqueue a message is deleted, even if it is leased or dead. A change
    /// applies to the messages already there.
    Retention retention: Duration, from Duration = retention_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // No personal data stays for more than 30 days.
        /// let settings = QueueSettings::new().retention(Duration::from_secs(30 * 86_400));
        /// ```
    };
    /// The queue that dead letters move on to, from this queue's own dead-letter queue.
    DeadLetterQueue dead_letter_queue: String, from impl Into<String>
        = dead_letter_queue(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let settings = QueueSettings::new().dead_letter_queue("failures"); // which others may share
        /// ```
    };
    /// How long an idempotency key is remembered.
    DedupWindow dedup_window: Duration, from Duration
        = dedup_window_ms(millis, Duration::from_millis) {
        /// ```
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// // The payment provider repeats its webhooks for up to a day.
        /// let settings = QueueSettings::new().dedup_window(Duration::from_secs(86_400));
        /// ```
    };
    /// The most leases of one fairness key at a time.
    MaxInFlightPerKey max_in_flight_per_key: u32, from u32
        = max_in_flight_per_key(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// // No tenant has more than four workers, even while others are idle.
        /// let settings = QueueSettings::new().max_in_flight_per_key(4);
        /// ```
    };
    /// The most messages of one fairness key, leased and dead ones included.
    MaxBacklogPerKey max_backlog_per_key: u64, from u64 = max_backlog_per_key(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// // A tenant past it gets `BacklogFull`, and the others go on.
        /// let settings = QueueSettings::new().max_backlog_per_key(10_000);
        /// ```
    };
    /// The most messages in the queue, leased and dead ones included.
    MaxBacklog max_backlog: u64, from u64 = max_backlog(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let settings = QueueSettings::new().max_backlog(1_000_000); // then enqueues get `BacklogFull`
        /// ```
    };
    /// What puts messages in one ordering group, of which one is in flight at a time. It is set at
    /// creation only.
    OrderBy order_by: Selector, from Selector = order_by(Selector::into_wire, Selector::from_wire) {
        /// ```
        /// # use felix_fila::fila::{QueueSettings, Selector};
        /// let each_account_in_order = QueueSettings::new().order_by(Selector::header("account"));
        /// ```
    };
    /// The source of the Lua hook for new messages.
    OnEnqueue on_enqueue: String, from impl Into<String> = on_enqueue(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let hook = "function on_enqueue(msg) return { fairness_key = msg.headers.tenant } end";
        /// let settings = QueueSettings::new().on_enqueue(hook);
        /// ```
    };
    /// The source of the Lua hook for failed attempts.
    OnFailure on_failure: String, from impl Into<String> = on_failure(identity, identity) {
        /// ```
        /// # use felix_fila::fila::QueueSettings;
        /// let hook = r#"function on_failure(msg)
        ///   if msg.error == "410 gone" then return { action = "dlq" } end
        /// end"#;
        /// let settings = QueueSettings::new().on_failure(hook);
        /// ```
    };
    /// How long one run of a hook may take.
    LuaTimeout lua_timeout: Duration, from Duration = lua_timeout_ms(millis, Duration::from_millis) {
        /// ```no_run
        /// # use {felix_fila::fila::QueueSettings, std::time::Duration};
        /// # fn example(script: &str) {
        /// let settings = QueueSettings::new().on_enqueue(script).lua_timeout(Duration::from_millis(50));
        /// # }
        /// ```
    };
    /// How many bytes of memory one run of a hook may use.
    LuaMemory lua_memory: u64, from u64 = lua_memory_bytes(identity, identity) {
        /// ```no_run
        /// # use felix_fila::fila::QueueSettings;
        /// # fn example(script: &str) {
        /// let settings = QueueSettings::new().on_enqueue(script).lua_memory(4 << 20);
        /// # }
        /// ```
    };
    /// The operator's throttles. A new list replaces the old.
    Throttles throttles: Vec<Throttle>, from impl Into<Vec<Throttle>> = throttles(
        |all| all.into_iter().map(Throttle::into_wire).collect(),
        |all| all.into_iter().map(Throttle::from_wire).collect()
    ) {
        /// ```
        /// # use {felix_fila::fila::{QueueSettings, Throttle}, std::time::Duration};
        /// // It holds whatever the workers declare.
        /// let smtp = Throttle::named("smtp").limit(100, Duration::from_secs(1));
        /// let settings = QueueSettings::new().throttles([smtp]);
        /// ```
    };
}

impl QueueSettings {
    /// Nothing set.
    ///
    /// ```no_run
    /// # use felix_fila::fila::QueueSettings;
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.create_queue("emails", QueueSettings::new()).await?; // with the broker's defaults
    /// # Ok(()) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// In an update, returns `setting` to its default.
    ///
    /// ```no_run
    /// # use felix_fila::fila::{QueueSettings, Setting};
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// admin.update_queue("emails", QueueSettings::new().unset(Setting::MaxBacklog)).await?;
    /// # Ok(()) }
    /// ```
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

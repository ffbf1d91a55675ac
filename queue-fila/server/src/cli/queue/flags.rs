//! The flags that set a queue's settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use felix_fila::fila::{OnExpiry, QueueSettings, ShareBy, Throttle};
use felix_fila_cli::{parse_duration, parse_size};

use crate::cli::{script, throttle};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Settings")]
pub(in crate::cli) struct Flags {
    /// The length of a lease
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    visibility_timeout: Option<Duration>,
    /// The most messages per unit of weight in one turn of a backlogged key
    #[arg(long, value_name = "N")]
    quantum: Option<u32>,
    /// What fairness keys get their shares of
    #[arg(long, value_name = "messages|time|cost", value_parser = parse_share_by)]
    share_by: Option<ShareBy>,
    /// For how long the outcomes of jobs are kept
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_results: Option<Duration>,
    /// Attempts before a message is dead-lettered; 0 is unlimited
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The wait after the first failed attempt, doubled after each further one; 0s is none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// The longest wait between attempts
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_backoff: Option<Duration>,
    /// The TTL of messages that name none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// What happens to a message when its TTL runs out
    #[arg(long, value_name = "dead-letter|delete", value_parser = parse_on_expiry)]
    on_expiry: Option<OnExpiry>,
    /// How long after its enqueue a message is deleted, even if it is leased or dead
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retention: Option<Duration>,
    /// The queue that dead letters move on to
    #[arg(long, value_name = "QUEUE")]
    dead_letter_queue: Option<String>,
    /// How long an idempotency key is remembered
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    dedup_window: Option<Duration>,
    /// The most leases of one fairness key at a time
    #[arg(long, value_name = "N")]
    max_in_flight_per_key: Option<u32>,
    /// The most messages of one fairness key, dead letters included; more are refused
    #[arg(long, value_name = "N")]
    max_backlog_per_key: Option<u64>,
    /// The most messages in the queue, dead letters included; more are refused
    #[arg(long, value_name = "N")]
    max_backlog: Option<u64>,
    /// The Lua hook that gives each new message its key, weight and attributes
    #[arg(long, value_name = "FILE")]
    on_enqueue: Option<PathBuf>,
    /// The Lua hook that decides between a retry and the dead-letter queue
    #[arg(long, value_name = "FILE")]
    on_failure: Option<PathBuf>,
    /// How long one run of a hook may take
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lua_timeout: Option<Duration>,
    /// How much memory one run of a hook may use
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    lua_memory: Option<u64>,
    /// A rate limit; may be repeated, and together they replace the queue's own. Further N/WINDOW,
    /// by=attribute:NAME and skip-missing may follow, after commas
    #[arg(long = "throttle", value_name = throttle::SYNTAX, value_parser = throttle::parse)]
    throttles: Vec<Throttle>,
}

impl Flags {
    pub(super) fn into_settings(self) -> Result<QueueSettings> {
        let mut settings = QueueSettings::new();
        settings.visibility_timeout = self.visibility_timeout;
        settings.quantum = self.quantum;
        settings.share_by = self.share_by;
        settings.keep_results = self.keep_results;
        settings.max_attempts = self.max_attempts;
        settings.backoff = self.backoff;
        settings.max_backoff = self.max_backoff;
        settings.ttl = self.ttl;
        settings.on_expiry = self.on_expiry;
        settings.retention = self.retention;
        settings.dead_letter_queue = self.dead_letter_queue;
        settings.dedup_window = self.dedup_window;
        settings.max_in_flight_per_key = self.max_in_flight_per_key;
        settings.max_backlog_per_key = self.max_backlog_per_key;
        settings.max_backlog = self.max_backlog;
        settings.on_enqueue = self.on_enqueue.as_deref().map(script::read).transpose()?;
        settings.on_failure = self.on_failure.as_deref().map(script::read).transpose()?;
        settings.lua_timeout = self.lua_timeout;
        settings.lua_memory = self.lua_memory;
        settings.throttles = Some(self.throttles).filter(|all| !all.is_empty());
        Ok(settings)
    }
}

fn parse_on_expiry(text: &str) -> Result<OnExpiry, &'static str> {
    match text.to_lowercase().replace('_', "-").as_str() {
        "dead-letter" | "dlq" => Ok(OnExpiry::DeadLetter),
        "delete" => Ok(OnExpiry::Delete),
        _ => Err("expected dead-letter or delete"),
    }
}

fn parse_share_by(text: &str) -> Result<ShareBy, &'static str> {
    serde_json::from_value(text.to_lowercase().into())
        .map_err(|_| "expected messages, time or cost")
}

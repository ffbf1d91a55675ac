//! The settings that a leader decides by.

use std::collections::BTreeSet;

use crate::{Class, Fields, Key, Millis, Rule};

/// The settings in force on one side of a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// The length of a lease whose consumer names none.
    pub visibility_timeout: Millis,
    /// The most messages per unit of weight in one turn.
    pub quantum: u32,
    /// What keys get their shares of.
    pub share_by: ShareBy,
    /// For how long outcomes are kept.
    pub keep_results: Millis,
    /// What follows a failed attempt.
    pub retry: Retry,
    /// Failed attempts are put out as [`FailedAttempt`](crate::FailedAttempt)s, and wait for a
    /// verdict.
    pub ask_on_failure: bool,
    /// The TTL of messages that name none.
    pub ttl: Option<Millis>,
    /// Expired messages are deleted rather than buried.
    pub delete_expired: bool,
    /// How long after its enqueue a message is deleted, whatever it is doing.
    pub retention: Option<Millis>,
    /// How long an idempotency key is remembered.
    pub dedup_window: Millis,
    /// The most leases of one key.
    pub max_in_flight_per_key: Option<u32>,
    /// The most messages of one key, dead ones too.
    pub max_backlog_per_key: Option<u64>,
    /// The most messages, dead ones too.
    pub max_backlog: Option<u64>,
    /// Nothing is delivered.
    pub paused: bool,
    /// Nothing of these keys is delivered.
    pub paused_keys: BTreeSet<Key>,
    /// The throttles that cover it.
    pub throttles: Vec<Rule>,
    /// The shortest that a throttle's token lasts.
    pub min_token_lease: Millis,
    /// The longest, which is committed so that a new grantor knows what to wait out.
    pub max_token_lease: Millis,
}

impl Policy {
    /// Refuses a delay that the message would not outlive. `ttl` is the message's own.
    pub fn check_delay(&self, delay: Millis, ttl: Option<Millis>) -> Result<(), String> {
        let ttl = ttl.map_or(("the queue's TTL", self.ttl), |own| ("its TTL", Some(own)));
        for (what, life) in [ttl, ("the queue's retention", self.retention)] {
            if let Some(life) = life.filter(|life| (1..=delay).contains(life)) {
                return Err(format!(
                    "its delay of {delay} ms does not end before {what} of {life} ms, so it would \
                     never be delivered"
                ));
            }
        }
        Ok(())
    }

    /// Refuses a cost that can never fit a throttle which an operator has set.
    pub fn check_cost(&self, cost: u32, key: &Key, fields: &dyn Fields) -> Result<(), String> {
        let class = Class::of(&self.throttles, key, fields);
        self.exceeded_by(cost, &class).find_map(|rule| rule.refusal(cost)).map_or(Ok(()), Err)
    }

    /// The throttles that a message of `class` can never fit at `cost`.
    pub(crate) fn exceeded_by(&self, cost: u32, class: &Class) -> impl Iterator<Item = &Rule> {
        let is_exceeded = move |rule: &&Rule| {
            rule.by_cost
                && rule.limits.iter().any(|limit| limit.count < cost)
                && rule.bucket_among(class).is_some()
        };
        self.throttles.iter().filter(is_exceeded)
    }

    /// Whether anything depends on what a delivery costs or how long it takes.
    pub(crate) fn is_metered(&self) -> bool {
        self.share_by != ShareBy::Messages || self.throttles.iter().any(|rule| rule.by_cost)
    }
}

/// What a queue's keys get their shares of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShareBy {
    /// Deliveries.
    Messages,
    /// The time from each delivery to the end of its lease.
    Time,
    /// The costs of the messages that are delivered.
    Cost,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            visibility_timeout: 30_000,
            quantum: 1000,
            share_by: ShareBy::Messages,
            keep_results: 0,
            retry: Retry { max_attempts: Some(5), backoff: 1000, max_backoff: 60_000 },
            ask_on_failure: false,
            ttl: None,
            delete_expired: false,
            retention: None,
            dedup_window: 600_000,
            max_in_flight_per_key: None,
            max_backlog_per_key: None,
            max_backlog: None,
            paused: false,
            paused_keys: BTreeSet::new(),
            throttles: Vec::new(),
            min_token_lease: 20,
            max_token_lease: 20,
        }
    }
}

/// How often a message is tried, and how long it waits in between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    /// The attempts it gets, if they are limited.
    pub max_attempts: Option<u32>,
    /// The wait after the first failure, doubled after each further one.
    pub backoff: Millis,
    /// The longest wait.
    pub max_backoff: Millis,
}

impl Retry {
    /// Whether a message gets no more attempts after `failed` ones.
    pub(crate) fn is_spent(&self, failed: u32) -> bool {
        self.max_attempts.is_some_and(|most| failed >= most)
    }

    /// The wait after `failed` attempts, within a quarter either way so that retries spread out.
    pub(crate) fn wait(&self, failed: u32, rng: &mut fastrand::Rng) -> Millis {
        let factor = 2u64.saturating_pow(failed.saturating_sub(1));
        let wait = self.backoff.saturating_mul(factor).min(self.max_backoff);
        rng.u64(wait - wait / 4..=(wait + wait / 4).min(self.max_backoff))
    }
}

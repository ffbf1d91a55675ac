//! What the registry holds of topics and their bindings. Their JSON is part of the disk format.

use std::collections::BTreeSet;

use felix_fila_wire::{
    fila::topics::{DEFAULT_MAX_BYTES, DEFAULT_RETENTION_MS, OnFull, TopicSettings},
    name::Pattern,
    topic::{Claim, PATTERNS},
};
use fila_core::{Millis, Progress};
use serde::{Deserialize, Serialize};

/// How many names of deleted topics are told apart. Past it, any name counts as one of them.
const RETIRED_NAMES: usize = 4096;
/// The start of 2025, and how many positions pass in each millisecond since. That is more than a topic
/// can take, and keeps positions within a JSON number for 70 years.
const POSITION_CLOCK: (Millis, u64) = (1_735_689_600_000, 4000);

/// What makes a definition a topic's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicDefinition {
    /// When it was made or last restored, in Unix microseconds. No other topic has it.
    pub(crate) epoch: u64,
    /// The lowest position that it may give out.
    pub(crate) first_position: u64,
    pub(crate) retention_ms: Millis,
    pub(crate) max_bytes: u64,
    pub(crate) on_full: OnFull,
    /// The patterns as they were given.
    pub(crate) streams: Vec<Pattern>,
    /// The same streams, by how long they have been durable.
    pub(crate) claims: Vec<Claim>,
}

/// A topic that feeds a queue. It is part of the queue's definition, and so goes with that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// A random number other than 0, under which both ledgers keep its progress.
    pub(crate) id: u64,
    pub(crate) topic: String,
    pub(crate) stream: Option<Pattern>,
    /// The position that it starts at, or 0 for the oldest.
    pub(crate) from: u64,
}

impl Binding {
    /// Its progress until it has made any.
    pub(crate) fn start(&self) -> Progress {
        Progress { next: self.from, lost: 0 }
    }
}

/// The names whose low positions an earlier topic may have given out. `None` stands for all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RetiredNames(pub(crate) Option<BTreeSet<String>>);

impl Default for RetiredNames {
    fn default() -> Self {
        Self(Some(BTreeSet::new()))
    }
}

impl RetiredNames {
    pub(super) fn insert(&mut self, name: &str) {
        self.0.iter_mut().for_each(|names| _ = names.insert(name.into()));
        self.0.take_if(|names| names.len() > RETIRED_NAMES);
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.contains(name))
    }
}

/// A position above all that any topic has given out by `now`, unless a restore moved it ahead.
pub(crate) fn unused_position(now: Millis) -> u64 {
    now.saturating_sub(POSITION_CLOCK.0).max(1 << 30) * POSITION_CLOCK.1
}

impl TopicDefinition {
    /// One with the default settings.
    pub(crate) fn new(epoch: u64, first_position: u64) -> Self {
        Self {
            epoch,
            first_position,
            retention_ms: DEFAULT_RETENTION_MS,
            max_bytes: DEFAULT_MAX_BYTES,
            on_full: OnFull::default(),
            streams: Vec::new(),
            claims: Vec::new(),
        }
    }

    pub(crate) fn settings(&self) -> TopicSettings {
        TopicSettings {
            streams: Some(self.streams.iter().cloned().map(Into::into).collect()),
            retention_ms: Some(self.retention_ms),
            max_bytes: Some(self.max_bytes),
            on_full: Some(self.on_full),
        }
    }

    /// Claims `streams` in place of those that it had. One that was durable keeps its epoch, if an old
    /// pattern lies within a new one or the other way round. The others get `epoch`.
    pub(crate) fn claim(&mut self, streams: Vec<Pattern>, epoch: u64) {
        let old = std::mem::take(&mut self.claims);
        let stays = |claim: &&Claim| streams.iter().any(|pattern| pattern.covers(&claim.pattern));
        self.claims = old.iter().filter(stays).take(PATTERNS).cloned().collect();
        for pattern in &streams {
            let covers = |claim: &&Claim| claim.pattern.covers(pattern);
            if !self.claims.iter().any(|claim| covers(&claim)) {
                let epoch = old.iter().find(covers).map_or(epoch, |claim| claim.epoch);
                self.claims.push(Claim { pattern: pattern.clone(), epoch });
            }
        }
        self.streams = streams;
    }

    /// Starts a new epoch, for a topic that may have lost its tail.
    pub(crate) fn begin_anew(&mut self, epoch: u64, first_position: u64) {
        (self.epoch, self.first_position) = (epoch, first_position);
        let streams = std::mem::take(&mut self.streams);
        self.claims.clear();
        self.claim(streams, epoch);
    }

    /// Says that `what` is not among the streams of this topic, which is called `name`.
    pub(crate) fn outside(&self, name: &str, what: &str) -> String {
        let patterns: Vec<&str> = self.streams.iter().map(Pattern::as_str).collect();
        format!(
            "stream: {what} must lie within a pattern of topic \"{name}\": {}",
            patterns.join(", ")
        )
    }

    /// Whether Felix serves `stream` from it.
    pub(crate) fn claims_stream(&self, stream: &str) -> bool {
        self.streams.iter().any(|pattern| pattern.matches(stream))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_keeps_its_epoch_for_as_long_as_it_stays_durable() {
        let mut topic = TopicDefinition::new(1, 1);
        let mut epochs = |patterns: &[&str], epoch| {
            topic.claim(patterns.iter().map(|it| Pattern::parse(it).unwrap()).collect(), epoch);
            let claim = |stream| topic.claims.iter().find(|claim| claim.pattern.matches(stream));
            ["a.x", "a.y", "b"].map(|stream| claim(stream).map_or(0, |claim| claim.epoch))
        };
        assert_eq!(epochs(&["a.x"], 1), [1, 0, 0]);
        assert_eq!(epochs(&["a.>", "b"], 2), [1, 2, 2]);
        assert_eq!(epochs(&["a.*"], 3), [1, 2, 0]);
        assert_eq!(epochs(&["a.y", "b"], 4), [0, 2, 4]);
        assert_eq!(epochs(&["a.*", "b"], 5), [5, 2, 4]);
    }
}

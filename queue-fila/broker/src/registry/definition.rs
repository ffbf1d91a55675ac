//! A queue's or a topic's entry in the registry. Its JSON is part of the disk format.

use std::collections::{BTreeMap, BTreeSet};

use felix_fila_wire::fila::{
    limits::DLQ_SUFFIX,
    settings::{QueueSettings, Throttle},
};
use fila_core::{Millis, Side};
use serde::{Deserialize, Serialize};

use super::{
    members::Placement,
    sqs::{Move, SqsSettings},
    topics::{Binding, TopicDefinition},
};

/// Everything about a queue but its messages. A topic has one too, so that the two share their names
/// and are placed alike.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    /// Its Raft group, and the first part of its messages' ids. No other queue ever has it.
    pub number: u64,
    /// What it overrides.
    pub settings: QueueSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sqs: SqsSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub created_at: Millis,
    /// When `settings` or `sqs` last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub modified_at: Millis,
    /// The longest that its leader's throttle tokens last.
    pub token_lease_ms: Millis,
    pub placement: Placement,
    pub main: Controls,
    pub dead: Controls,
    /// The topics that feed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bindings: Vec<Binding>,
    /// If it is a topic. The fields that are a queue's then have their defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topic: Option<Box<TopicDefinition>>,
}

/// What a queue and its dead-letter queue each have for themselves.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Controls {
    pub paused: bool,
    pub paused_keys: BTreeSet<String>,
    pub declarations: Vec<Declaration>,
    /// Its latest move tasks, the newest first. Only that one can be active.
    #[serde(skip_serializing_if = "is_default")]
    pub moves: Vec<Move>,
}

/// A throttle that consumers declared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    pub throttle: Throttle,
    pub token_lease_ms: Millis,
    /// New each time it is declared, so that a withdrawal cannot undo a later declaration.
    pub stamp: u64,
}

impl Controls {
    pub fn active_move(&self) -> Option<&Move> {
        self.moves.first().filter(|task| task.is_active())
    }
}

impl Definition {
    /// `queue` or `topic`.
    pub(crate) fn kind(&self) -> &'static str {
        if self.topic.is_some() { "topic" } else { "queue" }
    }

    /// The name of one side.
    pub fn name_of(&self, side: Side) -> String {
        match side {
            Side::Main => self.name.clone(),
            Side::Dead => format!("{}{DLQ_SUFFIX}", self.name),
        }
    }

    /// The queue that its dead letters end up in.
    pub fn dead_letter_queue(&self) -> String {
        self.settings.dead_letter_queue.clone().unwrap_or_else(|| self.name_of(Side::Dead))
    }

    /// The queues that it moves messages into.
    pub fn targets(&self) -> BTreeSet<&String> {
        let tasks = Side::BOTH.into_iter().filter_map(|side| self.controls(side).active_move());
        let targets = tasks.flat_map(|task| task.to.iter().chain(&task.origins));
        targets.chain(&self.settings.dead_letter_queue).collect()
    }

    pub fn controls(&self, side: Side) -> &Controls {
        match side {
            Side::Main => &self.main,
            Side::Dead => &self.dead,
        }
    }

    pub fn controls_mut(&mut self, side: Side) -> &mut Controls {
        match side {
            Side::Main => &mut self.main,
            Side::Dead => &mut self.dead,
        }
    }

    /// The throttles that cover one side, whoever set them, each with its token lease.
    pub fn throttles(&self, side: Side) -> impl Iterator<Item = (&Throttle, Millis)> {
        let set = self.settings.throttles.iter().flatten().filter(move |_| side == Side::Main);
        let declared = self.controls(side).declarations.iter();
        let declared = declared.map(|one| (&one.throttle, one.token_lease_ms));
        set.map(|throttle| (throttle, self.token_lease_ms)).chain(declared)
    }

    pub fn set_token_lease(&mut self, lease: Millis) {
        self.token_lease_ms = lease;
        let declarations = self.main.declarations.iter_mut().chain(&mut self.dead.declarations);
        declarations.for_each(|one| one.token_lease_ms = lease);
    }

    /// The throttles of both sides.
    pub fn all_throttles(&self) -> impl Iterator<Item = (&Throttle, Millis)> {
        Side::BOTH.into_iter().flat_map(|side| self.throttles(side))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

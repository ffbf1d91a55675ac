//! A queue's entry in the registry. Its JSON is part of the disk format.

use std::collections::BTreeSet;

use felix_fila_wire::fila::settings::{QueueSettings, Throttle};
use fila_core::{Millis, Side};
use serde::{Deserialize, Serialize};

/// Everything about a queue but its messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub(crate) name: String,
    /// Its Raft group, and the first part of its messages' ids. No other queue ever has it.
    pub(crate) number: u64,
    /// What it overrides.
    pub(crate) settings: QueueSettings,
    /// The token lease of the throttles in `settings`.
    pub(crate) token_lease_ms: Millis,
    pub(crate) placement: super::Placement,
    pub(crate) main: Controls,
    pub(crate) dead: Controls,
}

/// What a queue and its dead-letter queue each have for themselves.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Controls {
    pub(crate) paused: bool,
    pub(crate) paused_keys: BTreeSet<String>,
    pub(crate) declarations: Vec<Declaration>,
}

/// A throttle that consumers declared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declaration {
    pub(crate) throttle: Throttle,
    pub(crate) token_lease_ms: Millis,
    /// New each time it is declared, so that a withdrawal cannot undo a later declaration.
    pub(crate) stamp: u64,
}

impl Definition {
    pub(crate) fn controls(&self, side: Side) -> &Controls {
        match side {
            Side::Main => &self.main,
            Side::Dead => &self.dead,
        }
    }

    pub(crate) fn controls_mut(&mut self, side: Side) -> &mut Controls {
        match side {
            Side::Main => &mut self.main,
            Side::Dead => &mut self.dead,
        }
    }

    /// The throttles that cover one side, whoever set them, each with its token lease.
    pub(crate) fn throttles(&self, side: Side) -> impl Iterator<Item = (&Throttle, Millis)> {
        let set = self.settings.throttles.iter().flatten().filter(move |_| side == Side::Main);
        let declared = self.controls(side).declarations.iter();
        let declared = declared.map(|one| (&one.throttle, one.token_lease_ms));
        set.map(|throttle| (throttle, self.token_lease_ms)).chain(declared)
    }

    /// The throttles of both sides.
    pub(crate) fn all_throttles(&self) -> impl Iterator<Item = (&Throttle, Millis)> {
        Side::BOTH.into_iter().flat_map(|side| self.throttles(side))
    }
}

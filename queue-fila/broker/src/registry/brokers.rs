//! The Felix brokers that are live. Their JSON is part of the disk format.

use std::collections::BTreeMap;

use felix_fila_wire::control_plane::Broker;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Brokers {
    /// How many joins, leaves and expiries there have been.
    pub(crate) membership: u64,
    /// By id.
    pub(crate) live: BTreeMap<String, Broker>,
}

impl Brokers {
    /// These, after `broker` has joined.
    pub(crate) fn with(&self, broker: &Broker) -> Self {
        let mut live = self.live.clone();
        live.insert(broker.id.clone(), broker.clone());
        Self { membership: self.membership + 1, live }
    }

    /// These, after those that are `gone` have left. `None` if none has.
    pub(crate) fn without(&self, gone: impl Fn(&Broker) -> bool) -> Option<Self> {
        let mut live = self.live.clone();
        let left = live.extract_if(.., |_, broker| gone(broker)).count() as u64;
        (left > 0).then(|| Self { membership: self.membership + left, live })
    }
}

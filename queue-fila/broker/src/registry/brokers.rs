//! The Felix brokers that are live. Their JSON is part of the disk format.

use std::collections::BTreeMap;

use felix_fila_wire::control_plane::{Broker, MAX_MEMBER_CHANGES, MemberChange};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Brokers {
    /// How many joins, leaves and expiries there have been.
    pub(crate) membership: u64,
    /// By id.
    pub(crate) live: BTreeMap<String, Broker>,
    /// The latest of those changes, oldest first. From level 2.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<MemberChange>,
}

impl Brokers {
    /// These, after `broker` has joined.
    pub(crate) fn with(&self, broker: &Broker) -> Self {
        let mut after = self.clone();
        after.live.insert(broker.id.clone(), broker.clone());
        after.record(broker.id.clone(), false);
        after
    }

    /// These, after those that are `gone` have left or been `expired`. `None` if there are none.
    pub(crate) fn without(&self, expired: bool, gone: impl Fn(&Broker) -> bool) -> Option<Self> {
        let mut after = self.clone();
        for broker in self.live.values().filter(|broker| gone(broker)) {
            after.live.remove(&broker.id);
            after.record(broker.id.clone(), expired);
        }
        (after.membership > self.membership).then_some(after)
    }

    /// These, as every node of a cluster at `level` can read them.
    pub(crate) fn at_level(mut self, level: u32) -> Self {
        if level < 2 {
            self.changes.clear();
        }
        self
    }

    fn record(&mut self, broker: String, expired: bool) {
        self.membership += 1;
        self.changes.push(MemberChange { broker, expired });
        self.changes.drain(..self.changes.len().saturating_sub(MAX_MEMBER_CHANGES));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_latest_changes_are_stored_from_level_2() {
        let stored = json!({ "membership": 9, "live": { "a": {
            "id": "a", "incarnation": 1, "addr": "a:1", "sync_interval_ms": 300, "version": "1",
        }}});
        let brokers: Brokers = serde_json::from_value(stored).unwrap();
        let rejoined = (0..100).fold(brokers.clone(), |all, _| all.with(&brokers.live["a"]));
        let after = rejoined.without(true, |_| true).unwrap().at_level(2);
        assert_eq!((after.membership, after.changes.len()), (110, MAX_MEMBER_CHANGES));
        assert_eq!(after.changes.last(), Some(&MemberChange { broker: "a".into(), expired: true }));
        assert_eq!(json!(after.at_level(1)), json!({ "membership": 110, "live": {} }));
    }
}

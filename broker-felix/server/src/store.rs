//! The runtime store, and the per-stream rules in it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use felix_core::{Hub, Rule, Rules};
use felix_fila_config::{Settings, Value};
use felix_fila_runtime_store::{Error, RuntimeStore};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::name::Pattern;
use parking_lot::Mutex;

use crate::Config;
use crate::limits::MAX_RULES;

/// Keys that start with this are the broker's. Others are kept for whoever reads them.
const OWN: &str = felix_fila_wire::control_plane::STORE_PREFIX;
const RULES: &str = "felix.streams.";
const FORMS: &str = "felix.streams.<pattern>.queue_policy and felix.streams.<pattern>.replay";

/// Changes block on the disk, and are in effect in the hub when they return.
pub(crate) struct Store {
    entries: RuntimeStore,
    /// Held through a change, so that the hub ends up with the latest rules.
    changing: Mutex<()>,
}

impl Store {
    pub(crate) fn open(config: &Config, hub: &Hub) -> Result<Self, Error> {
        // A copy of the cluster's store must not replace what the broker stored while alone.
        let dir = if config.is_clustered() { "cluster/runtime" } else { "runtime" };
        let dir = config.state_path().join(dir);
        let store = Self { entries: RuntimeStore::open(dir)?, changing: Mutex::default() };
        hub.set_rules(store.rules());
        Ok(store)
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.entries.get(&qualify(key)).map(|value| value.to_string())
    }

    pub(crate) fn list(&self, prefix: &str) -> BTreeMap<String, String> {
        let (snapshot, own) = (self.entries.snapshot(), format!("{OWN}{prefix}"));
        let found = snapshot.list(prefix).chain(snapshot.list(&own));
        found.map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Refuses an entry that the broker would not act on as it seems to say. `key` is qualified.
    pub(crate) fn check(&self, key: &str, value: &str) -> Result<(), RequestError> {
        let name = key.strip_prefix(OWN).unwrap_or(key);
        if Config::keys().iter().any(|setting| setting.name() == name) {
            let why = format!(
                "{name} is read at start, from the file or the environment; the live keys are {FORMS}"
            );
            return Err(RequestError::refused(Code::Invalid, why));
        }
        if key.starts_with(OWN) {
            rule(key, value).map_err(|why| RequestError::refused(Code::Invalid, why))?;
            let snapshot = self.entries.snapshot();
            if snapshot.get(key).is_none() && snapshot.list(RULES).count() >= MAX_RULES {
                let why = format!("there are already {MAX_RULES} stream rules; use patterns");
                return Err(RequestError::refused(Code::LimitReached, why));
            }
        }
        self.entries.check_set(key, value).map_err(|refused| failure(refused.into()))
    }

    /// Sets or deletes `key`, and tells whether it had a value.
    pub(crate) fn change(
        &self,
        key: &str,
        value: Option<&str>,
        hub: &Hub,
    ) -> Result<bool, RequestError> {
        let (key, _changing) = (qualify(key), self.changing.lock());
        let existed = self.entries.get(&key).is_some();
        match value {
            Some(value) => {
                self.check(&key, value)?;
                self.entries.set(&key, value).map_err(failure)?;
            }
            None => _ = self.entries.delete(&key).map_err(failure)?,
        }
        if key.starts_with(RULES) {
            hub.set_rules(self.rules());
        }
        Ok(existed)
    }

    /// Makes it a copy of the cluster's store.
    pub(crate) fn replace(
        &self,
        entries: &BTreeMap<String, String>,
        hub: &Hub,
    ) -> Result<(), Error> {
        let _changing = self.changing.lock();
        let before = self.entries.snapshot();
        self.entries.replace(entries)?;
        if self.entries.snapshot() != before {
            hub.set_rules(self.rules());
        }
        Ok(())
    }

    fn rules(&self) -> Rules {
        let snapshot = self.entries.snapshot();
        let parse = |(key, value)| {
            rule(key, value)
                .inspect_err(|why| tracing::warn!("a stored rule is ignored: {why}"))
                .ok()
        };
        snapshot.list(RULES).filter_map(parse).take(MAX_RULES).collect()
    }
}

/// A rule may be named without the broker's prefix.
pub(crate) fn qualify(key: &str) -> Cow<'_, str> {
    if key.starts_with(&RULES[OWN.len()..]) { format!("{OWN}{key}").into() } else { key.into() }
}

fn rule(key: &str, value: &str) -> Result<(Pattern, Rule), String> {
    let unknown = || format!("{key} is not a live setting; those are {FORMS}");
    let parts = key.strip_prefix(RULES).and_then(|rest| rest.rsplit_once('.'));
    let (pattern, setting) = parts.ok_or_else(unknown)?;
    let rule = match setting {
        "queue_policy" => Value::parse(value.trim()).map(Rule::Policy),
        "replay" => Value::parse(value.trim()).map(Rule::Replay),
        _ => return Err(unknown()),
    };
    let pattern = Pattern::parse(pattern).map_err(|why| format!("{key}: {why}"))?;
    Ok((pattern, rule.map_err(|why| format!("{key}: {why}"))?))
}

fn failure(error: Error) -> RequestError {
    match error {
        Error::Refused(refused) => RequestError::refused(Code::Invalid, refused.to_string()),
        other => RequestError::unknown(Code::Internal, other.to_string()),
    }
}

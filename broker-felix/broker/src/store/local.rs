//! This broker's copy of the runtime store, and the per-stream rules in it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use felix_core::{Hub, Rule, Rules};
use felix_fila_config::Value;
use felix_fila_runtime_store::{Error, RuntimeStore};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::name::Pattern;
use parking_lot::Mutex;

use crate::limits::MAX_RULES;

/// Keys that start with this are the broker's. Others are kept for whoever reads them.
const OWN: &str = felix_fila_wire::control_plane::STORE_PREFIX;
const RULES: &str = "felix.streams.";
const FORMS: &str = "felix.streams.<pattern>.queue_policy and felix.streams.<pattern>.replay";

/// Where the runtime store is kept, and which keys it refuses.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Its directory.
    pub dir: PathBuf,
    /// The names of the settings that are read at start. Storing one would seem to change it.
    pub startup_keys: Vec<String>,
}

/// Changes block on the disk, and are in effect in the hub when they return.
pub(crate) struct LocalStore {
    entries: RuntimeStore,
    hub: Arc<Hub>,
    startup_keys: Vec<String>,
    /// Held through a change, so that the hub ends up with the latest rules.
    changing: Mutex<()>,
}

impl LocalStore {
    pub(crate) fn open(
        Settings { dir, startup_keys }: Settings,
        hub: Arc<Hub>,
    ) -> Result<Self, Error> {
        let entries = RuntimeStore::open(dir)?;
        let store = Self { entries, hub, startup_keys, changing: Mutex::default() };
        store.hub.set_rules(store.rules());
        Ok(store)
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        self.entries.get(&qualify(key)).map(|value| value.to_string())
    }

    pub(super) fn list(&self, prefix: &str) -> BTreeMap<String, String> {
        let (snapshot, own) = (self.entries.snapshot(), format!("{OWN}{prefix}"));
        let found = snapshot.list(prefix).chain(snapshot.list(&own));
        found.map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Refuses an entry that the broker would not act on as it seems to say. `key` is qualified.
    pub(super) fn check(&self, key: &str, value: &str) -> Result<(), RequestError> {
        let name = key.strip_prefix(OWN).unwrap_or(key);
        if self.startup_keys.iter().any(|setting| setting == name) {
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
        self.entries.check_set(key, value).map_err(|refused| request_error(refused.into()))
    }

    /// Sets or deletes `key`, and tells whether it had a value. `key` is qualified.
    pub(super) fn change(&self, key: &str, value: Option<&str>) -> Result<bool, RequestError> {
        let _changing = self.changing.lock();
        let existed = self.entries.get(key).is_some();
        match value {
            Some(value) => {
                self.check(key, value)?;
                self.entries.set(key, value).map_err(request_error)?;
            }
            None => _ = self.entries.delete(key).map_err(request_error)?,
        }
        if key.starts_with(RULES) {
            self.hub.set_rules(self.rules());
        }
        Ok(existed)
    }

    /// Makes it a copy of the cluster's store.
    pub(crate) fn replace(&self, entries: &BTreeMap<String, String>) -> Result<(), Error> {
        let _changing = self.changing.lock();
        let before = self.entries.snapshot();
        self.entries.replace(entries)?;
        if self.entries.snapshot() != before {
            self.hub.set_rules(self.rules());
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
pub(super) fn qualify(key: &str) -> Cow<'_, str> {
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

fn request_error(error: Error) -> RequestError {
    match error {
        Error::Refused(refused) => RequestError::refused(Code::Invalid, refused.to_string()),
        other => RequestError::unknown(Code::Internal, other.to_string()),
    }
}

//! Reading and changing the runtime store.

mod local;

use std::collections::BTreeMap;
use std::sync::Arc;

use felix_fila_auth::Kind;
use felix_fila_wire::control_plane::STORE_PREFIX;
use felix_fila_wire::felix::error::{Code, RequestError};
use futures_util::future::BoxFuture;
pub(crate) use local::LocalStore;
pub use local::Settings;
use local::qualify;

use crate::blocking;
use crate::caller::Caller;

/// A cluster's runtime store, of which each broker holds a copy.
pub trait ClusterStore: Send + Sync {
    /// Sets or deletes `key`, and tells whether it had a value. Returns once this broker has tried
    /// to bring its copy up to date.
    fn change(
        &self,
        key: String,
        value: Option<String>,
    ) -> BoxFuture<'_, Result<bool, RequestError>>;
}

/// The runtime store's operations. Each needs the `config` grant for its key.
pub struct Store {
    local: Arc<LocalStore>,
    cluster: Option<Box<dyn ClusterStore>>,
}

impl Store {
    pub(crate) fn new(local: Arc<LocalStore>, cluster: Option<Box<dyn ClusterStore>>) -> Self {
        Self { local, cluster }
    }

    /// The value of `key`.
    pub async fn get(&self, caller: &Caller, key: String) -> Result<Option<String>, RequestError> {
        caller.require("get_config", Kind::Config, &*qualify(&key))?;
        let local = self.local.clone();
        blocking::run(move || Ok(local.get(&key))).await
    }

    /// The entries whose keys start with `prefix`.
    pub async fn list(
        &self,
        caller: &Caller,
        prefix: String,
    ) -> Result<BTreeMap<String, String>, RequestError> {
        caller.require("list_config", Kind::Config, &*qualify(&format!("{prefix}*")))?;
        let (local, session) = (self.local.clone(), caller.session.clone());
        blocking::run(move || {
            // This also finds the broker's own keys without their prefix, which the grant for
            // `prefix` may not cover.
            let mut found = local.list(&prefix);
            found.retain(|key, _| session.allows(Kind::Config, key));
            Ok(found)
        })
        .await
    }

    /// Gives `key` a value.
    pub async fn set(&self, caller: &Caller, key: &str, value: String) -> Result<(), RequestError> {
        self.change(caller, "set_config", key, Some(value)).await.map(drop)
    }

    /// Removes `key`, and tells whether it had a value.
    pub async fn delete(&self, caller: &Caller, key: &str) -> Result<bool, RequestError> {
        self.change(caller, "delete_config", key, None).await
    }

    async fn change(
        &self,
        caller: &Caller,
        operation: &str,
        given: &str,
        value: Option<String>,
    ) -> Result<bool, RequestError> {
        let key = qualify(given).into_owned();
        caller.require(operation, Kind::Config, &key)?;
        let existed = match &self.cluster {
            Some(cluster) => {
                self.check_for_cluster(&key, value.as_deref())?;
                cluster.change(key, value).await?
            }
            None => {
                let local = self.local.clone();
                blocking::run(move || local.change(&key, value.as_deref())).await?
            }
        };
        caller.session.audit(operation, given);
        Ok(existed)
    }

    fn check_for_cluster(&self, key: &str, value: Option<&str>) -> Result<(), RequestError> {
        value.iter().try_for_each(|value| self.local.check(key, value))?;
        if !key.starts_with(STORE_PREFIX) {
            let why = format!(
                "in a cluster, Felix has only the keys under {STORE_PREFIX:?}; use `fila config` \
                 for the rest"
            );
            return Err(RequestError::refused(Code::Invalid, why));
        }
        Ok(())
    }
}

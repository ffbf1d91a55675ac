//! The API keys in force.

use std::sync::Arc;

use felix_fila_auth::{Key, Keyring, configured_secret};
use felix_fila_tls::Reloaded;

use super::key_file;
use crate::config::Config;
use crate::error::Error;

/// The keys in force, and the file that they follow.
pub(crate) struct Keys {
    pub(crate) ring: Keyring,
    file: Option<Arc<Reloaded<Vec<Key>>>>,
}

impl Keys {
    pub(crate) fn load(config: &Config) -> Result<Self, Error> {
        if !config.auth_enabled {
            return Ok(Self { ring: Keyring::disabled(), file: None });
        }
        let bootstrap = configured_secret(
            "auth_bootstrap_apikey",
            config.auth_bootstrap_apikey.as_ref(),
            config.auth_bootstrap_apikey_file.as_deref(),
        )?;
        let ring = Keyring::new(bootstrap.as_ref());
        let load = |path| Reloaded::load(&[path], |files| key_file::parse(&files[0]));
        let file = config.auth_keys_file.as_deref().map(load).transpose().map_err(Error::Keys)?;
        ring.replace(file.iter().flat_map(|file| file.get().to_vec()));
        if !config.is_clustered() && !ring.has_way_in(config.tls_client_ca_file.is_some()) {
            return Err(Error::NoWayIn);
        }
        Ok(Self { ring, file })
    }

    /// Puts each change to the file in force. Never returns.
    pub(crate) async fn watch(&self) {
        let Some(file) = &self.file else { return std::future::pending().await };
        let mut before = file.get().to_vec();
        let changed = |keys: &Vec<Key>| {
            self.ring.replace(keys.iter().cloned());
            key_file::audit(&std::mem::replace(&mut before, keys.clone()), keys);
        };
        file.watch("API keys", changed).await;
    }
}

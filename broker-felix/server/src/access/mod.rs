//! Who may connect, and what each may do.

pub mod key_file;
mod operation;

use std::sync::Arc;

use felix_fila_auth::{Key, Keyring, configured_secret};
use felix_fila_tls::{Identity, Reloaded, ServerTls};
pub(crate) use operation::{Operation, Permitted, refusal};

use crate::{Config, Error};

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

/// The configured certificate, or else the `development` one.
pub(crate) fn tls(
    config: &Config,
    development: impl FnOnce() -> Result<Identity, Error>,
) -> Result<ServerTls, Error> {
    let client_ca = config.tls_client_ca_file.as_deref();
    let loaded = match config.tls_cert_file.as_deref().zip(config.tls_key_file.as_deref()) {
        Some((cert, key)) => ServerTls::load(cert, key, client_ca),
        None => ServerTls::fixed(development()?.certified()?, client_ca),
    };
    Ok(loaded?)
}

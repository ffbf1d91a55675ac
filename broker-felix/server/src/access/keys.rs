//! The API keys in force.

use std::sync::Arc;

use felix_fila_auth::{Invalid, Key, Keyring, Secret, configured_secret};
use felix_fila_tls::{RELOAD_INTERVAL, Reloaded};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::key_file;
use super::tokens::Tokens;
use crate::config::Config;
use crate::error::Error;
use crate::limits::{KEY_FILE_PATIENCE, SYNC_SPACING};

type KeyFile = Arc<Reloaded<Vec<Key>>>;

/// The keys in force, and the file that they follow.
pub(crate) struct Keys {
    pub(crate) ring: Keyring,
    file: Option<(KeyFile, Mutex<Following>)>,
    tokens: Option<Arc<Tokens>>,
}

struct Following {
    in_force: Arc<Vec<Key>>,
    /// When the file was last read for a client's sake.
    looked: Instant,
}

impl Keys {
    pub(crate) fn load(config: &Config) -> Result<Self, Error> {
        if !config.auth_enabled {
            return Ok(Self { ring: Keyring::disabled(), file: None, tokens: None });
        }
        let ring = Keyring::new(bootstrap(config)?.as_ref());
        let load = |path| Reloaded::load(&[path], |files| key_file::parse(&files[0]));
        let file = config.auth_keys_file.as_deref().map(load).transpose().map_err(Error::Keys)?;
        ring.replace(file.iter().flat_map(|file| file.get().to_vec()));
        let tokens = Tokens::load(config)?.map(Arc::new);
        tokens.iter().for_each(|tokens| ring.accept_tokens(tokens.clone()));
        if !config.is_clustered() && !ring.has_way_in(config.tls_client_ca_file.is_some()) {
            return Err(Error::NoWayIn);
        }
        let follow = |file: KeyFile| {
            let following = Following { in_force: file.get(), looked: Instant::now() };
            (file, Mutex::new(following))
        };
        Ok(Self { ring, file: file.map(follow), tokens })
    }

    /// Puts each change to the file in force. While it cannot be read, a key may have been revoked,
    /// so before long none of its keys work. Never returns.
    pub(crate) async fn watch(&self) {
        let Some((file, following)) = &self.file else { return std::future::pending().await };
        let mut read_at = Instant::now();
        loop {
            sleep(RELOAD_INTERVAL).await;
            let is_read = file.refresh("API keys").await.is_ok();
            let mut following = following.lock().await;
            if is_read {
                read_at = Instant::now();
                self.enforce(&mut following, file.get());
            } else if read_at.elapsed() > KEY_FILE_PATIENCE && !following.in_force.is_empty() {
                tracing::error!(
                    "auth_keys_file has not been usable for {KEY_FILE_PATIENCE:?}; its keys are \
                     refused until it is"
                );
                self.enforce(&mut following, Arc::default());
            }
        }
    }

    /// Returns once what the file held at the call is in force, if that can be read.
    pub(crate) async fn catch_up(&self) {
        let (Some((file, following)), asked) = (&self.file, Instant::now()) else { return };
        let mut following = following.lock().await;
        if following.looked <= asked {
            sleep_until(following.looked + SYNC_SPACING).await;
            let (reader, began) = (file.clone(), Instant::now());
            if let Ok(Ok(())) = spawn_blocking(move || reader.reload_at_once()).await {
                self.enforce(&mut following, file.get());
            }
            following.looked = began;
        }
    }

    /// Puts each change to the public keys for tokens in force. Never returns.
    pub(crate) async fn watch_token_keys(&self) {
        let Some(tokens) = &self.tokens else { return std::future::pending().await };
        loop {
            sleep(RELOAD_INTERVAL).await;
            tokens.refresh().await;
        }
    }

    /// Reads the bootstrap key and the secret for tokens again at each of the `reloads`. Never returns.
    pub(crate) async fn reload(&self, config: &Config, mut reloads: watch::Receiver<()>) {
        while reloads.changed().await.is_ok() {
            self.ring.reload_bootstrap(bootstrap(config));
            if let Some(Err(error)) = self.tokens.as_ref().map(|tokens| tokens.read_secret(config))
            {
                tracing::warn!(%error, "withdrawing the secret for tokens");
            }
        }
        std::future::pending().await
    }

    fn enforce(&self, following: &mut Following, keys: Arc<Vec<Key>>) {
        if !Arc::ptr_eq(&following.in_force, &keys) {
            self.ring.replace(keys.iter().cloned());
            key_file::audit(&std::mem::replace(&mut following.in_force, keys.clone()), &keys);
        }
    }
}

fn bootstrap(config: &Config) -> Result<Option<Secret>, Invalid> {
    let file = config.auth_bootstrap_apikey_file.as_deref();
    configured_secret("auth_bootstrap_apikey", config.auth_bootstrap_apikey.as_ref(), file)
}

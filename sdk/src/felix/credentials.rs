//! What a client proves itself with.

use std::path::PathBuf;

use felix_fila_config::{Env, Error, Secret};
use felix_fila_wire::felix::control::ApiKey;

use super::ConfigError;

/// Files are read for each new connection, so that a renewed one takes effect by itself.
#[derive(Debug, Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) api_key: Option<KeySource>,
    /// A certificate chain and its private key.
    pub(crate) certificate: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, Clone)]
pub(crate) enum KeySource {
    Given(Secret),
    File(PathBuf),
}

impl Credentials {
    pub(super) fn from_env(env: &Env) -> Result<Self, Error> {
        let api_key = match (env.get("FELIX_API_KEY"), env.get("FELIX_API_KEY_FILE")) {
            (Some(_), Some(_)) => {
                return Err(Error::new("set FELIX_API_KEY or FELIX_API_KEY_FILE, not both"));
            }
            (Some(key), None) => Some(KeySource::Given(Secret::new(key.to_string_lossy()))),
            (None, file) => file.map(|file| KeySource::File(file.into())),
        };
        let certificate = match (env.get("FELIX_CERT"), env.get("FELIX_CERT_KEY")) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => return Err(Error::new("set both FELIX_CERT and FELIX_CERT_KEY, or neither")),
        };
        Ok(Self { api_key, certificate })
    }

    /// These, with what they lack taken from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        let api_key = self.api_key.or(other.api_key);
        Self { api_key, certificate: self.certificate.or(other.certificate) }
    }

    pub(super) fn api_key(&self) -> Result<Option<ApiKey>, ConfigError> {
        let secret = match &self.api_key {
            None => return Ok(None),
            Some(KeySource::Given(secret)) => secret.clone(),
            Some(KeySource::File(path)) => {
                felix_fila_auth::read_secret(path).map_err(ConfigError::new)?
            }
        };
        Ok(Some(ApiKey::new(secret.expose())))
    }
}

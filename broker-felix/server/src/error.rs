//! What can go wrong at a start.

use std::io;

/// Why a broker could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] felix_fila_config::Error),
    /// The development certificate could not be made or read.
    #[error("{0}; state_dir or FELIX_STATE_DIR chooses another directory")]
    State(felix_fila_tls::Error),
    /// A certificate, its key or a CA cannot be used.
    #[error(transparent)]
    Tls(#[from] felix_fila_tls::Error),
    /// The bootstrap key cannot be used.
    #[error(transparent)]
    Secret(#[from] felix_fila_auth::Invalid),
    /// The key file cannot be used.
    #[error("auth_keys_file: {0}")]
    Keys(felix_fila_tls::Error),
    /// The public keys for tokens cannot be used.
    #[error("auth_token_keys_file: {0}")]
    TokenKeys(felix_fila_tls::Error),
    /// The broker cannot take part in a cluster as it is configured.
    #[error("{0}")]
    Cluster(String),
    /// Auth is on, and nobody could pass it.
    #[error(
        "auth_enabled is set, but there is no key to get in with; put one in auth_keys_file with \
         `felix auth create`, or set auth_bootstrap_apikey"
    )]
    NoWayIn,
    /// The runtime store could not be opened.
    #[error("{0} (state_dir or FELIX_STATE_DIR)")]
    Store(#[from] felix_fila_runtime_store::Error),
    /// A socket or a thread could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

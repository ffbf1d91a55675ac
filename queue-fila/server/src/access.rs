//! The keys and certificates that a node is configured with.

use anyhow::{Context, ensure};
use felix_fila_auth::{Keyring, MasterKey, Secret, configured_secret};
use felix_fila_tls::ServerTls;
use tokio::sync::watch;

use crate::config::Config;

/// The keyring of a node, before it has read its keys.
pub(crate) fn keyring(config: &Config) -> Result<Keyring, felix_fila_auth::Invalid> {
    let bootstrap = bootstrap(config)?;
    Ok(if config.auth.enabled { Keyring::new(bootstrap.as_ref()) } else { Keyring::disabled() })
}

/// Reads the bootstrap key again at each of the `reloads`. Never returns.
pub(crate) async fn reload(config: &Config, keyring: &Keyring, mut reloads: watch::Receiver<()>) {
    while reloads.changed().await.is_ok() {
        keyring.reload_bootstrap(bootstrap(config));
    }
    std::future::pending().await
}

fn bootstrap(Config { auth, .. }: &Config) -> Result<Option<Secret>, felix_fila_auth::Invalid> {
    let (value, file) = (auth.bootstrap_apikey.as_ref(), auth.bootstrap_apikey_file.as_deref());
    configured_secret("auth.bootstrap_apikey", value, file)
}

/// What the secrets of SQS keys are derived from, if that is set.
pub(crate) fn sqs_master_key(config: &Config) -> anyhow::Result<Option<MasterKey>> {
    let file = config.auth.sqs_master_key_file.as_deref();
    file.map(MasterKey::read).transpose().context("auth.sqs_master_key_file")
}

/// The server's side of TLS, if it is on.
pub(crate) fn tls(config: &Config) -> Result<Option<ServerTls>, felix_fila_tls::Error> {
    let tls = &config.tls;
    let files = tls.cert_file.as_deref().zip(tls.key_file.as_deref());
    files.map(|(cert, key)| ServerTls::load(cert, key, tls.client_ca_file.as_deref())).transpose()
}

/// Refuses a node that nobody could get into, and warns of one that protects less than it seems to.
pub(crate) fn review(config: &Config, keyring: &Keyring, exposed: bool) -> anyhow::Result<()> {
    let Config { auth, tls, .. } = config;
    ensure!(
        keyring.has_way_in(tls.client_ca_file.is_some()),
        "auth.enabled is set, but there is no key to get in with; set auth.bootstrap_apikey or \
         auth.bootstrap_apikey_file"
    );
    if !auth.enabled && (auth.bootstrap_apikey.is_some() || auth.bootstrap_apikey_file.is_some()) {
        tracing::warn!("a bootstrap key is set, but nobody needs a key until auth.enabled is too");
    }
    if exposed && !auth.enabled {
        let who = match tls.client_ca_file {
            Some(_) => "has a client certificate",
            None => "can reach server.listen_addr",
        };
        tracing::warn!(
            "anyone who {who} may read, change and delete every queue; set auth.enabled"
        );
    } else if exposed && tls.cert_file.is_none() {
        tracing::warn!(
            "API keys cross the network unencrypted; set tls.cert_file and tls.key_file"
        );
    }
    Ok(())
}

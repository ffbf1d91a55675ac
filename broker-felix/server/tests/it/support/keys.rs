//! A broker with auth on, and its key file.

use std::ops::Deref;

use felix_fila::felix::{Client, ClientConfig, ClusterClient, ConnectError, ReconnectPolicy};
use felix_fila_harness::{Broker, BrokerBuilder, wait_until};

use super::{setup, trusting};

/// The bootstrap key.
pub(crate) const ROOT: &str = "root-secret";

pub(crate) struct Guarded(Broker);

#[derive(Clone, serde::Deserialize)]
pub(crate) struct Minted {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
}

impl Minted {
    pub(crate) fn secret(&self) -> &str {
        self.secret.as_deref().unwrap()
    }
}

impl Guarded {
    pub(crate) fn start(yaml: &str) -> Self {
        Self::over(setup(yaml))
    }

    pub(crate) fn over(setup: BrokerBuilder) -> Self {
        std::fs::write(setup.dir().join("keys.json"), r#"{"format": 1, "keys": []}"#).unwrap();
        let setup =
            setup.env("FELIX_AUTH_ENABLED", "true").env("FELIX_AUTH_KEYS_FILE", "keys.json");
        Self(setup.env("FELIX_AUTH_BOOTSTRAP_APIKEY", ROOT).start())
    }

    /// Runs `felix auth` with these words, and gives what it printed.
    pub(crate) fn auth(&self, words: &str) -> String {
        self.client(["auth", "--file", "keys.json"]).args(words.split_whitespace()).run().success()
    }

    /// Makes a key without waiting for the broker to learn of it.
    pub(crate) fn create(&self, words: &str) -> Minted {
        serde_json::from_str(&self.auth(&format!("create --json {words}"))).unwrap()
    }

    /// Makes a key with these grants, which is in force when this returns.
    pub(crate) fn mint(&self, grants: &[&str]) -> Minted {
        let flags: String = grants.iter().map(|grant| format!(" --grant {grant}")).collect();
        let key = self.create(&format!("test{flags}"));
        self.learns("create_key", &key);
        key
    }

    pub(crate) fn revoke(&self, key: &Minted) {
        self.auth(&format!("revoke {}", key.id));
        self.learns("revoke_key", key);
    }

    /// Waits for the audit line of a change to `key`.
    pub(crate) fn learns(&self, operation: &str, key: &Minted) {
        wait_until(operation, || self.has_logged(&[operation, &key.id]));
    }

    pub(crate) fn has_logged(&self, words: &[&str]) -> bool {
        self.stderr().lines().any(|line| words.iter().all(|word| line.contains(word)))
    }

    pub(crate) fn config(&self, secret: &str) -> ClientConfig {
        trusting(self).api_key(secret)
    }

    pub(crate) async fn enter(&self, secret: &str) -> Result<Client, ConnectError> {
        Client::connect(self.addr().to_string(), self.config(secret)).await
    }

    pub(crate) async fn reconnecting(&self, config: ClientConfig) -> ClusterClient {
        let seeds = [self.addr().to_string()];
        ClusterClient::connect(seeds, config, ReconnectPolicy::default()).await.unwrap()
    }
}

impl Deref for Guarded {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.0
    }
}

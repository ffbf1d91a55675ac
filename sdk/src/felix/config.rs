//! The client's settings.

use std::path::{Path, PathBuf};

use felix_fila_config::{Env, File, Loader, Secret, choice, settings};
use felix_fila_quic::Transport;
use felix_fila_wire::felix::Policy;

use super::ConfigError;
use super::credentials::{Credentials, KeySource};

choice! {
    /// How publishes are spread over a client's publish streams.
    #[non_exhaustive]
    pub enum Sharding {
        /// In turn. Two publishes to one stream may arrive in either order.
        RoundRobin = "rr",
        /// By stream name, which keeps each stream's publishes in order.
        HashStream = "hash_stream",
    }
}

settings! {
    /// A client's settings. Pools are upper bounds: a connection opens on first use.
    ///
    /// ```
    /// let mut config = felix_fila::felix::ClientConfig::default();
    /// config.publish_conn_pool = 1;
    /// ```
    #[non_exhaustive]
    pub struct ClientConfig {
        /// Connections that carry publishes.
        publish_conn_pool: usize = 4, min = 1, max = 1024, env = "FELIX_PUB_CONN_POOL";
        /// Publish streams on each of those, each with its own worker and queue. A connection has
        /// at most 16.
        publish_streams_per_conn: usize = 2, min = 1, env = "FELIX_PUB_STREAMS_PER_CONN";
        /// The most bytes handed to QUIC at once. Larger publishes go in pieces, and smaller ones
        /// are joined up to this size.
        publish_chunk_bytes: usize = 16384, min = 1;
        /// Batches that wait in each worker's queue. Callers wait when it is full.
        publish_queue_depth: usize = 64, min = 1;
        /// Bytes that all workers together hold: an un-acked publish until it is written, an acked
        /// one until its ack. Callers wait for room, and a larger publish is refused.
        publish_inflight_bytes: usize = 4194304, min = 64;
        /// How publishes are spread over the workers. Only `hash_stream` keeps a stream's order.
        publish_sharding: Sharding = "hash_stream", env = "FELIX_PUB_SHARDING";
        /// The most connections that carry cache requests to a broker. No more are used than either
        /// side has threads for them.
        cache_conn_pool: usize = 8, min = 1, max = 1024;
        /// Request streams on each of those, up to 16. A key always takes the same one.
        cache_streams_per_conn: usize = 4, min = 1;
        /// Connections that subscriptions are spread over, in turn.
        event_conn_pool: usize = 8, min = 1, max = 1024;
        /// Batches that wait in a subscription until they are read. Under `drop_new` it holds at
        /// least this many times the broker's `event_batch_max_bytes`, however small the events.
        client_sub_queue_capacity: usize = 256, min = 1;
        /// Bytes that wait in a subscription. The broker may send a quarter as much again, which
        /// is the subscription's credit.
        client_sub_queue_bytes: usize = 16777216, min = 1024;
        /// What a subscription does when its queue stays full. Unset, it is `drop_new`, unless the
        /// broker's `subscriber_queue_policy` is `block` or the stream has a policy of its own.
        client_sub_queue_policy: Option<Policy> = "";
        /// The QUIC receive window of an event connection.
        event_conn_recv_window: u64 = 268435456, min = 1024;
        /// The QUIC receive window of each stream of an event connection.
        event_stream_recv_window: u64 = 67108864, min = 1024;
        /// The QUIC send window of an event connection.
        event_send_window: u64 = 268435456, min = 1024;
        /// The QUIC receive window of a cache connection.
        cache_conn_recv_window: u64 = 268435456, min = 1024;
        /// The QUIC receive window of each stream of a cache connection.
        cache_stream_recv_window: u64 = 67108864, min = 1024;
        /// The QUIC send window of a cache connection.
        cache_send_window: u64 = 268435456, min = 1024;
        /// Subscriptions that may be waiting for the broker to confirm them. More are refused.
        event_router_max_pending: usize = 16384, min = 1, max = 16777216;
        /// The longest publish, delivery or cache frame that the client sends or accepts.
        max_frame_bytes: usize = 16777216, min = 64, max = 1073741824;
        /// Appends the time to each payload published, in 12 bytes, and takes it off each payload
        /// received. For benchmarks: a subscriber without this setting sees those bytes.
        bench_embed_ts: bool = false;
    }
    extra {
        pub(super) trust: Trust,
        pub(crate) credentials: Credentials,
        pub(super) transport: Option<Transport>,
    }
}

/// Whose certificates a client accepts.
#[derive(Debug, Clone)]
pub(super) enum Trust {
    /// On loopback the development certificate of this machine, and elsewhere the system's CAs.
    Default,
    File(PathBuf),
    Custom(quinn::ClientConfig),
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self::with_defaults(Trust::Default, Credentials::default(), None)
    }
}

impl ClientConfig {
    /// The defaults, then the environment, then the YAML file that `FELIX_CLIENT_CONFIG` names.
    ///
    /// The client trusts the certificates in the file that `FELIX_CA` names. Without one, it
    /// trusts a local broker's development certificate, for loopback addresses only, and the
    /// system's CAs for the rest.
    ///
    /// Its API key is `FELIX_API_KEY`, or in the file `FELIX_API_KEY_FILE`. Its certificate and
    /// that one's private key are in the files `FELIX_CERT` and `FELIX_CERT_KEY`.
    ///
    /// ```no_run
    /// # use felix_fila::felix::ClientConfig;
    /// # fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut config = ClientConfig::from_env()?;
    /// config.client_sub_queue_bytes = 1 << 20; // whatever the environment says
    /// # Ok(()) }
    /// ```
    pub fn from_env() -> Result<Self, ConfigError> {
        let env = Env::process();
        let trust = env.get("FELIX_CA").map_or(Trust::Default, |ca| Trust::File(ca.into()));
        Self::load(&env, trust, None)
    }

    /// The defaults, then the environment, then the YAML file at `path` or else the one that
    /// `FELIX_CLIENT_CONFIG` names.
    ///
    /// `quinn` says whom to trust, and must set no ALPN protocol. Its transport settings are
    /// replaced by these.
    ///
    /// ```no_run
    /// use felix_fila::felix::{ClientConfig, quinn};
    ///
    /// # fn example(roots: quinn::rustls::RootCertStore) -> Result<(), Box<dyn std::error::Error>> {
    /// let quinn = quinn::ClientConfig::with_root_certificates(roots.into())?;
    /// let config = ClientConfig::from_env_or_yaml(quinn, Some("client.yml"))?;
    /// # Ok(()) }
    /// ```
    pub fn from_env_or_yaml(
        quinn: quinn::ClientConfig,
        path: Option<&str>,
    ) -> Result<Self, ConfigError> {
        Self::load(&Env::process(), Trust::Custom(quinn), path)
    }

    /// Trusts the certificates in a PEM file, and no others.
    ///
    /// ```no_run
    /// # use felix_fila::felix::{Client, ClientConfig};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = ClientConfig::from_env()?.ca_file("/etc/shop/ca.pem");
    /// let client = Client::connect("felix.internal:5000", config).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn ca_file(self, path: impl AsRef<Path>) -> Self {
        Self { trust: Trust::File(path.as_ref().into()), ..self }
    }

    /// Authenticates with an API key's secret.
    ///
    /// ```
    /// let config = felix_fila::felix::ClientConfig::default().api_key("ffk_1234_5678");
    /// assert!(!format!("{config:?}").contains("5678"));
    /// ```
    #[must_use]
    pub fn api_key(mut self, secret: impl Into<String>) -> Self {
        self.credentials.api_key = Some(KeySource::Given(Secret::new(secret)));
        self
    }

    /// Authenticates with the secret in a file, which is read for each new connection.
    ///
    /// ```no_run
    /// # use felix_fila::felix::ClientConfig;
    /// # fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = ClientConfig::from_env()?.api_key_file("/run/secrets/felix-key");
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn api_key_file(mut self, path: impl AsRef<Path>) -> Self {
        self.credentials.api_key = Some(KeySource::File(path.as_ref().into()));
        self
    }

    /// Presents the PEM certificate chain in `cert`, with the private key in `key`. Both are read
    /// for each new connection.
    ///
    /// ```no_run
    /// # use felix_fila::felix::ClientConfig;
    /// # fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = ClientConfig::from_env()?.ca_file("ca.pem").client_cert("shop.pem", "shop.key");
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn client_cert(mut self, cert: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.credentials.certificate = Some((cert.as_ref().into(), key.as_ref().into()));
        self
    }

    /// For a benchmark, the transport settings of this client, in place of the process's.
    #[doc(hidden)]
    #[must_use]
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport: Some(transport), ..self }
    }

    fn load(env: &Env, trust: Trust, path: Option<&str>) -> Result<Self, ConfigError> {
        // A client shares its environment with programs that it knows nothing of.
        let loader = Loader::new("FELIX_", env).allow_unknown().file_overrides_env();
        let file = File::yaml().named(path).variable("FELIX_CLIENT_CONFIG");
        Ok(loader
            .file(file)
            .load(Self::with_defaults(trust, Credentials::from_env(env)?, None))?
            .config)
    }
}

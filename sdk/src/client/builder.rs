//! Connects a [`Client`] to the brokers that it is given.

use std::path::PathBuf;

#[cfg(feature = "felix")]
use felix_fila_config::Secret;

use super::Client;
#[cfg(feature = "felix")]
use crate::felix::{
    self,
    credentials::{Credentials, KeySource},
};
#[cfg(feature = "fila")]
use crate::fila;

/// The addresses and options of a [`Client`].
///
/// An address is `HOST:PORT`, or several with commas between them. Every address of every name is
/// tried.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    #[cfg(feature = "felix")]
    felix: FelixOptions,
    #[cfg(feature = "fila")]
    fila: FilaOptions,
}

/// Why a [`Client`] could not connect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The builder was given no address.
    #[error("the client has no broker to connect to: give Client::builder() an address")]
    NoAddress,
    /// Felix could not be reached, or its client is wrongly configured.
    #[cfg(feature = "felix")]
    #[error(transparent)]
    Felix(#[from] felix::ConnectError),
    /// Fila could not be reached, or its client is wrongly configured.
    #[cfg(feature = "fila")]
    #[error(transparent)]
    Fila(#[from] fila::ConnectError),
}

impl ClientBuilder {
    /// Connects to Felix at `addr`.
    ///
    /// ```no_run
    /// # use felix_fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = Client::builder().felix("felix-1:5000,felix-2:5000").connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "felix")]
    pub fn felix(mut self, addr: impl Into<String>) -> Self {
        self.felix.seeds.push(addr.into());
        self
    }

    /// The Felix client's settings, instead of [`felix::ClientConfig::from_env`].
    ///
    /// ```no_run
    /// # use felix_fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut config = felix_fila::felix::ClientConfig::from_env()?;
    /// config.publish_conn_pool = 1;
    /// let client = Client::builder().felix("localhost:5000").felix_config(config).connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "felix")]
    pub fn felix_config(mut self, config: felix::ClientConfig) -> Self {
        self.felix.config = Some(config);
        self
    }

    /// How long to try to get a connection to Felix back.
    ///
    /// ```no_run
    /// # use {felix_fila::Client, std::time::Duration};
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = felix_fila::felix::ReconnectPolicy::default().deadline(Duration::from_secs(60));
    /// let client = Client::builder().felix("localhost:5000").felix_reconnect(policy).connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "felix")]
    pub fn felix_reconnect(mut self, policy: felix::ReconnectPolicy) -> Self {
        self.felix.policy = policy;
        self
    }

    /// Connects to Fila at `addr`.
    ///
    /// ```no_run
    /// # use felix_fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = Client::builder().fila("fila-1:5555,fila-2:5555,fila-3:5555").connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "fila")]
    pub fn fila(mut self, addr: impl Into<String>) -> Self {
        self.fila = FilaOptions { builder: self.fila.builder.addr(addr), has_addr: true };
        self
    }

    /// How long a call to Fila goes on trying. See [`fila::ClientBuilder::timeout`].
    ///
    /// ```
    /// # use {felix_fila::Client, std::time::Duration};
    /// // A web request would rather fail than wait for 30 s.
    /// let builder = Client::builder().fila("localhost:5555").fila_timeout(Duration::from_secs(2));
    /// ```
    #[cfg(feature = "fila")]
    pub fn fila_timeout(mut self, timeout: std::time::Duration) -> Self {
        self.fila.builder = self.fila.builder.timeout(timeout);
        self
    }

    /// The API key to present to the brokers.
    ///
    /// ```no_run
    /// # async fn example(builder: felix_fila::ClientBuilder) -> Result<(), Box<dyn std::error::Error>> {
    /// let client = builder.api_key(std::env::var("API_KEY")?).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn api_key(mut self, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        #[cfg(feature = "felix")]
        (self.felix.credentials.api_key = Some(KeySource::Given(Secret::new(&secret))));
        #[cfg(feature = "fila")]
        (self.fila.builder = self.fila.builder.api_key(secret));
        self
    }

    /// Takes the API key from a file, such as a container secret.
    ///
    /// ```no_run
    /// # async fn example(builder: felix_fila::ClientBuilder) -> Result<(), Box<dyn std::error::Error>> {
    /// let client = builder.api_key_file("/run/secrets/api-key").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn api_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        #[cfg(feature = "felix")]
        (self.felix.credentials.api_key = Some(KeySource::File(path.clone())));
        #[cfg(feature = "fila")]
        (self.fila.builder = self.fila.builder.api_key_file(path));
        self
    }

    /// Trusts only the CAs in this PEM file. It turns TLS on for Fila.
    ///
    /// ```no_run
    /// # async fn example(builder: felix_fila::ClientBuilder) -> Result<(), Box<dyn std::error::Error>> {
    /// let client = builder.ca_file("/etc/shop/ca.pem").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        #[cfg(feature = "felix")]
        (self.felix.ca = Some(path.clone()));
        #[cfg(feature = "fila")]
        (self.fila.builder = self.fila.builder.ca_file(path));
        self
    }

    /// Presents the certificate chain and private key in these PEM files. It turns TLS on for Fila.
    ///
    /// ```no_run
    /// # async fn example(builder: felix_fila::ClientBuilder) -> Result<(), Box<dyn std::error::Error>> {
    /// let client = builder.ca_file("ca.pem").client_cert("shop.pem", "shop.key").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn client_cert(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let (cert, key) = (cert.into(), key.into());
        #[cfg(feature = "felix")]
        (self.felix.credentials.certificate = Some((cert.clone(), key.clone())));
        #[cfg(feature = "fila")]
        (self.fila.builder = self.fila.builder.client_cert(cert, key));
        self
    }

    /// Turns TLS on for Fila, trusting the system's CAs.
    ///
    /// ```no_run
    /// # use felix_fila::Client;
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = Client::builder().fila("fila.example.com:5555").fila_tls().connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "fila")]
    pub fn fila_tls(mut self) -> Self {
        self.fila.builder = self.fila.builder.tls();
        self
    }

    /// Connects to each broker that has an address, or fails if one cannot be reached now.
    ///
    /// ```no_run
    /// # async fn example(builder: felix_fila::ClientBuilder) {
    /// match builder.connect().await {
    ///     Ok(client) => println!("connected, and from now on it reconnects by itself"),
    ///     Err(error) => eprintln!("cannot start: {error}"),
    /// }
    /// # }
    /// ```
    pub async fn connect(self) -> Result<Client, ConnectError> {
        let has_addr = [
            #[cfg(feature = "felix")]
            !self.felix.seeds.is_empty(),
            #[cfg(feature = "fila")]
            self.fila.has_addr,
        ];
        if !has_addr.contains(&true) {
            return Err(ConnectError::NoAddress);
        }
        Ok(Client {
            #[cfg(feature = "fila")]
            fila: self.fila.connect().await?,
            #[cfg(feature = "felix")]
            felix: self.felix.connect().await?,
        })
    }
}

#[cfg(feature = "felix")]
#[derive(Debug, Clone, Default)]
struct FelixOptions {
    seeds: Vec<String>,
    config: Option<felix::ClientConfig>,
    policy: felix::ReconnectPolicy,
    /// These two go over what `config` has.
    credentials: Credentials,
    ca: Option<PathBuf>,
}

#[cfg(feature = "felix")]
impl FelixOptions {
    async fn connect(self) -> Result<felix::ClusterClient, felix::ConnectError> {
        if self.seeds.is_empty() {
            return Ok(felix::ClusterClient::unconfigured());
        }
        let mut config = self.config.map_or_else(felix::ClientConfig::from_env, Ok)?;
        config.credentials = self.credentials.or(config.credentials);
        if let Some(ca) = self.ca {
            config = config.ca_file(ca);
        }
        felix::ClusterClient::connect(self.seeds, config, self.policy).await
    }
}

#[cfg(feature = "fila")]
#[derive(Debug, Clone, Default)]
struct FilaOptions {
    builder: fila::ClientBuilder,
    has_addr: bool,
}

#[cfg(feature = "fila")]
impl FilaOptions {
    async fn connect(self) -> Result<fila::Client, fila::ConnectError> {
        match self.has_addr {
            true => self.builder.connect().await,
            false => Ok(fila::Client::unconfigured()),
        }
    }
}

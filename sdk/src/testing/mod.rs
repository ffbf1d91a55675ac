//! Brokers of its own for each of an application's tests. This needs the cargo feature `testing`,
//! Unix, and the programs `felix` and `fila` on the `PATH`.
//!
//! ```no_run
//! use felix_fila::fila::QueueSettings;
//! use felix_fila::testing::Brokers;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let brokers = Brokers::start().await?;
//! let client = brokers.client();
//! client.fila().admin().create_queue("emails", QueueSettings::new()).await?;
//!
//! client.enqueue("emails", "Welcome!").await?;
//! let worker = client.worker("emails").limit(1);
//! let report = worker.run(|_job| async { Ok::<_, std::io::Error>(()) }).await?;
//! assert_eq!(report.acked, 1);
//! # Ok(()) }
//! ```

mod error;
mod process;
mod program;
mod watchdog;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::error::StartError;
use self::process::Process;
use self::program::{FELIX, FILA, Program};
use self::watchdog::Watchdog;
use crate::felix::ClientConfig;
use crate::{Client, ClientBuilder};

/// One Felix and one Fila, joined so that topics and durable streams work, and a client of both.
///
/// They listen on free loopback ports and keep their files in a temporary directory, so any number
/// can run at once. No configuration file or `FELIX_…` or `FILA_…` variable reaches them. The client
/// ignores those too, but for QUIC's tuning, which is the whole process's.
///
/// Dropping this kills them and removes their files, and so does the end of the process, however it
/// comes. If the test is failing, their logs are printed first.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let brokers = felix_fila::testing::Brokers::start().await?;
/// brokers.client().cache().put("greeting", "hello").await?;
///
/// let status = std::process::Command::new("target/debug/shop")
///     .env("FELIX_ADDR", brokers.felix_addr().to_string())
///     .env("FELIX_CA", brokers.ca_file())
///     .env("FELIX_URL", format!("http://{}", brokers.felix_http_addr()))
///     .env("FILA_ADDR", brokers.fila_addr().to_string())
///     .env("FILA_URL", format!("http://{}", brokers.fila_http_addr()))
///     .status()?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the brokers stop when this is dropped"]
pub struct Brokers {
    client: Client,
    servers: Servers,
}

#[derive(Debug)]
struct Servers {
    // Dropped in this order. The watchdog must not outlive the ids that it holds, nor a process its
    // directory.
    _watchdog: Watchdog,
    felix: Process,
    fila: Process,
    _dir: TempDir,
    ca_file: PathBuf,
}

impl Brokers {
    /// Starts both from the `PATH`, and returns once they are ready.
    ///
    /// ```no_run
    /// # async fn example() {
    /// let brokers = felix_fila::testing::Brokers::start().await.unwrap();
    /// let mut prices = brokers.client().subscribe("prices.*").await.unwrap();
    /// # }
    /// ```
    pub async fn start() -> Result<Self, StartError> {
        Self::builder().start().await
    }

    /// Starts brokers with options.
    ///
    /// ```no_run
    /// # use felix_fila::testing::{Brokers, StartError};
    /// # async fn example() -> Result<(), StartError> {
    /// let brokers = Brokers::builder().env("FELIX_ACK_ON_COMMIT", "true").start().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder() -> BrokersBuilder {
        BrokersBuilder::default()
    }

    /// A client that is connected to both.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Starts another client of both, with connections of its own.
    ///
    /// ```no_run
    /// # async fn example(brokers: felix_fila::testing::Brokers) -> Result<(), Box<dyn std::error::Error>> {
    /// let timeout = std::time::Duration::from_secs(1);
    /// let impatient = brokers.client_builder().fila_timeout(timeout).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn client_builder(&self) -> ClientBuilder {
        self.servers.client_builder()
    }

    /// Where Felix's clients connect.
    pub fn felix_addr(&self) -> SocketAddr {
        self.servers.felix.addrs.client
    }

    /// Where Felix serves its HTTP API.
    pub fn felix_http_addr(&self) -> SocketAddr {
        self.servers.felix.addrs.http
    }

    /// The certificate that Felix's clients must trust.
    pub fn ca_file(&self) -> &Path {
        &self.servers.ca_file
    }

    /// Where Fila's clients connect.
    pub fn fila_addr(&self) -> SocketAddr {
        self.servers.fila.addrs.client
    }

    /// Where Fila serves its JSON and SQS APIs, and its dashboard.
    pub fn fila_http_addr(&self) -> SocketAddr {
        self.servers.fila.addrs.http
    }
}

impl Servers {
    fn client_builder(&self) -> ClientBuilder {
        Client::builder()
            .felix(self.felix.addrs.client.to_string())
            .felix_config(ClientConfig::default().ca_file(&self.ca_file))
            .fila(self.fila.addrs.client.to_string())
    }
}

/// The options of [`Brokers`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct BrokersBuilder {
    programs: Option<PathBuf>,
    env: Vec<(OsString, OsString)>,
}

impl BrokersBuilder {
    /// Takes `felix` and `fila` from this directory, instead of the `PATH`.
    ///
    /// ```no_run
    /// # use felix_fila::testing::{Brokers, StartError};
    /// # async fn example() -> Result<(), StartError> {
    /// let brokers = Brokers::builder().programs_in("../felix-fila/target/release").start().await?;
    /// # Ok(()) }
    /// ```
    pub fn programs_in(mut self, dir: impl Into<PathBuf>) -> Self {
        self.programs = Some(dir.into());
        self
    }

    /// Sets a variable for both, which is how to change a setting. The directories, and the
    /// addresses that [`Brokers`] gives, cannot be changed.
    ///
    /// ```no_run
    /// # use felix_fila::testing::{Brokers, StartError};
    /// # async fn example() -> Result<(), StartError> {
    /// let brokers = Brokers::builder().env("FILA_QUEUE_VISIBILITY_TIMEOUT", "1s").start().await?;
    /// # Ok(()) }
    /// ```
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts both, and returns once they are ready. If it fails or is dropped, nothing is left.
    ///
    /// ```no_run
    /// # use felix_fila::testing::{Brokers, StartError};
    /// # async fn example() {
    /// match Brokers::builder().start().await {
    ///     Ok(brokers) => println!("the dashboard is at http://{}", brokers.fila_http_addr()),
    ///     Err(error @ StartError::NotInstalled { .. }) => eprintln!("skipped: {error}"),
    ///     Err(error) => panic!("{error}"),
    /// }
    /// # }
    /// ```
    pub async fn start(self) -> Result<Brokers, StartError> {
        let find = |program: &Program| program.find(self.programs.as_deref());
        let (felix_path, fila_path) = (find(&FELIX)?, find(&FILA)?);
        let dir = TempDir::with_prefix("felix-fila-")?;
        let mut watchdog = Watchdog::start(dir.path())?;

        let command = FILA.command(&fila_path, dir.path(), &self.env)?;
        let fila = Process::start(&FILA, command, dir.path(), &mut watchdog).await?;
        let mut command = FELIX.command(&felix_path, dir.path(), &self.env)?;
        command.env("FELIX_CONTROLPLANE_URL", format!("http://{}", fila.addrs.http));
        let felix = Process::start(&FELIX, command, dir.path(), &mut watchdog).await?;

        let ca_file = FELIX.data_dir(dir.path()).join("dev-cert.pem");
        let servers = Servers { _watchdog: watchdog, felix, fila, _dir: dir, ca_file };
        Ok(Brokers { client: servers.client_builder().connect().await?, servers })
    }
}

//! The keys of `fila.toml`, and their variables.

mod cluster;
mod memory;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use felix_fila_auth::LoopbackOnly;
use felix_fila_config::{
    Env, Error, File, HostPort, Json, Loaded, Loader, Secret, Size, Value, sections, settings,
};
use felix_fila_http::{HostName, Origin};
use felix_fila_telemetry::{Endpoint, LogFormat, Ratio, adopt_otel_variables};
use fila_replication::transport::Addresses;

pub(crate) use self::cluster::check_peer_addr;
pub use self::cluster::{Cluster, Peers};
use crate::limits;

/// What every variable's name starts with.
pub const PREFIX: &str = "FILA_";
/// The variables of the client commands.
const CLIENT_VARIABLES: [&str; 7] = [
    "FILA_ADDR",
    "FILA_API_KEY",
    "FILA_API_KEY_FILE",
    "FILA_TLS",
    "FILA_CA",
    "FILA_CERT",
    "FILA_CERT_KEY",
];
const HTTP_PORT: u16 = 5556;

sections! {
    /// A node's configuration.
    pub struct Config {
        /// The binary protocol.
        server: Server,
        /// Metrics, health checks and the HTTP APIs.
        http: Http,
        /// Other nodes.
        cluster: Cluster,
        /// The log.
        storage: Storage,
        /// The scheduler of each queue.
        scheduler: Scheduler,
        /// What a queue gets unless it says otherwise.
        queue: Queue,
        /// Hooks.
        lua: Lua,
        /// Authentication.
        auth: Auth,
        /// Encryption.
        tls: Tls,
        /// Rate limits.
        throttle: Throttle,
        /// Logs, and export over OTLP.
        telemetry: Telemetry,
    }
}

settings! {
    /// The `[server]` section.
    pub struct Server {
        /// Where clients connect. While auth is off, only loopback peers are served until this is
        /// set, even to its default.
        listen_addr: SocketAddr = "0.0.0.0:5555";
        /// Where the clients of other nodes are told to find this one. Empty is `listen_addr`, or if
        /// that is every interface, its port on this node's host in `cluster.peers`.
        advertise_addr: Option<HostPort> = "";
        /// The same for clients that come from outside, such as through a published port. They are
        /// known by having dialled their own node's `external_addr`.
        external_addr: Option<HostPort> = "";
        /// The memory that the node may use. Empty is its cgroup's limit, or else the machine's
        /// memory. It lowers the defaults that would not fit, and bounds the backlog.
        memory_limit: Option<Size> = "", min = "128MiB";
        /// The most client connections that have finished their handshake. Further ones are told so and closed.
        max_connections: usize = 10_000, min = 1, max = 1_000_000;
        /// The most bytes of enqueues that have been read and are not yet on disk. Past it,
        /// producers are slowed down.
        max_inflight: Size = "128MiB", min = "32MiB", max = "64GiB";
    }
    extra {
        /// Whether the operator gave `listen_addr`, which opens it to other hosts while auth is off.
        pub listen_addr_is_named: bool,
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::with_defaults(false)
    }
}

settings! {
    /// The `[http]` section.
    pub struct Http {
        /// Where `/metrics`, `/live`, `/ready`, the dashboard and the HTTP APIs are served. `auto`
        /// is the host of `server.listen_addr` with port 5556, open to the same peers. An empty
        /// value turns it off.
        listen_addr: HttpAddr = "auto";
        /// The most connections that have authenticated a request. Further ones are told so. Under
        /// HTTP/2, each request under way counts as one.
        max_connections: usize = 10_000, min = 1, max = 1_000_000;
        /// The other sites whose pages may call the APIs, such as `https://app.example.com`, or `*`.
        allowed_origins: Vec<Origin> = "";
        /// The public DNS names by which the APIs may be called while auth and TLS are both off, or
        /// `*`. Addresses, names without a dot and private names such as `.local` always may.
        allowed_hosts: Vec<HostName> = "";
    }
}

settings! {
    /// The `[storage]` section.
    pub struct Storage {
        /// The directory that holds everything the node stores. It is made if it is missing.
        data_dir: PathBuf = "data", aliases = &["FILA_DATA_DIR"];
        /// Memory for recently written messages. Older ones are read from disk.
        cache_size: Size = "64MiB", max = "64GiB";
        /// The size of one log file. Disk space is taken and freed in these steps.
        segment_size: Size = "16MiB", min = "64KiB", max = "1GiB";
        /// Says that the disk is encrypted, which Fila does not do itself. With auth on, only then are
        /// SQS's encryption attributes accepted.
        encrypted: bool = false;
    }
}

settings! {
    /// The `[scheduler]` section.
    pub struct Scheduler {
        /// The most messages that a backlogged key gets in one turn, for each unit of its weight.
        /// Turns are shorter where deliveries are slow. A queue may override it.
        quantum: u32 = 1000, min = 1, max = 1_000_000;
        /// How many requests may wait for one queue's scheduler. Past it, their connections wait.
        command_channel_capacity: usize = 10_000, min = 1, max = 10_000_000;
        /// The longest that a scheduler sleeps while messages wait for a delay or TTL, and so how
        /// soon it notices a step of the system's clock. Work and deadlines wake it at once.
        idle_timeout: Duration = "100ms", min = "1ms", max = "1h";
    }
}

settings! {
    /// The `[queue]` section.
    pub struct Queue {
        /// How long a consumer has to settle a message. A queue or a consumer may override it.
        visibility_timeout: Duration = "30s", min = "1ms", max = "7days";
    }
}

settings! {
    /// The `[lua]` section.
    pub struct Lua {
        /// How long one run of a hook may take. A queue may override it.
        default_timeout: Duration = "10ms", min = "1ms", max = "10s";
        /// How much memory one run of a hook may use. A queue may override it.
        memory_limit: Size = "1MB", min = "16KB", max = "256MiB";
    }
}

settings! {
    /// The `[auth]` section.
    pub struct Auth {
        /// Whether every client needs an API key, or a client certificate that has a key.
        enabled: bool = false;
        /// A key with every grant, for making the first real ones. Remove it afterwards.
        bootstrap_apikey: Option<Secret> = "";
        /// A file that holds that key instead, such as a container secret. It is read at the start,
        /// and on SIGHUP.
        bootstrap_apikey_file: Option<PathBuf> = "";
        /// A file of at least 32 random characters, the same on every node, from which the secrets
        /// of SQS keys are derived. It is read at the start, and is in no backup.
        sqs_master_key_file: Option<PathBuf> = "";
    }
}

settings! {
    /// The `[tls]` section.
    pub struct Tls {
        /// The server's certificate and its chain, as PEM. It turns TLS on. The three files are read
        /// again when they change.
        cert_file: Option<PathBuf> = "";
        /// That certificate's private key, as PEM.
        key_file: Option<PathBuf> = "";
        /// The CAs of clients, as PEM. With it, every client must show a certificate from one of them.
        client_ca_file: Option<PathBuf> = "";
    }
}

settings! {
    /// The `[throttle]` section.
    pub struct Throttle {
        /// The shortest that a throttle's token lasts. It lasts longer where the network or the disk
        /// needs that. A limit of N per W sustains at most N per W plus this.
        min_lease: Duration = "20ms", min = "1ms", max = "1m";
    }
}

settings! {
    /// The `[telemetry]` section.
    pub struct Telemetry {
        /// The collector to export to, over OTLP/gRPC, such as `http://localhost:4317`.
        otlp_endpoint: Option<Endpoint> = "";
        /// The service's name in what is exported.
        service_name: String = "fila";
        /// How often metrics are exported.
        metrics_interval: Duration = "10s", min = "10ms", max = "1h";
        /// The share of messages without a `traceparent` header that start a trace. The others are
        /// traced if their header says so.
        trace_sample_ratio: Ratio = "0.001";
        /// How many queues or throttles one metric shows by name. The rest are added up under `*`.
        max_series: usize = 1000, min = 1;
        /// How log lines are written.
        log_format: LogFormat = "text";
    }
}

/// Where the HTTP listener is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpAddr {
    /// On the binary protocol's host.
    Auto,
    /// Nowhere.
    Off,
    /// At this address.
    At(SocketAddr),
}

impl Value for HttpAddr {
    fn kind() -> String {
        <SocketAddr as Value>::kind()
    }

    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "" => Ok(Self::Off),
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => <SocketAddr as Value>::parse(text).map(Self::At),
        }
    }

    fn show(&self) -> Json {
        match self {
            Self::Auto => "auto".into(),
            Self::Off => Json::Null,
            Self::At(addr) => addr.show(),
        }
    }
}

impl Config {
    /// Loads the defaults, then `file` or the first default file that exists, then `env`.
    pub fn load(file: Option<&Path>, env: &Env) -> Result<Loaded<Self>, Error> {
        let file =
            File::toml().named(file).or_default("fila.toml").or_default("/etc/fila/fila.toml");
        let mut loaded =
            Loader::new(PREFIX, env).file(file).allow(CLIENT_VARIABLES).load(Self::default())?;
        loaded.config.server.listen_addr_is_named = loaded.is_set("server.listen_addr");
        memory::fit(&mut loaded);
        adopt_otel_variables(&mut loaded, env, "telemetry.");
        let Self { auth, tls, .. } = &loaded.config;
        let (cert, key) = (tls.cert_file.is_some(), tls.key_file.is_some());
        let incomplete = [
            ("tls.cert_file", cert && !key, "needs tls.key_file as well"),
            ("tls.key_file", key && !cert, "needs tls.cert_file as well"),
            (
                "tls.client_ca_file",
                tls.client_ca_file.is_some() && !cert,
                "needs tls.cert_file and tls.key_file",
            ),
            (
                "auth.bootstrap_apikey_file",
                auth.bootstrap_apikey.is_some() && auth.bootstrap_apikey_file.is_some(),
                "cannot be set together with auth.bootstrap_apikey",
            ),
        ];
        loaded
            .config
            .cluster
            .check(tls.client_ca_file.as_ref())
            .map_err(|(key, why)| loaded.error(key, why))?;
        match incomplete.into_iter().find(|(_, is, _)| *is) {
            Some((key, _, why)) => Err(loaded.error(key, why)),
            None => Ok(loaded),
        }
    }

    /// The address of the HTTP listener, if it is on.
    pub fn http_addr(&self) -> Option<SocketAddr> {
        match self.http.listen_addr {
            HttpAddr::Auto => Some(SocketAddr::new(self.server.listen_addr.ip(), HTTP_PORT)),
            HttpAddr::Off => None,
            HttpAddr::At(addr) => Some(addr),
        }
    }

    /// What the broker is told, on a node that clients reach at `addresses`.
    pub(crate) fn broker(&self, addresses: Addresses) -> fila_broker::Settings {
        let (timeout, memory) = (self.lua.default_timeout, self.lua.memory_limit.as_usize());
        fila_broker::Settings {
            node_id: self.cluster.node_id,
            peers: self.cluster.peers.0.clone(),
            replicas: self.cluster.replicas,
            addresses,
            level: fila_broker::LEVEL,
            max_inflight: self.server.max_inflight.as_usize(),
            max_index_bytes: self.max_index_bytes(),
            max_polls: self.memory().over(limits::POLL_SHARE),
            inbox_capacity: self.scheduler.command_channel_capacity,
            idle_timeout: self.scheduler.idle_timeout,
            min_token_lease: self.throttle.min_lease,
            quantum: self.scheduler.quantum,
            visibility_timeout: self.queue.visibility_timeout,
            lua: fila_lua::Limits { timeout, memory },
        }
    }

    /// Whether every client needs a key or a certificate.
    fn has_auth(&self) -> bool {
        self.auth.enabled || self.tls.client_ca_file.is_some()
    }

    /// The rule that keeps other hosts from the binary protocol, if it applies.
    pub(crate) fn clients_loopback_only(&self) -> Option<LoopbackOnly> {
        self.loopback_only("server.listen_addr", self.server.listen_addr)
    }

    /// The same for the HTTP listener, which under `auto` is as open as the binary protocol.
    pub(crate) fn http_loopback_only(&self) -> Option<LoopbackOnly> {
        let addr = self.http_addr().filter(|_| self.http.listen_addr == HttpAddr::Auto)?;
        self.loopback_only("http.listen_addr", addr)
    }

    fn loopback_only(&self, key: &str, addr: SocketAddr) -> Option<LoopbackOnly> {
        let is_open = self.has_auth() || self.server.listen_addr_is_named;
        (!is_open).then(|| LoopbackOnly::new(PREFIX, "auth.enabled", key, addr))
    }
}

//! The keys of `fila.toml`, and their variables.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use felix_fila_config::{
    Env, Error, File, Json, Loaded, Loader, Secret, Size, Value, sections, settings,
};

/// What every variable's name starts with.
pub const PREFIX: &str = "FILA_";
/// The variables of the client commands.
const CLIENT_VARIABLES: [&str; 3] = ["FILA_ADDR", "FILA_API_KEY", "FILA_CA"];
const HTTP_PORT: u16 = 5556;

sections! {
    /// A node's configuration.
    pub struct Config {
        /// The binary protocol.
        server: Server,
        /// Metrics and health checks.
        http: Http,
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
        /// Export over OTLP.
        telemetry: Telemetry,
    }
}

settings! {
    /// The `[server]` section.
    pub struct Server {
        /// Where clients connect.
        listen_addr: SocketAddr = "0.0.0.0:5555";
        /// The most client connections. Further ones are told so and closed.
        max_connections: usize = 10_000, min = 1, max = 1_000_000;
        /// The most bytes of enqueues that have been read and are not yet on disk. Past it,
        /// producers are slowed down.
        max_inflight: Size = "128MiB", min = "32MiB", max = "64GiB";
    }
}

settings! {
    /// The `[http]` section.
    pub struct Http {
        /// Where `/metrics`, `/live` and `/ready` are served. `auto` is the host of
        /// `server.listen_addr` with port 5556, and an empty value turns it off.
        listen_addr: HttpAddr = "auto";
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
    }
}

settings! {
    /// The `[scheduler]` section.
    pub struct Scheduler {
        /// How many messages a backlogged key gets in one turn, for each unit of its weight. A queue
        /// may override it.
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
        /// Whether clients must authenticate. This release refuses to turn it on.
        enabled: bool = false;
        /// The credential for making the first keys. This release refuses one.
        bootstrap_apikey: Option<Secret> = "";
    }
}

settings! {
    /// The `[tls]` section.
    pub struct Tls {
        /// The server's certificate, as PEM. This release refuses one.
        cert_file: Option<PathBuf> = "";
        /// That certificate's private key, as PEM. This release refuses one.
        key_file: Option<PathBuf> = "";
        /// The CAs that clients' certificates must come from, as PEM. This release refuses them.
        client_ca_file: Option<PathBuf> = "";
    }
}

settings! {
    /// The `[throttle]` section.
    pub struct Throttle {
        /// How long a throttle's token lasts. A limit of N per W sustains N per W plus this, and a
        /// token that runs out before its delivery is on disk is drawn again.
        min_lease: Duration = "20ms", min = "1ms", max = "1m";
    }
}

settings! {
    /// The `[telemetry]` section.
    pub struct Telemetry {
        /// The collector to export to, over OTLP/gRPC. This release refuses one.
        otlp_endpoint: Option<String> = "";
        /// The service's name in what is exported.
        service_name: String = "fila";
        /// How often metrics are exported.
        metrics_interval: Duration = "10s", min = "10ms", max = "1h";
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
        let loaded =
            Loader::new(PREFIX, env).file(file).allow(CLIENT_VARIABLES).load(Self::default())?;
        let Self { auth, tls, telemetry, .. } = &loaded.config;
        let unsupported = [
            ("auth.enabled", auth.enabled, "authentication"),
            ("auth.bootstrap_apikey", auth.bootstrap_apikey.is_some(), "authentication"),
            ("tls.cert_file", tls.cert_file.is_some(), "TLS"),
            ("tls.key_file", tls.key_file.is_some(), "TLS"),
            ("tls.client_ca_file", tls.client_ca_file.is_some(), "TLS"),
            ("telemetry.otlp_endpoint", telemetry.otlp_endpoint.is_some(), "export over OTLP"),
        ];
        match unsupported.into_iter().find(|(_, set, _)| *set) {
            Some((key, _, what)) => {
                Err(loaded.error(key, format_args!("this release has no {what}")))
            }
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
}

//! Loading the broker's settings, and what is checked across them.

mod derived;
mod keys;
mod memory;
mod url;
mod warnings;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

pub use felix_broker::subscribe::LaneShard;
use felix_fila_auth::LoopbackOnly;
use felix_fila_config::{Env, Error, File, HostPort, Loaded, Loader};
use felix_fila_quic::Transport;
use felix_fila_telemetry::{ExportSettings, adopt_otel_variables};
pub use keys::{Config, StreamMode};
pub use url::BaseUrl;

/// The start of every variable's name.
pub const PREFIX: &str = "FELIX_";

impl Config {
    /// The defaults, then a YAML file, then `env`. The file is `path`, or else the one that
    /// `FELIX_BROKER_CONFIG` names, or else `/usr/local/felix/config.yml` if it exists.
    ///
    /// `others` are variables that something else reads.
    pub fn load(
        env: &Env,
        path: Option<&Path>,
        others: Vec<String>,
    ) -> Result<Loaded<Self>, Error> {
        let file = File::yaml().named(path).variable("FELIX_BROKER_CONFIG");
        let mut loaded = Loader::new(PREFIX, env)
            .file(file.or_default("/usr/local/felix/config.yml"))
            .allow(felix_fila_config::variables::<Transport>(PREFIX))
            .allow(others)
            .load(Self::default())?;
        if let Some((key, why)) = loaded.config.conflict() {
            return Err(loaded.error(key, why));
        }
        loaded.config.quic_bind_is_named = loaded.is_set("quic_bind");
        loaded.config.metrics_bind_is_named = loaded.is_set("metrics_bind");
        loaded.warnings.extend(loaded.config.warnings(cores()));
        memory::fit(&mut loaded);
        adopt_otel_variables(&mut loaded, env, "");
        Ok(loaded)
    }

    /// Checks settings that were made in code.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        if let Some((key, why)) = self.conflict() {
            return Err(Error::new(format!("{key}: {why}")));
        }
        felix_fila_config::validate(self)
    }

    /// A key that cannot stand with the others, and why.
    fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let (cert, key) = (self.tls_cert_file.is_some(), self.tls_key_file.is_some());
        let is_nowhere = |addr: &HostPort| {
            addr.port == 0 || addr.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
        };
        let nowhere = "must be a host and port that a client can connect to";
        let hasty = self.controlplane_max_stale_ms / 2 < self.controlplane_sync_interval_ms;
        let conflicts = [
            (cert && !key, "tls_cert_file", "needs tls_key_file as well"),
            (key && !cert, "tls_key_file", "needs tls_cert_file as well"),
            (self.advertise_addr.as_ref().is_some_and(is_nowhere), "advertise_addr", nowhere),
            (self.external_addr.as_ref().is_some_and(is_nowhere), "external_addr", nowhere),
            (
                self.nats_advertise_addr.as_ref().is_some_and(is_nowhere),
                "nats_advertise_addr",
                nowhere,
            ),
            (
                self.is_clustered() && self.auth_keys_file.is_some(),
                "auth_keys_file",
                "is for a lone broker; a cluster's keys come from Fila, by `fila auth create`",
            ),
            (
                self.is_clustered() && self.auth_enabled && hasty,
                "controlplane_max_stale_ms",
                "must be at least twice controlplane_sync_interval_ms",
            ),
        ];
        conflicts.into_iter().find_map(|(applies, key, why)| applies.then_some((key, why)))
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.controlplane_url.as_ref().is_some_and(|urls| !urls.is_empty())
    }

    pub(crate) fn takes_tokens(&self) -> bool {
        self.auth_token_secret.is_some()
            || self.auth_token_secret_file.is_some()
            || self.auth_token_keys_file.is_some()
    }

    /// Whether every client needs a key or a certificate.
    pub(crate) fn has_auth(&self) -> bool {
        self.auth_enabled || self.tls_client_ca_file.is_some()
    }

    /// The rule that keeps other hosts from `quic_bind`, if it applies.
    pub(crate) fn quic_loopback_only(&self) -> Option<LoopbackOnly> {
        self.loopback_only("quic_bind", self.quic_bind).filter(|_| !self.quic_bind_is_named)
    }

    /// The same for `metrics_bind`. `http_bind` has no default, so it is always named.
    pub(crate) fn metrics_loopback_only(&self) -> Option<LoopbackOnly> {
        self.loopback_only("metrics_bind", self.metrics_bind)
            .filter(|_| !self.metrics_bind_is_named)
    }

    fn loopback_only(&self, key: &str, addr: SocketAddr) -> Option<LoopbackOnly> {
        (!self.has_auth()).then(|| LoopbackOnly::new(PREFIX, "auth_enabled", key, addr))
    }

    /// Whether `http_bind` and `nats_bind` speak TLS. In plaintext it would be a way around a client CA.
    pub(crate) fn has_https(&self) -> bool {
        self.tls_cert_file.is_some() || self.tls_client_ca_file.is_some()
    }

    /// `advertise_addr`, or its default for a broker that is bound to `port`.
    pub(crate) fn advertised(&self, port: u16) -> HostPort {
        let ip = self.quic_bind.ip();
        let host = || if ip.is_unspecified() { host_name() } else { ip.to_string() };
        self.advertise_addr.clone().unwrap_or_else(|| HostPort { host: host(), port })
    }

    /// `nats_advertise_addr`, or its default for a broker whose `nats_bind` has `port`.
    pub(crate) fn nats_advertised(&self, port: u16) -> HostPort {
        self.nats_advertise_addr
            .clone()
            .unwrap_or_else(|| HostPort { port, ..self.advertised(port) })
    }

    pub(crate) fn export(&self) -> ExportSettings {
        ExportSettings {
            endpoint: self.otlp_endpoint.clone(),
            service_name: self.service_name.clone(),
            metrics_interval: self.metrics_interval,
            trace_sample_ratio: self.trace_sample_ratio,
        }
    }

    /// `state_dir`, or its default.
    pub fn state_path(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(|| felix_fila_tls::dev::default_state_dir("felix"))
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

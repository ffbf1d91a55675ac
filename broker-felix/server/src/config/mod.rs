//! Loading the broker's settings, and what is checked across them.

mod keys;

use std::path::{Path, PathBuf};

use felix_fila_config::{Env, Error, File, Loaded, Loader};
use felix_fila_telemetry::ExportSettings;
use felix_fila_tls::quic::Transport;
use felix_fila_wire::felix::Policy;
pub use keys::{Config, LaneShard, StreamMode};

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
        loaded.warnings.extend(loaded.config.warnings(cores()));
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
        match (&self.controlplane_url, &self.tls_cert_file, &self.tls_key_file) {
            (Some(_), ..) => Some(("controlplane_url", NO_CLUSTERS)),
            (_, Some(_), None) => Some(("tls_cert_file", "needs tls_key_file as well")),
            (_, None, Some(_)) => Some(("tls_key_file", "needs tls_cert_file as well")),
            _ => None,
        }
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

    pub(crate) fn lanes(&self) -> usize {
        self.subscriber_writer_lanes.min(self.max_subscriber_writer_lanes)
    }

    pub(crate) fn hub_limits(&self) -> felix_core::Limits {
        felix_core::Limits {
            batch_events: self.event_batch_max_events,
            batch_bytes: self.event_batch_max_bytes,
            pass_events: self.fanout_batch_size,
            queue_batches: self.subscriber_queue_capacity,
            queue_bytes: self.subscriber_queue_bytes,
            queue_policy: self.subscriber_queue_policy,
            lane_batches: self.subscriber_lane_queue_depth,
            lane_policy: self.subscriber_lane_queue_policy,
            subscriber_total_bytes: self.subscriber_total_bytes,
            replay_events: self.replay_events,
            replay_bytes: self.replay_bytes,
            replay_total_bytes: self.replay_total_bytes,
            max_streams: self.max_streams,
            max_idle_streams: self.max_idle_streams,
            idle_ms: self.stream_idle_timeout_ms.into(),
        }
    }

    /// Combinations that work, and are probably not what was meant.
    fn warnings(&self, cores: usize) -> Vec<String> {
        let default = Self::default();
        let blocks = self.subscriber_queue_policy == Policy::Block;
        let pinned_to_connection = self.subscriber_single_writer_per_conn
            && !matches!(self.subscriber_lane_shard, LaneShard::Auto | LaneShard::ConnectionIdHash);
        let has_keys = self.auth_keys_file.is_some()
            || self.auth_bootstrap_apikey.is_some()
            || self.auth_bootstrap_apikey_file.is_some();
        let checks = [
            (
                has_keys && !self.auth_enabled,
                "the API keys are ignored and everyone may do everything, because auth_enabled is \
                 false",
            ),
            (
                self.pub_conn_inflight_bytes >= self.pub_inflight_bytes,
                "pub_conn_inflight_bytes is not under pub_inflight_bytes, so one connection can \
                 take the whole budget",
            ),
            (
                self.core_shards > 0 && self.pub_workers_per_conn != default.pub_workers_per_conn,
                "pub_workers_per_conn is ignored, because core_shards sets the number of workers",
            ),
            (
                self.core_shards > cores,
                "core_shards is over the number of cores, so shards will share them",
            ),
            (
                self.core_shards == 0 && self.pub_workers_per_conn > crate::limits::REQUEST_STREAMS,
                "pub_workers_per_conn is over the 16 publish streams that a connection can have; \
                 extra workers only add contention",
            ),
            (
                self.subscriber_writer_lanes > self.max_subscriber_writer_lanes,
                "subscriber_writer_lanes is over max_subscriber_writer_lanes, which holds instead",
            ),
            (self.lanes() > 8, "subscriber_writer_lanes is over 8, which seldom helps"),
            (
                pinned_to_connection,
                "subscriber_lane_shard is ignored, because subscriber_single_writer_per_conn is set",
            ),
            (
                self.sub_stream_mode == StreamMode::PerSubscriber
                    && self.sub_streams_per_conn != default.sub_streams_per_conn,
                "sub_streams_per_conn is ignored unless sub_stream_mode is hashed_pool",
            ),
            (
                blocks && !self.pub_ingress_wait && !self.ack_on_commit,
                "subscriber_queue_policy is block without pub_ingress_wait, so a slow subscriber \
                 gets un-acked publishes shed",
            ),
            (
                blocks && self.subscriber_lane_queue_policy != Policy::Block,
                "subscriber_queue_policy is block and subscriber_lane_queue_policy is not, so a \
                 stalled network can still cost a subscriber events",
            ),
            (
                self.subscriber_queue_bytes > self.subscriber_total_bytes,
                "subscriber_queue_bytes is over subscriber_total_bytes, so one stalled subscriber \
                 shortens every other's queue",
            ),
            (
                self.controlplane_sync_interval_ms != default.controlplane_sync_interval_ms,
                "controlplane_sync_interval_ms is ignored, because there is no controlplane_url",
            ),
        ];
        checks.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

const NO_CLUSTERS: &str =
    "this version of Felix runs as a single broker; remove the setting or make it null";

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

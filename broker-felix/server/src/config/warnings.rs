//! Settings that work together, and are probably not what was meant.

use felix_broker::subscribe::LaneShard;
use felix_fila_wire::felix::Policy;

use super::keys::{Config, StreamMode};

impl Config {
    pub(super) fn warnings(&self, cores: usize) -> Vec<String> {
        let default = Self::default();
        let blocks = self.subscriber_queue_policy == Policy::Block;
        let pinned_to_connection = self.subscriber_single_writer_per_conn
            && !matches!(self.subscriber_lane_shard, LaneShard::Auto | LaneShard::ConnectionIdHash);
        let has_keys = self.auth_keys_file.is_some()
            || self.auth_bootstrap_apikey.is_some()
            || self.auth_bootstrap_apikey_file.is_some()
            || self.takes_tokens();
        let has_token_keys = self.auth_token_audience != default.auth_token_audience
            || self.auth_token_max_ttl != default.auth_token_max_ttl;
        let has_nats_keys = self.nats_advertise_addr.is_some()
            || self.nats_max_payload_bytes != default.nats_max_payload_bytes;
        let interval = self.controlplane_sync_interval_ms;
        let has_cluster_keys = interval != default.controlplane_sync_interval_ms
            || self.controlplane_max_stale_ms != default.controlplane_max_stale_ms
            || self.controlplane_api_key.is_some()
            || self.controlplane_api_key_file.is_some()
            || self.controlplane_ca_file.is_some()
            || self.peer_ca_file.is_some()
            || self.advertise_addr.is_some()
            || self.external_addr.is_some();
        let is_plain = self.controlplane_url.iter().flatten().all(|url| !url.tls);
        let has_http_keys = self.http_max_connections != default.http_max_connections
            || !self.http_allowed_origins.is_empty()
            || !self.http_allowed_hosts.is_empty();
        let [is_http_public, is_nats_public] = [self.http_bind, self.nats_bind]
            .map(|addr| addr.is_some_and(|addr| !addr.ip().to_canonical().is_loopback()));
        let checks = [
            (
                has_http_keys && self.http_bind.or(self.nats_bind).is_none(),
                "the HTTP API's settings are ignored, because there is no http_bind",
            ),
            (
                is_http_public && !self.has_auth(),
                "auth is off, so anyone who can reach http_bind may publish, subscribe and use the \
                 cache",
            ),
            (
                is_http_public && self.auth_enabled && !self.has_https(),
                "API keys reach http_bind in plaintext; set tls_cert_file, or put it behind TLS",
            ),
            (
                has_nats_keys && self.nats_bind.is_none(),
                "the NATS settings are ignored, because there is no nats_bind",
            ),
            (
                is_nats_public && !self.has_auth(),
                "auth is off, so anyone who can reach nats_bind may publish and subscribe",
            ),
            (
                is_nats_public && self.auth_enabled && !self.has_https(),
                "API keys reach nats_bind in plaintext; set tls_cert_file",
            ),
            (
                has_token_keys && !self.takes_tokens(),
                "the settings of tokens are ignored, because there is no auth_token_secret or auth_token_keys_file",
            ),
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
                has_cluster_keys && !self.is_clustered(),
                "the cluster's settings are ignored, because there is no controlplane_url",
            ),
            (
                self.is_clustered() && is_plain && self.controlplane_ca_file.is_some(),
                "controlplane_ca_file is ignored, because controlplane_url is not https://",
            ),
        ];
        checks.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect()
    }
}

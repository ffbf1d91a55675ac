//! Every key of the broker, declared once.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use felix_broker::subscribe::LaneShard;
use felix_fila_config::{HostPort, Secret, choice, settings};
use felix_fila_http::{HostName, Origin};
use felix_fila_telemetry::{Endpoint, LogFormat, Ratio};
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::control::Pacing;

use super::url::BaseUrl;

choice! {
    /// Which QUIC stream carries a subscription.
    pub enum StreamMode {
        /// One of its own.
        PerSubscriber = "per_subscriber",
        /// One of a few that its connection's subscriptions share.
        HashedPool = "hashed_pool",
    }
}

settings! {
    /// A broker's settings.
    pub struct Config {
        /// The UDP address for clients. While auth is off, only loopback peers are served until this
        /// is set, even to its default.
        quic_bind: SocketAddr = "0.0.0.0:5000";
        /// Sockets that receive on `quic_bind`, on Linux. Unset, each I/O thread has one.
        quic_sockets: Option<usize> = "", min = 1, max = 256;
        /// The address of plain HTTP, for `/metrics`, `/live` and `/ready`. While auth is off, only
        /// loopback peers get `/metrics` until this is set.
        metrics_bind: SocketAddr = "0.0.0.0:8080", aliases = &["FELIX_BROKER_METRICS_BIND"];
        /// The address of the HTTP API. Unset, there is none. It speaks TLS if `tls_cert_file` or
        /// `tls_client_ca_file` is set.
        http_bind: Option<SocketAddr> = "";
        /// HTTP connections that have authenticated a request. More are refused. Under HTTP/2, each
        /// request under way counts as one.
        http_max_connections: usize = 10000, min = 1, max = 1048576;
        /// The other sites whose pages may use the HTTP API, such as `https://app.example.com`.
        http_allowed_origins: Vec<Origin> = "";
        /// The public host names by which the HTTP API may be called while auth and TLS are off.
        http_allowed_hosts: Vec<HostName> = "";
        /// The TCP address for NATS clients, such as `127.0.0.1:4222`. Unset, there is none. It takes
        /// WebSockets too, as `http_bind` then does, and TLS as that does.
        nats_bind: Option<SocketAddr> = "";
        /// Where NATS clients reach `nats_bind`, as the brokers of a cluster tell them. Unset, it is
        /// the host of `advertise_addr` with the port of `nats_bind`.
        nats_advertise_addr: Option<HostPort> = "";
        /// The longest message of a NATS client, with its headers. One that sends more is cut off.
        nats_max_payload_bytes: usize = 1048576, min = 1, max = 8388608;
        /// Where the development certificate, the runtime store and the last view of the cluster
        /// are kept. Unset, it is `felix` in the user's data directory.
        state_dir: Option<PathBuf> = "";
        /// The HTTP addresses of Fila nodes, such as `http://fila:5556`. Brokers that name the same
        /// Fila are one cluster. Unset, the broker runs alone.
        controlplane_url: Option<Vec<BaseUrl>> = "";
        /// How often the broker fetches the cluster's keys and runtime store. Its lease, and news
        /// of other brokers, do not wait for this.
        controlplane_sync_interval_ms: u32 = 2000, min = 50, max = 3600000;
        /// The secret of a Fila key with the `broker` grant.
        controlplane_api_key: Option<Secret> = "";
        /// A file that holds `controlplane_api_key`. It is read for each request.
        controlplane_api_key_file: Option<PathBuf> = "";
        /// PEM certificates of the CAs that an `https://` control plane is checked against. Unset,
        /// they are the system's.
        controlplane_ca_file: Option<PathBuf> = "";
        /// With auth on, how long after its last sync the broker still admits new sessions.
        controlplane_max_stale_ms: u32 = 300000, min = 100;
        /// Where clients and other brokers reach `quic_bind`, and the broker's id in its cluster.
        /// Unset, it is `quic_bind`, with the host's name in place of `0.0.0.0`.
        advertise_addr: Option<HostPort> = "";
        /// Where clients outside the cluster's network reach `quic_bind`, such as a published port.
        external_addr: Option<HostPort> = "";
        /// PEM certificates that the other brokers are checked against. Unset, an HTTP request is
        /// passed on only to those with this broker's own certificate, and any may confirm a view.
        peer_ca_file: Option<PathBuf> = "";
        /// The broker's PEM certificate chain, its own certificate first. Unset, it serves a
        /// development certificate. Reloaded when it changes.
        tls_cert_file: Option<PathBuf> = "";
        /// The PEM private key of `tls_cert_file`. Reloaded when it changes.
        tls_key_file: Option<PathBuf> = "";
        /// PEM certificates of CAs. Set, every client must present a certificate that one of them
        /// signed. Reloaded when it changes.
        tls_client_ca_file: Option<PathBuf> = "";
        /// Requires an API key, or a client certificate that has a key, of every connection.
        /// Otherwise whoever gets in may do everything.
        auth_enabled: bool = false;
        /// A secret that may do everything.
        auth_bootstrap_apikey: Option<Secret> = "";
        /// A file that holds `auth_bootstrap_apikey`. It is read at start, and on SIGHUP.
        auth_bootstrap_apikey_file: Option<PathBuf> = "";
        /// The keys and their grants, as `felix auth` writes them. Reloaded when it changes. If it
        /// cannot be used for 30 s, its keys are refused until it can.
        auth_keys_file: Option<PathBuf> = "";
        /// A secret of at least 32 bytes. Tokens that are signed with it by HMAC are let in.
        auth_token_secret: Option<Secret> = "";
        /// A file that holds `auth_token_secret`. It is read at start, and on SIGHUP.
        auth_token_secret_file: Option<PathBuf> = "";
        /// PEM public keys, of RSA, ECDSA or Ed25519. Tokens that one of them verifies are let in.
        /// Reloaded when it changes.
        auth_token_keys_file: Option<PathBuf> = "";
        /// What a token's `aud` must be.
        auth_token_audience: String = "felix";
        /// The longest life of a token. One that lasts longer is refused.
        auth_token_max_ttl: Duration = "1h", min = "1s", max = "8760h";
        /// An OTLP/gRPC collector for metrics and traces, such as `http://localhost:4317`.
        otlp_endpoint: Option<Endpoint> = "";
        /// The `service.name` of what is exported.
        service_name: String = "felix";
        /// The time between exports of the metrics.
        metrics_interval: Duration = "10s", min = "10ms", max = "24h";
        /// The share of publish frames with no `traceparent` header that start a trace.
        trace_sample_ratio: Ratio = "0.001";
        /// Whether each log line is text or a JSON object.
        log_format: LogFormat = "text";
        /// The memory that the broker may use. Unset, it is its cgroup's limit, or else the
        /// machine's memory. It lowers the defaults that would not fit.
        memory_limit_bytes: Option<u64> = "", min = 134217728;
        /// Connections that have been welcomed. More are refused.
        max_connections: usize = 10000, min = 1;
        /// When a publish is acked. False: once it is admitted, after which it is never shed.
        /// True: once it has been offered to every subscriber, with its sequence number.
        ack_on_commit: bool = false;
        /// The longest publish or cache frame. A longer one is refused at once.
        max_frame_bytes: usize = 16777216, min = 64, max = 1073741824;
        /// How long an acked publish waits for budget and a place in its worker's queue before it
        /// is refused.
        publish_queue_wait_timeout_ms: u32 = 2000, aliases = &["FELIX_PUBLISH_QUEUE_WAIT_MS"];
        /// How long an admitted publish may wait for its commit ack before its outcome is
        /// reported as unknown.
        ack_wait_timeout_ms: u32 = 2000, min = 1;
        /// Turns off the sampled `felix_stage_seconds` histograms.
        disable_timings: bool = false;
        /// How long pending replies are waited for after a client finishes a request stream.
        control_stream_drain_timeout_ms: u32 = 50;
        /// The QUIC receive window of a cache connection.
        cache_conn_recv_window: u64 = 268435456, min = 1024;
        /// The QUIC receive window of each stream of a cache connection.
        cache_stream_recv_window: u64 = 67108864, min = 1024;
        /// The QUIC send window of a cache connection.
        cache_send_window: u64 = 268435456, min = 1024;
        /// The size of the cache, counting 256 bytes an entry on top of its key and value. The
        /// entries used longest ago make room.
        cache_max_bytes: usize = 268435456, min = 1024;
        /// The most events in a delivery frame, and in a batch of any queue.
        event_batch_max_events: usize = 64, min = 1, max = 1048576;
        /// The most bytes of events in a delivery frame or a batch. A larger event goes alone.
        event_batch_max_bytes: usize = 65536, min = 1, max = 1073741824;
        /// How long the last, partly filled batch of a backlog waits for more events. A lone event
        /// never waits. Under 1000, the wait also ends as soon as events stop arriving.
        event_batch_max_delay_us: u32 = 250;
        /// Events that a worker takes through fanout in one pass, while other publishers to the
        /// stream wait. No frame is encoded from more.
        fanout_batch_size: usize = 64, min = 1, aliases = &["FELIX_FANOUT_BATCH"];
        /// Workers that a connection's publishes are spread over, by stream name. A blocked stream
        /// holds up those that share its worker.
        pub_workers_per_conn: usize = 4, min = 1, max = 1024,
            aliases = &["FELIX_BROKER_PUB_WORKERS_PER_CONN"];
        /// Batches that wait in each worker's queue.
        pub_queue_depth: usize = 64, min = 1, max = 1048576,
            aliases = &["FELIX_BROKER_PUB_QUEUE_DEPTH"];
        /// Bytes of publishes that have arrived and are being queued or fanned out, over all connections.
        /// An eighth is kept for those of up to 512 KiB.
        pub_inflight_bytes: usize = 67108864, min = 64,
            aliases = &["FELIX_BROKER_PUBLISH_INFLIGHT_BYTES"];
        /// One connection's share of `pub_inflight_bytes`.
        pub_conn_inflight_bytes: usize = 16777216, min = 64,
            aliases = &["FELIX_BROKER_PUBLISH_CONN_INFLIGHT_BYTES"];
        /// Has an un-acked publish wait for room until its connection ends. Otherwise it is shed
        /// once ingress has been full for 100 ms.
        pub_ingress_wait: bool = false;
        /// Threads, each pinned to a core, among which streams are divided for numbering and
        /// fanout. Each connection then has one worker on each. With 0 the I/O threads do it.
        core_shards: usize = 0, max = 1024;
        /// Batches that wait for each subscriber's credit. Under `drop_new` the queue holds at
        /// least this many times `event_batch_max_bytes`, however small the events.
        subscriber_queue_capacity: usize = 512, min = 1, aliases = &["FELIX_SUB_QUEUE_CAPACITY"];
        /// Bytes that wait in each subscriber's queue, and at most as many again in its lane.
        subscriber_queue_bytes: usize = 33554432, min = 1;
        /// Bytes that wait for all subscribers together, each event counted once. Past it, every
        /// queue counts as full at 256 KiB.
        subscriber_total_bytes: usize = 1073741824, min = 1;
        /// Subscriptions on one connection. More are refused.
        max_subscriptions_per_conn: usize = 4096, min = 1, max = 1048576;
        /// Subscriptions on the broker. More are refused.
        max_subscriptions: usize = 262144, min = 1;
        /// What a full subscriber queue does. `block` is also the policy of a client that chose
        /// none.
        subscriber_queue_policy: Policy = "drop_new", aliases = &["FELIX_SUB_QUEUE_POLICY"];
        /// Under `drop_new`, how long one subscription may hold acked publishers back in any
        /// minute. All of a stream's together get twice this. 0 turns pacing off.
        subscriber_pacing_ms_per_minute: u32 = 15000, max = 60000;
        /// How long a subscriber that is behind may take nothing and still be waited for. One that
        /// has not been reading gets half of it.
        subscriber_pacing_stall_ms: u32 = 500, min = 1;
        /// A subscriber that reads more slowly than this is not waited for. Each event counts for
        /// 16 bytes more.
        subscriber_pacing_min_bytes_per_sec: u64 = 2097152, min = 1;
        /// Tasks that write to subscribers.
        subscriber_writer_lanes: usize = 4, min = 1,
            aliases = &["FELIX_SUB_EGRESS_LANES", "FELIX_SUB_WRITER_LANES"];
        /// Batches that a lane holds for each subscription, while QUIC takes no more.
        subscriber_lane_queue_depth: usize = 64, min = 1,
            aliases = &["FELIX_SUB_QUEUE_BOUND", "FELIX_SUB_LANE_QUEUE_DEPTH"];
        /// What a full lane does once a write has been stuck for 100 ms, or with pacing for
        /// `subscriber_pacing_stall_ms`. `block` leaves events in the subscriber queue.
        subscriber_lane_queue_policy: Policy = "drop_new",
            aliases = &["FELIX_SUB_QUEUE_MODE", "FELIX_SUB_LANE_QUEUE_POLICY"];
        /// The cap on `subscriber_writer_lanes`.
        max_subscriber_writer_lanes: usize = 8, min = 1, max = 1024,
            aliases = &["FELIX_MAX_SUB_WRITER_LANES"];
        /// How a subscription is given its lane. `auto` takes the least used one on its
        /// connection's thread.
        subscriber_lane_shard: LaneShard = "auto", aliases = &["FELIX_SUB_LANE_SHARD"];
        /// Puts all of a connection's subscriptions on one lane.
        subscriber_single_writer_per_conn: bool = false,
            aliases = &["FELIX_SUB_SINGLE_WRITER_PER_CONN"];
        /// The most batches joined into one write.
        subscriber_flush_max_items: usize = 16, min = 1, aliases = &["FELIX_SUB_FLUSH_MAX_ITEMS"];
        /// How long a backlog too small to fill a write waits for more. Under 1000, the wait also
        /// ends as soon as events stop arriving.
        subscriber_flush_max_delay_us: u32 = 50, aliases = &["FELIX_SUB_FLUSH_MAX_DELAY_US"];
        /// The most bytes joined into one write. A larger frame goes alone.
        subscriber_max_bytes_per_write: usize = 65536, min = 1,
            aliases = &["FELIX_SUB_MAX_BYTES_PER_WRITE"];
        /// The QUIC send window of an event connection: bytes written and not yet acknowledged.
        subscriber_send_window: u64 = 16777216, min = 1024;
        /// The QUIC streams that a connection's subscriptions share under `hashed_pool`.
        sub_streams_per_conn: usize = 4, min = 1, max = 64;
        /// Whether each subscription has its own QUIC stream, or they share a few.
        sub_stream_mode: StreamMode = "per_subscriber";
        /// Events that each stream keeps for replay; 0 keeps none.
        replay_events: usize = 1024;
        /// Bytes that each stream keeps for replay.
        replay_bytes: usize = 8388608;
        /// Bytes that all streams keep for replay. The quietest streams give theirs up first, and
        /// those with a `replay` rule last.
        replay_total_bytes: usize = 67108864;
        /// Bytes kept of where ended pattern subscriptions had got to, so that they can resume.
        /// The oldest go first, and then resume with a gap.
        pattern_resume_bytes: usize = 33554432;
        /// Streams in memory. A publish or subscription that needs another is refused.
        max_streams: usize = 262144, min = 1;
        /// Idle streams that are remembered, besides those with a `replay` rule. The rest are
        /// forgotten, and start a new epoch when next used.
        max_idle_streams: usize = 1024;
        /// How long a stream must have had no subscriber and no event to count as idle.
        stream_idle_timeout_ms: u32 = 5000, min = 1;
    }
    extra {
        /// Whether the operator gave `quic_bind`, which opens it to other hosts while auth is off.
        pub quic_bind_is_named: bool,
        /// The same for `metrics_bind`.
        pub metrics_bind_is_named: bool,
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::with_defaults(false, false)
    }
}

impl Config {
    /// The `subscriber_pacing_` keys.
    pub(crate) fn pacing(&self) -> Pacing {
        Pacing {
            ms_per_minute: self.subscriber_pacing_ms_per_minute,
            stall_ms: self.subscriber_pacing_stall_ms,
            min_bytes_per_sec: self.subscriber_pacing_min_bytes_per_sec,
        }
    }
}

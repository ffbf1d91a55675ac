# Felix for mixed workloads. Every value here is the default, to copy and edit. Acked publishers
# wait for a subscriber that keeps reading, for up to 15 s of any minute. One that is frozen or
# stays too slow gets gaps.
# docs/felix-config.md explains each key.

# Listeners. Naming them lets other hosts in, also while auth is off.
quic_bind: "0.0.0.0:5000"
metrics_bind: "0.0.0.0:8080"
controlplane_url: null
controlplane_sync_interval_ms: 2000
disable_timings: false

# Publishes on their way in
max_frame_bytes: 16777216 # 16 MiB
pub_inflight_bytes: 67108864 # 64 MiB
pub_conn_inflight_bytes: 16777216 # 16 MiB
pub_workers_per_conn: 4
pub_queue_depth: 64
pub_ingress_wait: false
publish_queue_wait_timeout_ms: 2000
ack_on_commit: false
ack_wait_timeout_ms: 2000
control_stream_drain_timeout_ms: 50

# Fanout
core_shards: 0
fanout_batch_size: 64
event_batch_max_events: 64
event_batch_max_bytes: 65536 # 64 KiB
event_batch_max_delay_us: 250

# Subscriber queues
max_subscriptions_per_conn: 4096
subscriber_queue_capacity: 512
subscriber_queue_policy: drop_new
subscriber_pacing_ms_per_minute: 15000
subscriber_pacing_stall_ms: 500
subscriber_pacing_min_bytes_per_sec: 2097152 # 2 MiB

# Writing to subscribers
subscriber_writer_lanes: 4
max_subscriber_writer_lanes: 8
subscriber_lane_shard: auto
subscriber_single_writer_per_conn: false
subscriber_lane_queue_depth: 64
subscriber_lane_queue_policy: drop_new
subscriber_flush_max_items: 16
subscriber_flush_max_delay_us: 50
subscriber_max_bytes_per_write: 65536 # 64 KiB
sub_stream_mode: per_subscriber
sub_streams_per_conn: 4

# Cache connections
cache_conn_recv_window: 268435456 # 256 MiB
cache_stream_recv_window: 67108864 # 64 MiB
cache_send_window: 268435456 # 256 MiB

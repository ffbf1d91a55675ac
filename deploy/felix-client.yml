# A Felix client's settings, each at its default: copy the file, edit it, and name it in
# FELIX_CLIENT_CONFIG. What a file sets wins over the environment.
# docs/felix-config.md explains each key.

# Publishing
publish_conn_pool: 4
publish_streams_per_conn: 2
publish_sharding: hash_stream
publish_queue_depth: 64
publish_inflight_bytes: 4194304 # 4 MiB
publish_chunk_bytes: 16384 # 16 KiB

# Subscribing
event_conn_pool: 8
event_router_max_pending: 16384
client_sub_queue_capacity: 256
client_sub_queue_bytes: 16777216 # 16 MiB
# Left unset, this is drop_new, or block where the broker blocks. Setting it to drop_new would
# make the broker's lossless profiles lossy.
client_sub_queue_policy: null
event_conn_recv_window: 268435456 # 256 MiB
event_stream_recv_window: 67108864 # 64 MiB
event_send_window: 268435456 # 256 MiB

# The cache
cache_conn_pool: 8
cache_streams_per_conn: 4
cache_conn_recv_window: 268435456 # 256 MiB
cache_stream_recv_window: 67108864 # 64 MiB
cache_send_window: 268435456 # 256 MiB

max_frame_bytes: 16777216 # 16 MiB
bench_embed_ts: false

# Felix for volume, with nothing lost. The slowest subscriber of a stream sets the pace of its
# publishers, acked or not, so one that stops reading stops the stream.

# Every stage waits for the next.
pub_ingress_wait: true
publish_queue_wait_timeout_ms: 60000
subscriber_queue_policy: block
subscriber_lane_queue_policy: block

# An ack means admitted, which is final.
ack_on_commit: false
ack_wait_timeout_ms: 3000
control_stream_drain_timeout_ms: 100

# Large batches.
fanout_batch_size: 256
event_batch_max_events: 256
event_batch_max_bytes: 1048576 # 1 MiB
event_batch_max_delay_us: 2000
subscriber_flush_max_items: 16
subscriber_flush_max_delay_us: 50
subscriber_max_bytes_per_write: 65536 # 64 KiB

# Deep queues, to ride out a subscriber's pauses.
pub_inflight_bytes: 268435456 # 256 MiB
pub_workers_per_conn: 8
pub_queue_depth: 256
subscriber_queue_capacity: 4096
subscriber_lane_queue_depth: 1024

subscriber_writer_lanes: 4
max_subscriber_writer_lanes: 8
subscriber_lane_shard: auto
subscriber_single_writer_per_conn: false

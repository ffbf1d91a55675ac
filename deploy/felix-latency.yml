# Felix for small events that must arrive soon. An acked publish is never lost: behind a slow
# subscriber it is refused within a second. An un-acked one can be shed.

# An ack carries the sequence number, and means that every subscriber's queue has the event.
ack_on_commit: true
ack_wait_timeout_ms: 1000
publish_queue_wait_timeout_ms: 1000
control_stream_drain_timeout_ms: 25

# Short queues that push back instead of dropping.
pub_workers_per_conn: 2
pub_queue_depth: 32
subscriber_queue_capacity: 64
subscriber_queue_policy: block
subscriber_lane_queue_depth: 32
subscriber_lane_queue_policy: block

# Small batches, each written as soon as it exists.
fanout_batch_size: 8
event_batch_max_events: 8
event_batch_max_delay_us: 100
subscriber_flush_max_items: 1
subscriber_flush_max_delay_us: 0
subscriber_max_bytes_per_write: 65536 # 64 KiB

# One lane writes everything that a connection gets.
subscriber_single_writer_per_conn: true
subscriber_writer_lanes: 2
max_subscriber_writer_lanes: 8
subscriber_lane_shard: auto

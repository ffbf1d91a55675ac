//! The settings that bear on a publish.

use std::time::Duration;

/// Each field is the broker's setting of that name.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the broker's reference describes each")]
pub struct Settings {
    pub max_frame_bytes: usize,
    pub pub_inflight_bytes: usize,
    pub pub_conn_inflight_bytes: usize,
    pub pub_workers_per_conn: usize,
    pub pub_queue_depth: usize,
    pub pub_ingress_wait: bool,
    pub ack_on_commit: bool,
    pub ack_wait_timeout: Duration,
    pub publish_queue_wait_timeout: Duration,
    pub event_batch_max_events: usize,
    pub event_batch_max_bytes: usize,
    pub subscriber_queue_capacity: usize,
    pub subscriber_queue_bytes: usize,
}

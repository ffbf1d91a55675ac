//! What follows from the keys for each part of the broker.

use std::time::Duration;

use felix_broker::subscribe::{LaneSettings, LaneShard};
use felix_broker::{cache, publish, store};
use felix_fila_config::Settings;

use super::keys::Config;
use crate::limits::{PUBLISH_WINDOW, REQUEST_STREAMS};

impl Config {
    /// The settings of the operations.
    pub(crate) fn broker(&self) -> felix_broker::Settings {
        let single = self.subscriber_single_writer_per_conn;
        // A copy of the cluster's store must not replace what the broker stored while alone.
        let store_dir = if self.is_clustered() { "cluster/runtime" } else { "runtime" };
        felix_broker::Settings {
            hub: self.hub_limits(),
            publish: self.publish_settings(),
            lanes: LaneSettings {
                count: self.lanes(),
                max_subscriptions: self.max_subscriptions,
                shard: if single {
                    LaneShard::ConnectionIdHash
                } else {
                    self.subscriber_lane_shard
                },
            },
            cache: cache::Settings {
                max_bytes: self.cache_max_bytes,
                max_value_bytes: self.max_frame_bytes,
            },
            store: store::Settings {
                dir: self.state_path().join(store_dir),
                startup_keys: Self::keys().iter().map(|key| key.name().into()).collect(),
            },
        }
    }

    /// The receive window of each stream of a publish connection. Together they are about its
    /// budget.
    pub(crate) fn publish_window(&self) -> u64 {
        let budget = self.pub_conn_inflight_bytes.min(self.pub_inflight_bytes);
        ((budget / REQUEST_STREAMS) as u64).clamp(PUBLISH_WINDOW.0, PUBLISH_WINDOW.1)
    }

    /// How long a stream's replies are still written after its last request.
    pub(crate) fn drain_timeout(&self) -> Duration {
        millis(self.control_stream_drain_timeout_ms)
    }

    fn publish_settings(&self) -> publish::Settings {
        publish::Settings {
            max_frame_bytes: self.max_frame_bytes,
            pub_inflight_bytes: self.pub_inflight_bytes,
            pub_conn_inflight_bytes: self.pub_conn_inflight_bytes,
            pub_workers_per_conn: self.pub_workers_per_conn,
            pub_queue_depth: self.pub_queue_depth,
            pub_ingress_wait: self.pub_ingress_wait,
            ack_on_commit: self.ack_on_commit,
            ack_wait_timeout: millis(self.ack_wait_timeout_ms),
            publish_queue_wait_timeout: millis(self.publish_queue_wait_timeout_ms),
            event_batch_max_events: self.event_batch_max_events,
            event_batch_max_bytes: self.event_batch_max_bytes,
            subscriber_queue_capacity: self.subscriber_queue_capacity,
            subscriber_queue_bytes: self.subscriber_queue_bytes,
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.subscriber_writer_lanes.min(self.max_subscriber_writer_lanes)
    }

    fn hub_limits(&self) -> felix_broker::HubLimits {
        felix_broker::HubLimits {
            batch_events: self.event_batch_max_events,
            batch_bytes: self.event_batch_max_bytes,
            pass_events: self.fanout_batch_size,
            queue_batches: self.subscriber_queue_capacity,
            queue_bytes: self.subscriber_queue_bytes,
            queue_policy: self.subscriber_queue_policy,
            pacing: self.pacing(),
            lane_batches: self.subscriber_lane_queue_depth,
            lane_policy: self.subscriber_lane_queue_policy,
            subscriber_total_bytes: self.subscriber_total_bytes,
            replay_events: self.replay_events,
            replay_bytes: self.replay_bytes,
            replay_total_bytes: self.replay_total_bytes,
            resume_bytes: self.pattern_resume_bytes,
            max_streams: self.max_streams,
            max_idle_streams: self.max_idle_streams,
            idle_ms: self.stream_idle_timeout_ms.into(),
        }
    }
}

fn millis(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}

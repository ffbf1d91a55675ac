//! The operations, called as a front end would call them, with no socket.

mod grants;
mod publishing;

use std::sync::Arc;
use std::time::Duration;

use felix_broker::cluster::{Cluster, Side};
use felix_broker::meters::Meters;
use felix_broker::subscribe::{LaneSettings, LaneShard};
use felix_broker::{Caller, Handles, HubLimits, Operations, Settings, cache, publish, store};
use felix_fila_auth::{Key, Keyring};
use felix_fila_wire::felix::Policy;
use tempfile::TempDir;

const BUDGET: usize = 4096;

struct Broker {
    operations: Operations,
    keyring: Keyring,
    meters: Arc<Meters>,
    _dir: TempDir,
}

impl Broker {
    fn start() -> Self {
        let (dir, meters) = (tempfile::tempdir().unwrap(), Arc::new(Meters::new(false)));
        let settings = Settings {
            hub: hub_limits(),
            publish: publish_settings(),
            lanes: LaneSettings { max_subscriptions: 1000, count: 1, shard: LaneShard::Auto },
            cache: cache::Settings { max_bytes: 1 << 20, max_value_bytes: BUDGET },
            store: store::Settings { dir: dir.path().into(), startup_keys: Vec::new() },
        };
        let handles = Handles {
            io: vec![tokio::runtime::Handle::current()],
            core_shards: Vec::new(),
            cluster: Cluster::new(None, meters.clone()),
            cluster_store: None,
            topic_log: None,
            meters: meters.clone(),
            shutdown: Default::default(),
        };
        let operations = felix_broker::start(settings, handles).unwrap().operations;
        Self { operations, keyring: Keyring::new(None), meters, _dir: dir }
    }

    /// A caller whose key has `grants`. Any earlier key is revoked.
    fn caller(&self, grants: &[&str]) -> Caller {
        let grants = grants.iter().map(|grant| grant.parse().unwrap()).collect();
        let (key, secret) = Key::mint("test", grants, 0).unwrap();
        self.keyring.replace([key]);
        let peer = ([127, 0, 0, 1], 1).into();
        let session = self.keyring.authenticate(Some(secret.expose()), &[], peer).unwrap();
        Caller::new(session, Side::Inside, self.meters.clone())
    }
}

fn publish_settings() -> publish::Settings {
    publish::Settings {
        max_frame_bytes: BUDGET,
        pub_inflight_bytes: BUDGET,
        pub_conn_inflight_bytes: BUDGET,
        pub_workers_per_conn: 1,
        pub_queue_depth: 4,
        pub_ingress_wait: false,
        ack_on_commit: true,
        ack_wait_timeout: Duration::from_secs(60),
        publish_queue_wait_timeout: Duration::from_millis(10),
        event_batch_max_events: 4,
        event_batch_max_bytes: BUDGET,
        subscriber_queue_capacity: 64,
        subscriber_queue_bytes: 1 << 20,
    }
}

fn hub_limits() -> HubLimits {
    HubLimits {
        batch_events: 4,
        batch_bytes: BUDGET,
        pass_events: 4,
        queue_batches: 64,
        queue_bytes: 1 << 20,
        queue_policy: Policy::DropNew,
        pacing: Default::default(),
        lane_batches: 64,
        lane_policy: Policy::DropNew,
        subscriber_total_bytes: 1 << 20,
        replay_events: 0,
        replay_bytes: 0,
        replay_total_bytes: 0,
        resume_bytes: 0,
        max_streams: 16,
        max_idle_streams: 16,
        idle_ms: 60_000,
    }
}

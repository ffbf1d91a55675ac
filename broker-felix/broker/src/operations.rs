//! Puts a broker together, giving each part the handles that it uses.

use std::sync::Arc;

use felix_core::{Hub, Limits};
use felix_fila_runtime_store::Error;
use tokio::runtime::Handle;

use crate::cache::{self, Cache, Shards};
use crate::clock::{Clock, first_epoch};
use crate::cluster::Cluster;
use crate::durable::{TopicLog, Topics};
use crate::inboxes::Inboxes;
use crate::meters::Meters;
use crate::publish::{self, Fanout, Ingress, Publish};
use crate::rebalance::Rebalancer;
use crate::shutdown::Shutdown;
use crate::stats::Stats;
use crate::store::{self, ClusterStore, LocalStore, Store};
use crate::subscribe::{self, Groups, Lanes, Subscribe};
use crate::sweeper::Sweeper;

/// Everything that a client can ask for. A front end hands each of its parts the one that it
/// serves.
#[derive(Clone)]
pub struct Operations {
    /// Publishing events.
    pub publish: Arc<Publish>,
    /// Subscribing to a stream or a pattern.
    pub subscribe: Arc<Subscribe>,
    /// The cache.
    pub cache: Arc<Cache>,
    /// The runtime store.
    pub store: Arc<Store>,
    /// Statistics.
    pub stats: Arc<Stats>,
}

/// The settings of each part.
#[expect(missing_docs, reason = "each is described by its type")]
pub struct Settings {
    pub hub: Limits,
    pub publish: publish::Settings,
    pub lanes: subscribe::LaneSettings,
    pub cache: cache::Settings,
    pub store: store::Settings,
}

/// What the server provides.
pub struct Handles {
    /// The threads on which connections and lanes run. There is at least one.
    pub io: Vec<Handle>,
    /// The threads of `core_shards`. With none, a publish is fanned out on its caller's thread.
    pub core_shards: Vec<Handle>,
    /// Who owns which stream and cache key.
    pub cluster: Cluster,
    /// Where changes to the runtime store go, in a cluster.
    pub cluster_store: Option<Box<dyn ClusterStore>>,
    /// Where durable streams are kept, in a cluster.
    pub topic_log: Option<Box<dyn TopicLog>>,
    /// Where the broker counts.
    pub meters: Arc<Meters>,
    /// Tracks admitted publishes until they are done.
    pub shutdown: Shutdown,
}

/// A broker's operations, and the two jobs that its server has to drive.
pub struct Started {
    /// For the front ends.
    pub operations: Operations,
    /// To be given each view of the cluster.
    pub rebalancer: Rebalancer,
    /// To be run about once a second.
    pub sweeper: Sweeper,
}

/// Opens the runtime store, and starts the writer lanes.
pub fn start(settings: Settings, handles: Handles) -> Result<Started, Error> {
    let Handles { io, core_shards, cluster, cluster_store, topic_log, meters, shutdown } = handles;
    let clock = Clock::start();
    let shares = (settings.hub.subscriber_total_bytes / 2, settings.publish.pub_inflight_bytes / 2);
    let topics =
        topic_log.map(|log| Arc::new(Topics::new(log, shares.0, shares.1, meters.clone())));
    let hub = Arc::new(Hub::new(settings.hub, first_epoch()));
    let local = Arc::new(LocalStore::open(settings.store, hub.clone())?);
    let shards = Arc::new(Shards::new(settings.cache, io.len()));
    let lanes = Arc::new(Lanes::start(settings.lanes, &io));
    let ingress = Ingress::new(&settings.publish);
    let fanout =
        Fanout::new(settings.publish, clock, core_shards, shutdown.publishing, meters.clone());

    let (inboxes, groups) =
        (Arc::new(Inboxes::new(hub.clone(), cluster.clone(), clock)), Groups::default());

    let stats = Stats {
        inboxes: inboxes.clone(),
        groups: groups.clone(),
        hub: hub.clone(),
        cache: shards.clone(),
        lanes: lanes.clone(),
        topics: topics.clone(),
        ingress: ingress.clone(),
        meters,
        clock,
    };
    let operations = Operations {
        publish: Arc::new(Publish::new(
            hub.clone(),
            topics.clone(),
            inboxes.clone(),
            cluster.clone(),
            ingress,
            fanout,
        )),
        subscribe: Arc::new(Subscribe {
            hub: hub.clone(),
            topics: topics.clone(),
            inboxes: inboxes.clone(),
            groups,
            cluster: cluster.clone(),
            lanes: lanes.clone(),
            clock,
        }),
        cache: Arc::new(Cache::new(settings.cache, shards.clone(), cluster, clock)),
        store: Arc::new(Store::new(local.clone(), cluster_store)),
        stats: Arc::new(stats),
    };
    let rebalancer =
        Rebalancer { hub: hub.clone(), topics, inboxes, cache: shards.clone(), store: local };
    Ok(Started { operations, rebalancer, sweeper: Sweeper { hub, lanes, cache: shards, clock } })
}

//! The brokers that a client knows, and its connections to each.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use felix_fila_wire::felix::close::DONE;
use felix_fila_wire::felix::cluster::{Owners, View, ViewId};
use felix_fila_wire::felix::control::{MAX_REQUEST_STREAMS, Role};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{CacheStream, ConnectionPool, Slot, is_silence};
use crate::felix::connection::Connection;
use crate::felix::delivery::Router;
use crate::felix::{ClientConfig, ConnectError};

/// How long a broker that has lost a stream, or left, gets to send what it still has.
pub(in crate::felix) const HANDOVER: Duration = Duration::from_secs(1);

/// One view of a cluster, or a lone broker.
#[derive(Debug)]
pub(in crate::felix) struct Map {
    /// `None` for a lone broker.
    pub(in crate::felix) view: Option<ViewId>,
    /// Never empty.
    pub(in crate::felix) nodes: Vec<Arc<Node>>,
    pub(in crate::felix) owners: Owners,
    pub(super) interval: Duration,
    /// The ids of brokers that were lately expired.
    pub(super) expired: Vec<String>,
    /// The broker that answered first, or took its place.
    home: usize,
    /// The cluster before this one. A broker that is cut off may still speak for it.
    former: Option<String>,
}

impl Map {
    /// Whichever of `seeds` answers.
    pub(super) fn lone(seeds: &[String], config: &ClientConfig) -> Self {
        let nodes = vec![Node::new("", seeds.into(), config)];
        let (view, owners, interval, expired, home, former) = Default::default();
        Self { view, nodes, owners, interval, expired, home, former }
    }

    /// Whether `view` comes after this.
    pub(super) fn precedes(&self, view: &ViewId) -> bool {
        match &self.view {
            Some(own) if own.cluster == view.cluster => own.version < view.version,
            _ => self.former.as_ref() != Some(&view.cluster),
        }
    }

    /// The map of `view`, with the connections of this one that it has use for.
    pub(super) fn next(&self, view: View, config: &ClientConfig) -> Self {
        let nodes = Vec::from_iter(view.brokers.iter().map(|member| {
            let addrs = vec![member.addr.clone()];
            let known = self.nodes.iter().find(|node| node.id == member.id && node.addrs == addrs);
            known.cloned().unwrap_or_else(|| Node::new(&member.id, addrs, config))
        }));
        let find = |id: &str| nodes.iter().position(|node| node.id == id);
        let other = self.view.as_ref().filter(|own| own.cluster != view.id.cluster);
        Self {
            owners: Owners::new(nodes.iter().map(|node| &node.id)),
            interval: Duration::from_millis(view.sync_interval_ms.clamp(50, 3_600_000)),
            home: find(&self.nodes[self.home].id).or(find(&view.from)).unwrap_or(0),
            former: other.map(|own| own.cluster.clone()).or(self.former.clone()),
            view: Some(view.id),
            expired: view.expired,
            nodes,
        }
    }

    /// The broker of a stream or a cache key.
    #[inline]
    pub(in crate::felix) fn owner(&self, name: &[u8]) -> &Arc<Node> {
        &self.nodes[self.owners.of(name)]
    }

    /// Each broker in turn, starting with the one that answered first.
    pub(in crate::felix) fn any(&self, turn: usize) -> &Arc<Node> {
        &self.nodes[(self.home + turn) % self.nodes.len()]
    }

    pub(in crate::felix) fn has(&self, node: &Arc<Node>) -> bool {
        self.nodes.iter().any(|own| Arc::ptr_eq(own, node))
    }
}

/// One broker, and the pools of connections to it.
#[derive(Debug)]
pub(in crate::felix) struct Node {
    pub(in crate::felix) id: String,
    addrs: Vec<String>,
    /// The address that last answered. It is tried first, so that all pools meet at one broker.
    preferred: AtomicUsize,
    routers: Vec<Slot<Router>>,
    pub(in crate::felix) publish: Vec<Slot<Connection>>,
    pub(in crate::felix) cache: Vec<Slot<Connection>>,
    /// Those of the first connection, then those of the second, and so on.
    pub(in crate::felix) cache_streams: Vec<Slot<CacheStream>>,
    /// How many of those are used, once the broker has answered.
    pub(in crate::felix) cache_width: OnceLock<usize>,
    open: Mutex<Vec<Weak<quinn::Connection>>>,
    /// It is no longer in the view.
    pub(in crate::felix) departed: CancellationToken,
}

impl Node {
    fn new(id: &str, addrs: Vec<String>, config: &ClientConfig) -> Arc<Self> {
        let streams = config.cache_streams_per_conn.min(MAX_REQUEST_STREAMS);
        Arc::new(Self {
            id: id.into(),
            addrs,
            preferred: 0.into(),
            routers: Slot::pool(config.event_conn_pool),
            publish: Slot::pool(config.publish_conn_pool),
            cache: Slot::pool(config.cache_conn_pool),
            cache_streams: Slot::pool(config.cache_conn_pool * streams),
            cache_width: OnceLock::new(),
            open: Mutex::default(),
            departed: CancellationToken::new(),
        })
    }

    /// The event connection that `turn` falls to. The first also carries other requests.
    pub(in crate::felix) async fn router(
        &self,
        connections: &ConnectionPool,
        turn: usize,
    ) -> Result<Arc<Router>, ConnectError> {
        let open = || async {
            Ok(Router::start(
                self.dial(connections, Role::Event).await?,
                connections.config.max_frame_bytes,
            ))
        };
        self.routers[turn % self.routers.len()].get(connections, open).await
    }

    /// Makes a new connection, trying each address once.
    pub(in crate::felix) async fn dial(
        &self,
        connections: &ConnectionPool,
        role: Role,
    ) -> Result<Connection, ConnectError> {
        let (first, count) = (self.preferred.load(Relaxed), self.addrs.len());
        let mut failure = ConnectError::NotConfigured;
        for index in (first..first + count).map(|index| index % count) {
            let addr = &self.addrs[index];
            let left = || {
                let reason = "it has left the cluster".into();
                Err(ConnectError::Unreachable { addr: addr.clone(), reason })
            };
            let dialled = self.departed.run_until_cancelled(connections.dial(addr, role));
            match dialled.await.unwrap_or_else(left) {
                Ok(connection) => {
                    self.preferred.store(index, Relaxed);
                    connection.enlist(&self.open);
                    return Ok(connection);
                }
                // A broker that answered has more to tell than one that did not.
                Err(ConnectError::Unreachable { .. }) if !is_silence(&failure) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Makes no more connections, and closes those that it has: soon, or at once if it `is_expired`
    /// and so has nothing to hand over.
    pub(super) fn depart(self: Arc<Self>, is_expired: bool) {
        self.departed.cancel();
        tokio::spawn(async move {
            if !is_expired {
                tokio::time::sleep(HANDOVER).await;
            }
            for quic in self.open.lock().iter().filter_map(Weak::upgrade) {
                quic.close(DONE.into(), b"");
            }
        });
    }
}

//! A node's peers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use felix_fila_wire::fila::{Code, WireError};
use parking_lot::RwLock;
use tokio_util::task::TaskTracker;

use super::{
    latency::PATIENCE,
    local::Local,
    message::{MemberId, NodeId, Status},
    peer::Peer,
    stream::Network,
};

/// This node, and the others that it keeps in touch with.
pub struct Mesh {
    local: Arc<Local>,
    peers: RwLock<BTreeMap<NodeId, Arc<Peer>>>,
    heartbeats: TaskTracker,
    has_tried_all: AtomicBool,
}

impl Deref for Mesh {
    type Target = Local;

    fn deref(&self) -> &Local {
        &self.local
    }
}

impl Mesh {
    pub fn new(node_id: NodeId, status: Status, network: Arc<dyn Network>) -> Arc<Self> {
        let local = Arc::new(Local::new(node_id, status, network));
        let (peers, heartbeats, has_tried_all) = Default::default();
        Arc::new(Self { local, peers, heartbeats, has_tried_all })
    }

    /// Refuses an address that no peer can have.
    pub fn check_addr(&self, addr: &str) -> Result<(), String> {
        self.network.check(addr)
    }

    /// This node, and those that answer its heartbeats.
    pub fn nodes_up(&self) -> BTreeSet<NodeId> {
        let peers = self.peers().into_iter().filter(|peer| peer.member().is_some());
        peers.map(|peer| peer.id).chain([self.node_id]).collect()
    }

    /// Keeps in touch with these nodes, and no others.
    pub fn set_peers(&self, mut addrs: BTreeMap<NodeId, String>) {
        addrs.remove(&self.node_id);
        let mut peers = self.peers.write();
        peers
            .extract_if(.., |id, peer| addrs.get(id) != Some(&peer.addr))
            .for_each(|(_, peer)| peer.forget());
        for (id, addr) in addrs {
            peers.entry(id).or_insert_with(|| {
                let peer = Arc::new(Peer::new(id, addr, self.local.clone()));
                self.heartbeats.spawn(peer.clone().keep_in_touch());
                peer
            });
        }
    }

    /// Ends every connection that it made, and waits for that.
    pub async fn close(&self) {
        self.set_peers(BTreeMap::new());
        self.heartbeats.close();
        self.heartbeats.wait().await;
    }

    pub fn is_alone(&self) -> bool {
        self.peers.read().is_empty()
    }

    pub fn peers(&self) -> Vec<Arc<Peer>> {
        self.peers.read().values().cloned().collect()
    }

    pub fn peer(&self, id: NodeId) -> Option<Arc<Peer>> {
        self.peers.read().get(&id).cloned()
    }

    /// How this node is doing, and each peer that is up.
    pub fn statuses(&self) -> Vec<Status> {
        let own = self.status.lock().clone();
        self.peers().iter().filter_map(|peer| peer.status(Clone::clone)).chain([own]).collect()
    }

    /// The peer that is this member, if it is up.
    pub fn member(&self, member: MemberId) -> Option<Arc<Peer>> {
        self.peers.read().values().find(|peer| peer.member() == Some(member)).cloned()
    }

    /// As [`member`](Self::member), waiting a while for it to come up.
    pub(crate) async fn reach(&self, member: MemberId) -> Result<Arc<Peer>, WireError> {
        let wait = async {
            loop {
                let changed = self.changed.notified();
                match self.member(member) {
                    Some(peer) => return peer,
                    None => changed.await,
                }
            }
        };
        let down = |_| WireError::refused(Code::UNAVAILABLE, "the node is down");
        tokio::time::timeout(2 * PATIENCE, wait).await.map_err(down)
    }

    /// Whether this node may vote and confirm entries: each peer that it can reach has had the
    /// chance to say that it is [outdated](Local::outdated), and none has.
    pub fn may_take_part(&self) -> bool {
        let was_tried = |peer: &Arc<Peer>| peer.was_tried.load(Relaxed);
        if !self.has_tried_all.load(Relaxed) && self.peers.read().values().all(was_tried) {
            self.has_tried_all.store(true, Relaxed);
        }
        self.has_tried_all.load(Relaxed) && !self.outdated.is_cancelled()
    }

    /// The usual round trip to the nearest peer that is up.
    pub fn round_trip(&self) -> Duration {
        let peers = self.peers.read();
        let up = peers.values().filter(|peer| peer.member().is_some());
        up.map(|peer| peer.round_trips().0).min().unwrap_or_default()
    }

    /// The peer that says it leads `group`, and in which term.
    pub fn leader_of(&self, group: u64) -> Option<(Arc<Peer>, u64)> {
        let peers = self.peers.read();
        let claims = peers.values().filter_map(|peer| Some((peer, peer.term_of(group)?)));
        claims.max_by_key(|(_, term)| *term).map(|(peer, term)| (peer.clone(), term))
    }

    /// The fault for a call that needs the leader of `group`, called `what`, when it has none.
    pub fn leaderless(&self, group: u64, what: &str) -> WireError {
        let peers = self.peers();
        let (up, all) =
            (1 + peers.iter().filter(|peer| peer.member().is_some()).count(), 1 + peers.len());
        let is_damaged = |status: &Status| status.damage.groups.contains(&group);
        let damaged = usize::from(is_damaged(&self.status.lock()))
            + peers.iter().filter(|peer| peer.status(is_damaged) == Some(true)).count();
        let why = match up == all {
            _ if damaged > 0 => format!(
                "its log is damaged on {damaged} of the nodes, which wait for one that has it intact"
            ),
            true => "it is being elected".to_owned(),
            false => format!(
                "node {} reaches {up} of the {all} nodes, which may be no quorum",
                self.node_id
            ),
        };
        WireError::refused(Code::UNAVAILABLE, format!("{what} has no leader: {why}"))
    }
}

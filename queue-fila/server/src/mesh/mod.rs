//! The connections between nodes, which all Raft groups share, and who is up.
//!
//! A node goes by two numbers. Its *node id* is what the operator calls it, and has an address. Its
//! *member id* is the random number of its data directory, and is what Raft knows it by. A node that
//! lost its disk is therefore a new member: it cannot vote or confirm in the old one's name.

pub(crate) mod blocking;
mod link;
mod message;
mod peer;
mod transport;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::{
    link::serve_calls,
    message::{Call, Hello, Purpose, Status, VERSION},
    peer::Peer,
    transport::{Security, Stream, read_json, write_json},
};
use felix_fila_wire::fila::{Code, Fault};

/// The random number of a data directory.
pub(crate) type MemberId = u64;
/// What an operator calls a node.
pub(crate) type NodeId = u64;

/// The time between two pulses to a peer.
pub(crate) const PULSE: Duration = Duration::from_millis(100);
/// A peer that does not answer a pulse in this time is down.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Mesh {
    pub(crate) me: MemberId,
    pub(crate) node_id: NodeId,
    /// The member id of whoever founded this node's cluster, once it has one.
    pub(crate) cluster: OnceLock<u64>,
    /// It began with nothing but damaged data that it had set aside.
    pub(crate) rebuilding: AtomicBool,
    /// The format that the cluster writes. A node that cannot read it is not let in.
    pub(crate) format: AtomicU32,
    /// What this node tells its peers.
    pub(crate) status: Mutex<Status>,
    /// A peer has come up, gone down or changed what it leads.
    pub(crate) news: Notify,
    /// A peer has said that this member was removed from the cluster.
    pub(crate) removed: CancellationToken,
    security: Option<Security>,
    peers: RwLock<BTreeMap<NodeId, Arc<Peer>>>,
    pulses: TaskTracker,
}

impl Mesh {
    pub(crate) fn new(me: MemberId, node_id: NodeId, security: Option<Security>) -> Arc<Self> {
        Arc::new(Self {
            me,
            node_id,
            cluster: OnceLock::new(),
            rebuilding: AtomicBool::new(false),
            format: AtomicU32::new(1),
            status: Mutex::new(Status::new(me)),
            news: Notify::new(),
            removed: CancellationToken::new(),
            security,
            peers: RwLock::default(),
            pulses: TaskTracker::new(),
        })
    }

    pub(crate) fn security(&self) -> Option<&Security> {
        self.security.as_ref()
    }

    /// Keeps in touch with these nodes, and no others.
    pub(crate) fn set_peers(self: &Arc<Self>, mut addrs: BTreeMap<NodeId, String>) {
        addrs.remove(&self.node_id);
        let mut peers = self.peers.write();
        peers
            .extract_if(.., |id, peer| addrs.get(id) != Some(&peer.addr))
            .for_each(|(_, peer)| peer.forget());
        for (id, addr) in addrs {
            peers.entry(id).or_insert_with(|| {
                let peer = Arc::new(Peer::new(id, addr));
                self.pulses.spawn(peer.clone().keep_in_touch(self.clone()));
                peer
            });
        }
    }

    /// Ends every connection that it made, and waits for that.
    pub(crate) async fn close(self: &Arc<Self>) {
        self.set_peers(BTreeMap::new());
        self.pulses.close();
        self.pulses.wait().await;
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.peers.read().is_empty()
    }

    pub(crate) fn peers(&self) -> Vec<Arc<Peer>> {
        self.peers.read().values().cloned().collect()
    }

    pub(crate) fn peer(&self, id: NodeId) -> Option<Arc<Peer>> {
        self.peers.read().get(&id).cloned()
    }

    /// How this node is doing, and each peer that is up.
    pub(crate) fn statuses(&self) -> Vec<Status> {
        let own = self.status.lock().clone();
        self.peers().iter().filter_map(|peer| peer.status(Clone::clone)).chain([own]).collect()
    }

    /// The peer that is this member, if it is up.
    pub(crate) fn member(&self, member: MemberId) -> Option<Arc<Peer>> {
        self.peers.read().values().find(|peer| peer.member() == Some(member)).cloned()
    }

    /// As [`member`](Self::member), waiting a while for it to come up.
    pub(crate) async fn reach(&self, member: MemberId) -> Result<Arc<Peer>, Fault> {
        let wait = async {
            loop {
                let news = self.news.notified();
                match self.member(member) {
                    Some(peer) => return peer,
                    None => news.await,
                }
            }
        };
        let down = |_| Fault::refused(Code::UNAVAILABLE, "the node is down");
        tokio::time::timeout(2 * PATIENCE, wait).await.map_err(down)
    }

    /// The peer that says it leads `group`, and in which term.
    pub(crate) fn leader_of(&self, group: u64) -> Option<(Arc<Peer>, u64)> {
        let peers = self.peers.read();
        let claims = peers.values().filter_map(|peer| Some((peer, peer.term_of(group)?)));
        claims.max_by_key(|(_, term)| *term).map(|(peer, term)| (peer.clone(), term))
    }

    /// The fault for a call that needs the leader of `what`, when it has none.
    pub(crate) fn leaderless(&self, what: &str) -> Fault {
        let peers = self.peers();
        let (up, all) =
            (1 + peers.iter().filter(|peer| peer.member().is_some()).count(), 1 + peers.len());
        let why = match up == all {
            true => "it is being elected".to_owned(),
            false => format!(
                "node {} reaches {up} of the {all} nodes, which may be no quorum",
                self.node_id
            ),
        };
        Fault::refused(Code::UNAVAILABLE, format!("{what} has no leader: {why}"))
    }
}

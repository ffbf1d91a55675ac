//! This node, as its peers see it.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU32},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    message::{MemberId, NodeId, Status},
    stream::Network,
};

pub struct Local {
    pub me: MemberId,
    pub node_id: NodeId,
    /// The member id of whoever founded this node's cluster, once it has one.
    pub cluster: OnceLock<u64>,
    /// The level that the cluster has committed. A node that does not have it is not let in.
    pub level: AtomicU32,
    /// What this node tells its peers.
    pub status: Mutex<Status>,
    /// A peer has said that this member was removed from the cluster.
    pub removed: CancellationToken,
    /// It began with nothing but damaged data that it had set aside.
    pub(crate) rebuilding: AtomicBool,
    /// A peer has come up, gone down or changed what it leads.
    pub(crate) changed: Notify,
    pub(super) network: Arc<dyn Network>,
}

impl Local {
    pub(super) fn new(node_id: NodeId, status: Status, network: Arc<dyn Network>) -> Self {
        Self {
            me: status.member,
            node_id,
            cluster: OnceLock::new(),
            level: AtomicU32::new(1),
            status: Mutex::new(status),
            removed: CancellationToken::new(),
            rebuilding: AtomicBool::new(false),
            changed: Notify::new(),
            network,
        }
    }
}

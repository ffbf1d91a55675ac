//! This node, as its peers see it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    message::{MemberId, NodeId, Start, Status},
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
    /// A peer has seen this member's log go further than it now does.
    pub outdated: CancellationToken,
    /// Each peer's latest start, and how far it has said since that its log is synced.
    progress: Mutex<BTreeMap<MemberId, (Start, u64)>>,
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
            outdated: CancellationToken::new(),
            progress: Mutex::default(),
            rebuilding: AtomicBool::new(false),
            changed: Notify::new(),
            network,
        }
    }

    /// Whether `member` began its `start` without something that it had synced before, as one that
    /// was put back from an old copy does. It may then have forgotten votes and entries.
    pub(crate) fn is_outdated(&self, member: MemberId, start: Option<Start>) -> bool {
        let known = self.progress.lock().get(&member).copied().zip(start);
        known.is_some_and(|((last, synced), start)| start != last && start.log_end < synced)
    }

    pub(super) fn note_progress(&self, status: &Status) {
        let progress = status.start.map(|start| (status.member, (start, status.synced)));
        self.progress.lock().extend(progress);
    }
}

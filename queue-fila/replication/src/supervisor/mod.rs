//! Elections, handovers and changes of members: the one timer for all of a node's groups.
//!
//! Nodes tell each other in their heartbeats which groups they lead. Ten times a second this looks
//! over the groups that the node keeps: it has it stand for those that nobody claims, and moves the
//! members and the lead of its own towards their plans.

mod health;
mod round;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use self::{
    health::Monitor,
    round::{Round, Watch},
};
use crate::{
    groups::Groups,
    raft::Consensus,
    storage::Storage,
    transport::{HEARTBEAT, MemberId, Mesh},
};

/// How long a stopping node waits for others to take over what it leads.
const HANDOVER: Duration = Duration::from_secs(5);
/// The time between rounds on a node without peers, which only looks for groups that have failed.
const ALONE: Duration = Duration::from_secs(1);
/// What each group adds to that, so that many idle groups cost no more than a few.
const ALONE_PER_GROUP: Duration = Duration::from_millis(1);

/// Says what the groups should be like. It learns that from the meta group.
pub trait Planner: Send + Sync + 'static {
    fn plans(&self) -> Plans;

    /// Whether `group` is still to have `members`, going by all that the meta group has committed,
    /// and its newcomers are ready for that. An old plan could bring back a member that has left.
    fn confirm(
        &self,
        group: &Consensus,
        members: &BTreeSet<MemberId>,
    ) -> impl Future<Output = bool> + Send;

    /// Notes that this node has taken over the lead of so many groups.
    fn took_leads(&self, count: usize);
}

/// The plans for all the groups that a node runs.
pub struct Plans {
    /// The index of the meta group that they follow.
    pub index: u64,
    /// They have lately been confirmed with the meta group's leader.
    pub is_fresh: bool,
    /// The node runs every group that it should, and each has been given all its members.
    pub is_complete: bool,
    /// Every member of the cluster.
    pub members: Vec<MemberId>,
    pub groups: Vec<Plan>,
}

/// What one group should be like.
pub struct Plan {
    pub group: Arc<Consensus>,
    pub members: BTreeSet<MemberId>,
    /// Who leads it when all are well.
    pub leader: Option<MemberId>,
    /// The members that it begins with.
    pub founders: BTreeSet<MemberId>,
}

/// Keeps the node's groups led and in line with their plans. Never returns.
pub async fn supervise(mesh: &Mesh, storage: &Storage, planner: Arc<impl Planner>) {
    let (mut watches, mut monitor) = (BTreeMap::<u64, Watch>::new(), Monitor::new(mesh, storage));
    loop {
        let changed = mesh.changed.notified();
        let (plans, mut old) = (planner.plans(), std::mem::take(&mut watches));
        let mut round = Round::new(mesh, &planner, &plans, monitor.survey(&plans));
        for plan in &plans.groups {
            let id = plan.group.id;
            if let Some(failure) = plan.group.failure() {
                storage.shutdown.fail(anyhow::anyhow!("Raft group {id} cannot go on: {failure}"));
            }
            round.look_at(plan, watches.entry(id).or_insert(old.remove(&id).unwrap_or_default()));
        }
        let actions = stream::iter(round.publish()).for_each_concurrent(256, |action| action);
        // A group whose disk hangs takes no command, and the next round must tell the peers so.
        _ = timeout(10 * HEARTBEAT, actions).await;
        drop((plans, old));
        let pause = match (mesh.is_alone(), mesh.status.lock().ready) {
            (true, true) => ALONE + ALONE_PER_GROUP * watches.len() as u32,
            (true, false) => HEARTBEAT / 10,
            (false, _) => HEARTBEAT,
        };
        _ = timeout(pause, changed).await;
    }
}

/// Has other nodes take over the groups that this one leads, as far as they can.
pub async fn step_down(mesh: &Mesh, groups: &Groups) {
    let led = {
        let mut status = mesh.status.lock();
        status.stopping = true;
        status.leads.clone().unwrap_or_default()
    };
    mesh.changed.notify_waiters();
    let is_willing = |member| {
        let status = mesh.member(member).and_then(|peer| peer.status(|it| it.stopping || it.hung));
        status == Some(false)
    };
    let handed_over = async {
        for id in led.into_keys() {
            // The group may be removed meanwhile.
            while mesh.leader_of(id).is_none()
                && groups.get(id).is_some_and(|group| group.status().voters().any(is_willing))
            {
                sleep(HEARTBEAT / 4).await;
            }
        }
    };
    if timeout(HANDOVER, handed_over).await.is_err() {
        tracing::warn!("stopping although not every group has a new leader");
    }
}

//! Who is in a group, who leads it, and how far each is: what the supervisor sees and does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use openraft::{ChangeMembers, EmptyNode, Precondition, async_runtime::WatchReceiver};

use super::{
    group::{Consensus, Deposed, Engine, deposed},
    types::StoredMembership,
};
use crate::transport::MemberId;

/// A group as this node sees it at one moment.
pub struct GroupStatus {
    membership: Arc<StoredMembership>,
    /// The last index that this node has applied.
    pub applied: u64,
    /// On the leader, the last index that each member is known to have.
    matched: Option<BTreeMap<MemberId, u64>>,
}

impl GroupStatus {
    /// Its voters and learners. There are none until it is founded.
    pub fn members(&self) -> impl Iterator<Item = MemberId> {
        self.membership.nodes().map(|(id, _)| *id)
    }

    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.membership.voter_ids()
    }

    /// Whether the members for which `is_up` holds could commit an entry.
    pub(crate) fn has_quorum(&self, is_up: impl Fn(MemberId) -> bool) -> bool {
        self.membership.get_joint_config().iter().all(|voters| is_majority(voters, &is_up))
    }

    /// Whether the members for which `counts` holds are a majority of either set of voters.
    pub(crate) fn has_any_majority(&self, counts: impl Fn(MemberId) -> bool) -> bool {
        self.membership.get_joint_config().iter().any(|voters| is_majority(voters, &counts))
    }

    /// Whether these are its voters, and it has no other members.
    pub(crate) fn consists_of(&self, members: &BTreeSet<MemberId>) -> bool {
        matches!(&self.membership.get_joint_config()[..], [voters] if voters == members)
            && self.members().count() == members.len()
    }

    /// Whether `member` votes, and no change of voters is half done. Until it is done the old
    /// voters are needed too, so the group could not spare another.
    pub(crate) fn is_full_voter(&self, member: MemberId) -> bool {
        matches!(&self.membership.get_joint_config()[..], [voters] if voters.contains(&member))
    }

    /// Whether the entry that says who they are is committed. Until it is, the next leader may know
    /// only the one before, and need a member that this one has dropped.
    pub(crate) fn is_committed(&self) -> bool {
        self.membership.log_id().is_none_or(|id| id.index <= self.applied)
    }

    /// On the leader, whether every member has the entry that says who they are.
    pub(crate) fn is_known_to_all(&self) -> bool {
        let since = self.membership.log_id().map(|id| id.index);
        self.members().all(|member| self.matched(member) >= since)
    }

    /// The last index that the leader knows `member` to have.
    pub fn matched(&self, member: MemberId) -> Option<u64> {
        self.matched.as_ref()?.get(&member).copied()
    }
}

fn is_majority(voters: &BTreeSet<MemberId>, counts: impl Fn(MemberId) -> bool) -> bool {
    2 * voters.iter().filter(|voter| counts(**voter)).count() > voters.len()
}

impl Consensus {
    pub fn status(&self) -> GroupStatus {
        let metrics = match &self.engine {
            Engine::Raft(raft, _) => raft.metrics(),
            Engine::Solo(solo) => {
                let applied = solo.applied();
                let matched = solo.led_term().map(|_| [(self.mesh.me, applied)].into());
                return GroupStatus { membership: solo.membership(), applied, matched };
            }
        };
        let metrics = metrics.borrow_watched();
        let matched = metrics
            .replication
            .as_ref()
            .map(|all| all.iter().filter_map(|(id, log)| Some((*id, (*log)?.index))).collect());
        let applied = metrics.last_applied.map_or(0, |id| id.index);
        GroupStatus { membership: metrics.membership_config.clone(), applied, matched }
    }

    /// Whether it has never had an entry.
    pub fn is_blank(&self) -> bool {
        self.log.last().is_none()
    }

    /// Tells it whether a quorum is up. Without one its leader steps aside, so that calls are
    /// refused instead of left waiting.
    pub(crate) fn set_quorum(&self, is_up: bool) {
        self.standing.send_if_modified(|standing| {
            std::mem::replace(&mut standing.no_quorum, !is_up) == is_up
        });
    }

    pub(crate) fn set_room_until(&self, appended_bytes: u64) {
        self.room_until.store(appended_bytes, Ordering::Relaxed);
    }

    /// Tells the followers how far the log is committed.
    pub(crate) async fn heartbeat(&self) {
        if let Ok(raft) = self.raft() {
            _ = raft.trigger().heartbeat().await;
        }
    }

    /// Takes the next step towards having exactly `wanted` as voters: newcomers first learn the log,
    /// and vote only once they have caught up to `caught_up`.
    pub(crate) async fn change_members(
        &self,
        wanted: &BTreeSet<MemberId>,
        caught_up: u64,
    ) -> Result<(), Deposed> {
        let raft = self.raft()?;
        self.confirm().await?;
        let status = self.status();
        let (members, voters): (BTreeSet<_>, BTreeSet<_>) =
            (status.members().collect(), status.voters().collect());
        // A leader that has removed itself leads a moment longer, but must change nothing more.
        if !members.contains(raft.node_id()) || status.consists_of(wanted) {
            return Ok(());
        }
        let strays: BTreeSet<MemberId> = members
            .iter()
            .filter(|id| !wanted.contains(id) && !voters.contains(id))
            .copied()
            .collect();
        let change = if let [_, joint] = &status.membership.get_joint_config()[..] {
            ChangeMembers::ReplaceAllVoters(joint.clone())
        } else if !wanted.is_subset(&members) {
            ChangeMembers::AddNodes(
                wanted.difference(&members).map(|id| (*id, EmptyNode {})).collect(),
            )
        } else if !strays.is_empty() {
            ChangeMembers::RemoveNodes(strays)
        } else if wanted.difference(&voters).all(|id| status.matched(*id) >= Some(caught_up)) {
            ChangeMembers::ReplaceAllVoters(wanted.clone())
        } else {
            return Ok(());
        };
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id: *status.membership.log_id(),
        };
        raft.change_membership_if(change, false, [unchanged]).await.map(drop).map_err(deposed)
    }

    /// Lets the log drop what a checkpoint has made needless. The entries that a follower lacks stay
    /// for one more checkpoint, so a short absence does not cost it a snapshot.
    pub(crate) async fn cut_log(&self) {
        let status = self.status();
        let before = self.last_cut.swap(status.applied, Ordering::Relaxed);
        let slowest = status
            .matched
            .iter()
            .flat_map(|_| status.members())
            .map(|id| status.matched(id).unwrap_or(0))
            .min();
        let upto =
            slowest.map_or(status.applied, |slowest| slowest.max(before).min(status.applied));
        self.purge(upto).await;
    }

    /// Drops the entries up to `upto`, which are applied. A member that lacks them gets a snapshot.
    pub(crate) async fn purge(&self, upto: u64) {
        if upto > self.log.purged().map_or(0, |id| id.index) && !self.is_damaged() {
            let raft = match &self.engine {
                Engine::Raft(raft, _) => raft,
                Engine::Solo(solo) => return solo.purge(upto),
            };
            // These fail only when the group has stopped, and then there is nothing to cut.
            _ = raft.trigger().snapshot().await;
            let wait = raft.wait(Some(Duration::from_secs(1)));
            _ = wait
                .metrics(|metrics| metrics.snapshot.is_some_and(|id| id.index >= upto), "snapshot")
                .await;
            _ = raft.trigger().purge_log(upto).await;
        }
    }
}

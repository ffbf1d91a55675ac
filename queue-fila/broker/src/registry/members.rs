//! The nodes of the cluster, and which of them keep each queue. Their JSON is part of the disk
//! format.

use std::collections::{BTreeMap, BTreeSet};

use fila_replication::{MemberId, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Members {
    pub(crate) nodes: BTreeMap<NodeId, NodeEntry>,
    /// The nodes that an operator removed, which `cluster.peers` does not bring back.
    pub(crate) removed: BTreeSet<NodeId>,
    /// The members that were removed or replaced, which may never return.
    pub(crate) retired: BTreeSet<MemberId>,
}

/// One node's entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NodeEntry {
    /// `None` for a node that was added and has not been reached yet.
    pub(crate) member: Option<MemberId>,
    /// Where other nodes reach it. A node without peers has none.
    pub(crate) addr: Option<String>,
    pub(crate) phase: Phase,
}

/// How far a node is on its way out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Serving,
    /// Its queues are being moved to other nodes.
    Draining,
    /// It is leaving the meta group, which it needed until now to let go of its queues.
    Drained,
}

/// Where one queue is kept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub(crate) nodes: BTreeSet<NodeId>,
    /// The one that leads it when all are well.
    pub(crate) leader: NodeId,
    /// The members that its group began with. Only they may begin it, and never another way.
    pub(crate) founders: BTreeSet<MemberId>,
    /// The member whose copy is being moved to another node. The group may still need it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leaving: Option<MemberId>,
    /// That member, once all the others know that it is out. It deletes its copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) left: Option<MemberId>,
}

/// How many queues each node keeps, and leads when all are well.
#[derive(Debug, Clone, Default)]
pub(crate) struct Load {
    nodes: BTreeMap<NodeId, [usize; 2]>,
    /// How many queues have each number of copies.
    copies: BTreeMap<usize, isize>,
}

impl Load {
    pub(super) fn count(&mut self, placement: &Placement, change: isize) {
        *self.copies.entry(placement.nodes.len()).or_default() += change;
        for node in &placement.nodes {
            let [kept, led] = self.nodes.entry(*node).or_default();
            *kept = kept.saturating_add_signed(change);
            *led = led.saturating_add_signed(if *node == placement.leader { change } else { 0 });
        }
    }

    pub(super) fn fewest_copies(&self) -> Option<usize> {
        self.copies.iter().find(|(_, queues)| **queues > 0).map(|(copies, _)| *copies)
    }

    pub(super) fn of(&self, node: NodeId) -> [usize; 2] {
        self.nodes.get(&node).copied().unwrap_or_default()
    }
}

impl Members {
    /// The nodes that keep queues, each with its member id.
    pub(crate) fn staying(&self) -> impl Iterator<Item = (NodeId, MemberId)> {
        self.nodes
            .iter()
            .filter(|(_, entry)| entry.phase == Phase::Serving)
            .filter_map(|(id, entry)| Some((*id, entry.member?)))
    }

    /// The members that the meta group should have.
    pub(crate) fn meta_members(&self) -> BTreeSet<MemberId> {
        self.nodes
            .values()
            .filter(|entry| entry.phase < Phase::Drained)
            .filter_map(|entry| entry.member)
            .collect()
    }

    /// The members that a queue's group should have. One that is being removed counts until its
    /// replacement is placed, or the group would shed it first and be a copy short.
    pub(crate) fn members_for(&self, placement: &Placement) -> BTreeSet<MemberId> {
        let entries = placement.nodes.iter().filter_map(|id| self.nodes.get(id));
        entries
            .filter(|entry| entry.phase < Phase::Drained)
            .filter_map(|entry| entry.member)
            .collect()
    }

    /// Whether `placement` is on staying nodes, and on `replicas` of them if there are that many.
    pub(crate) fn is_placed(&self, placement: &Placement, replicas: usize) -> bool {
        let kept = self.staying().filter(|(id, _)| placement.nodes.contains(id)).count();
        kept == placement.nodes.len() && kept >= replicas.min(self.staying().count())
    }

    /// Makes [`is_placed`](Self::is_placed) true, with the nodes that are up and keep the least.
    /// A node that stays never loses a queue.
    pub(crate) fn place(
        &self,
        old: &Placement,
        replicas: usize,
        load: &Load,
        is_up: impl Fn(NodeId) -> bool,
    ) -> Placement {
        let mut candidates: Vec<NodeId> = self.staying().map(|(id, _)| id).collect();
        let kept = candidates.iter().filter(|id| old.nodes.contains(id)).count();
        candidates.sort_by_key(|id| (!old.nodes.contains(id), !is_up(*id), load.of(*id)));
        let nodes: BTreeSet<NodeId> = candidates.into_iter().take(replicas.max(kept)).collect();
        let led_without_this =
            |id: NodeId| load.of(id)[1].saturating_sub(usize::from(id == old.leader));
        let leader = nodes
            .iter()
            .copied()
            .min_by_key(|id| (!is_up(*id), led_without_this(*id), *id != old.leader));
        let mut new = Placement { nodes, leader: leader.unwrap_or_default(), ..old.clone() };
        let members = self.members_for(&new);
        new.leaving.take_if(|member| members.contains(member));
        new.left.take_if(|member| members.contains(member));
        if old.nodes.is_empty() {
            new.founders = members;
        }
        new
    }

    /// Moves one copy of a queue that has been founded, or else its lead, to a node that has at
    /// least two fewer. Each such step evens the load out, so they come to an end.
    pub(crate) fn even_out(&self, old: &Placement, load: &Load) -> Option<Placement> {
        let (kept, led) = (|id: &NodeId| load.of(*id)[0], |id: &NodeId| load.of(*id)[1]);
        let from = old.nodes.iter().copied().max_by_key(|id| (kept(id), *id != old.leader))?;
        let others = self.staying().map(|(id, _)| id).filter(|id| !old.nodes.contains(id));
        let mut new = old.clone();
        if let Some(to) = others.min_by_key(kept).filter(|to| kept(to) + 2 <= kept(&from)) {
            new.nodes.remove(&from);
            new.nodes.insert(to);
            (new.leaving, new.left) = (self.nodes.get(&from)?.member, None);
            // A founder that deleted its copy and got it back would begin the group a second time.
            new.founders.clear();
        }
        let least_led = new.nodes.iter().copied().min_by_key(led)?;
        if !new.nodes.contains(&old.leader) || led(&least_led) + 2 <= led(&old.leader) {
            new.leader = least_led;
        }
        (new != *old).then_some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(count: u64) -> Members {
        let entry =
            |id| (id, NodeEntry { member: Some(100 + id), addr: None, phase: Phase::Serving });
        Members { nodes: (1..=count).map(entry).collect(), ..Members::default() }
    }

    #[test]
    fn new_queues_spread_their_copies_and_their_leaders() {
        let (members, mut load) = (members(5), Load::default());
        for _ in 0..100 {
            let placement = members.place(&Placement::default(), 3, &load, |_| true);
            assert!(members.is_placed(&placement, 3) && placement.founders.len() == 3);
            load.count(&placement, 1);
        }
        assert!((1..=5).all(|id| matches!(load.of(id), [59..=61, 19..=21])), "{load:?}");
    }

    #[test]
    fn added_nodes_get_their_share_of_copies_and_leads_in_few_moves() {
        for (before, after) in [(3, 4), (3, 5), (4, 9), (3, 3)] {
            let mut load = Load::default();
            let mut place = |_| {
                let placement = members(before).place(&Placement::default(), 3, &load, |_| true);
                load.count(&placement, 1);
                placement
            };
            let mut queues: Vec<Placement> = (0..180).map(&mut place).collect();
            let (members, mut copied) = (members(after), 0);
            while let Some((at, new)) =
                (0..180).find_map(|at| Some((at, members.even_out(&queues[at], &load)?)))
            {
                assert!(members.is_placed(&new, 3) && new.nodes.contains(&new.leader));
                copied += new.nodes.difference(&queues[at].nodes).count() as u64;
                load.count(&queues[at], -1);
                load.count(&new, 1);
                queues[at] = new;
            }
            for [kept, led] in (1..=after).map(|id| load.of(id).map(|count| count as u64)) {
                assert!(
                    kept.abs_diff(540 / after) <= 1 && led.abs_diff(180 / after) <= 2,
                    "{load:?}"
                );
            }
            assert!(copied <= 540 / after * (after - before) * 11 / 10, "{copied}");
        }
    }

    #[test]
    fn a_member_that_is_given_its_copy_back_does_not_delete_it() {
        let old = Placement { nodes: [1, 2].into(), left: Some(103), ..Placement::default() };
        assert_eq!(members(3).place(&old, 3, &Load::default(), |_| true).left, None);
    }

    #[test]
    fn a_leaving_node_is_replaced_by_one_that_is_up_and_the_founders_stay() {
        let mut members = members(5);
        let old = Placement {
            nodes: [1, 2, 3].into(),
            leader: 2,
            founders: [7].into(),
            ..Placement::default()
        };
        members.nodes.get_mut(&2).unwrap().phase = Phase::Draining;
        assert!(!members.is_placed(&old, 3));
        assert_eq!(members.members_for(&old).len(), 3);
        let new = members.place(&old, 3, &Load::default(), |id| id != 4);
        assert_eq!(new, Placement { nodes: [1, 3, 5].into(), leader: 1, ..old });
    }
}

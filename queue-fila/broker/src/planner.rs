//! Telling the supervisor of Raft groups what the registry wants of each.

use std::{collections::BTreeSet, sync::Arc};

use fila_replication::{Consensus, META_GROUP, MemberId, Plan, Planner, Plans};

use crate::{catalog::Catalog, meta::Meta, metrics, peer_calls::PeerCall};

pub(crate) struct RegistryPlanner {
    pub(crate) meta: Arc<Meta>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) replicas: usize,
}

impl Planner for RegistryPlanner {
    fn plans(&self) -> Plans {
        let (meta, mesh) = (&self.meta, &self.meta.mesh);
        // Read first, so that the rest is at least as new.
        let index = meta.caught_up();
        let (members, queues) = (meta.members(), self.catalog.parts());
        let meta_plan = Plan {
            group: Arc::clone(&meta.group),
            members: members.meta_members(),
            leader: None,
            founders: BTreeSet::new(),
        };
        let is_complete = index > 0
            && meta_plan.members.contains(&mesh.me)
            && meta.read(|registry| {
                !registry.lacks_copies(self.replicas)
                    && registry.queues_on(mesh.node_id) <= queues.len()
            });
        let queue_plans = queues.iter().map(|queue| {
            let placement = queue.placement();
            Plan {
                group: queue.group().clone(),
                members: members.members_for(&placement),
                leader: members.nodes.get(&placement.leader).and_then(|node| node.member),
                founders: placement.founders,
            }
        });
        Plans {
            index,
            is_fresh: meta.is_fresh(),
            is_complete,
            members: members.nodes.values().filter_map(|node| node.member).collect(),
            groups: [meta_plan].into_iter().chain(queue_plans).collect(),
        }
    }

    async fn confirm(&self, group: &Consensus, wanted: &BTreeSet<MemberId>) -> bool {
        if self.meta.sync().await.is_err() {
            return false;
        }
        let (index, members) = (self.meta.caught_up(), self.meta.members());
        if group.id == META_GROUP {
            return members.meta_members() == *wanted;
        }
        let placement = self.catalog.part(group.id).map(|part| part.placement());
        if placement.is_none_or(|placement| members.members_for(&placement) != *wanted) {
            return false;
        }
        // A newcomer that had yet to act on an earlier placement could delete its copy as a voter.
        let present: BTreeSet<MemberId> = group.status().members().collect();
        for newcomer in wanted.difference(&present) {
            let Some(peer) = self.meta.mesh.member(*newcomer) else { return false };
            if peer.call::<()>(&PeerCall::CatchUp(index), Vec::new()).await.is_err() {
                return false;
            }
        }
        true
    }

    fn took_leads(&self, count: usize) {
        metrics::took_leads(count);
    }
}

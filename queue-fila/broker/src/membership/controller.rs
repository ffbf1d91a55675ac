//! The loop that admits, replaces and removes nodes, and gives each queue its own.

use std::sync::Arc;

use felix_fila_wire::fila::WireError;
use fila_replication::{HEARTBEAT, Identity, MemberId, Peer, transport::Status};
use tokio::time::timeout;

use super::balance::Balancer;
use crate::{
    catalog::Catalog,
    definitions::Definitions,
    move_pause::Unclaimed,
    registry::{Change, Definition, Members, NodeEntry, Phase, Registry},
};

pub(crate) struct Controller {
    pub(crate) definitions: Definitions,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) identity: Arc<Identity>,
}

impl Controller {
    /// Never returns.
    pub(crate) async fn run(&self) {
        let meta = &self.definitions.meta;
        // The members under which every queue was last seen to be placed.
        let (mut placed, mut balancer) = (None, Balancer::default());
        let mut backups = Unclaimed::default();
        loop {
            self.identity.found_if_first(&meta.group).await;
            match meta.group.led_term() {
                Some(_) => _ = backups.strike_abandoned(meta).await,
                None => backups = Unclaimed::default(),
            }
            if let Some(term) = meta.group.led_term()
                && meta.has_started()
                && let Err(fault) = self.step(term, &mut placed, &mut balancer).await
            {
                tracing::debug!(%fault, "the members are left for the next round");
            }
            _ = timeout(2 * HEARTBEAT, meta.next_catch_up()).await;
        }
    }

    async fn step(
        &self,
        term: u64,
        placed: &mut Option<Arc<Members>>,
        balancer: &mut Balancer,
    ) -> Result<(), WireError> {
        let meta = &self.definitions.meta;
        if !meta.grantor.is_grantor_of(term) {
            meta.grantor.take_over().await?;
        }
        self.raise_level().await?;
        let members = meta.members();
        // Queues go first, so that those of a restored directory settle on its node before others join.
        if !members.nodes.is_empty() && placed.as_ref() != Some(&members) {
            self.place_queues().await?;
            *placed = Some(members.clone());
        }
        let next = self.next_members(&members);
        if next == *members {
            return balancer.step(meta, &self.catalog, term, members).await;
        }
        let is_unchanged = |registry: &Registry| *registry.members() == members;
        meta.change(|registry| Ok((is_unchanged(registry).then_some(Change::Members(next)), ())))
            .await
    }

    /// Commits the highest level that every node has, while all are up.
    async fn raise_level(&self) -> Result<(), WireError> {
        let (meta, own) = (&self.definitions.meta, self.definitions.settings.level);
        let due = |registry: &Registry| {
            let level_of = |peer: &Arc<Peer>| peer.status(Status::level).unwrap_or(0);
            let lowest = meta.mesh.peers().iter().map(level_of).fold(own, u32::min);
            (lowest > registry.level()).then_some(Change::Level(lowest))
        };
        if meta.read(due).is_some() {
            meta.change(|registry| Ok((due(registry), ()))).await?;
        }
        Ok(())
    }

    async fn place_queues(&self) -> Result<(), WireError> {
        let (meta, replicas) = (&self.definitions.meta, self.definitions.settings.replicas);
        for name in meta.read(|registry| registry.definitions().clone()).keys() {
            let due = |registry: &Registry| {
                let is_placed =
                    |queue: &&Definition| registry.members().is_placed(&queue.placement, replicas);
                let queue = registry.named(name).filter(|queue| !is_placed(queue))?;
                let placement = registry.place(&queue.placement, replicas, &meta.mesh.nodes_up());
                Some(Change::PutQueue(Box::new(Definition { placement, ..queue.clone() })))
            };
            if meta.read(due).is_some() {
                meta.change(|registry| Ok((due(registry), ()))).await?;
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn next_members(&self, members: &Members) -> Members {
        let (meta, settings) = (&*self.definitions.meta, &self.definitions.settings);
        let mesh = &meta.mesh;
        let mut next = members.clone();
        let restored =
            members.nodes.is_empty() && meta.read(|registry| !registry.definitions().is_empty());
        if next.nodes.len() == 1 {
            // A node that is alone may be given another id.
            next.nodes.retain(|id, _| *id == mesh.node_id);
        }
        let peers = mesh.peers().into_iter().filter(|_| !restored);
        let peers =
            peers.filter_map(|peer| Some((peer.id, peer.member()?, Some(peer.addr.clone()))));
        for (id, member, addr) in
            peers.chain([(mesh.node_id, mesh.me, settings.peers.get(&mesh.node_id).cloned())])
        {
            let has_other_id = next
                .nodes
                .iter()
                .any(|(other, entry)| *other != id && entry.member == Some(member));
            if has_other_id || next.removed.contains(&id) || next.retired.contains(&member) {
                continue;
            }
            let entry = next.nodes.entry(id).or_insert(NodeEntry {
                member: None,
                addr: None,
                phase: Phase::Serving,
            });
            entry.addr = addr.or(entry.addr.take());
            if entry.phase == Phase::Serving {
                next.retired.extend(entry.member.replace(member).filter(|old| *old != member));
            }
        }
        for (id, entry) in &members.nodes {
            match entry.phase {
                Phase::Draining if entry.member.is_none_or(|member| self.no_queue_has(member)) => {
                    next.nodes.insert(*id, NodeEntry { phase: Phase::Drained, ..entry.clone() });
                }
                Phase::Drained
                    if meta.group.status().members().all(|member| Some(member) != entry.member) =>
                {
                    next.nodes.remove(id);
                    next.removed.insert(*id);
                    next.retired.extend(entry.member);
                }
                Phase::Serving | Phase::Draining | Phase::Drained => {}
            }
        }
        next
    }

    /// Whether every queue has a leader, and none of them counts `member` as a member.
    fn no_queue_has(&self, member: MemberId) -> bool {
        let statuses = self.definitions.meta.mesh.statuses();
        let is_led = |queue: u64| statuses.iter().any(|status| status.leads(queue));
        statuses.iter().all(|status| !status.in_use.contains(&member))
            && self.catalog.numbers().into_iter().all(is_led)
    }
}

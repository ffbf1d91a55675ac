//! Founding the cluster, and keeping its roster and placements in step with the nodes that exist.
//!
//! The steward works on the meta group's leader, and only changes the registry. Each group's leader
//! then moves the group to match.

use std::{collections::BTreeSet, sync::Arc};

use felix_fila_wire::fila::Fault;
use fila_log::FORMAT;
use tokio::time::timeout;

use super::balance::Balancer;
use crate::{
    admin::storage,
    mesh::{MemberId, PULSE, Peer},
    meta::{Change, Phase, Registry, Roster, Seat},
    node::Node,
};

pub(super) async fn run(node: &Arc<Node>) {
    // The roster under which every queue was last seen to be placed.
    let (mut placed, mut balancer) = (None, Balancer::default());
    loop {
        found(node).await;
        if let Some(term) = node.meta.led_term()
            && node.has_started()
            && let Err(fault) = tend(node, term, &mut placed, &mut balancer).await
        {
            tracing::debug!(%fault, "the roster is left for the next round");
        }
        _ = timeout(2 * PULSE, node.next_catch_up()).await;
    }
}

/// The node with the lowest id founds the cluster, and only when every peer answers that it is
/// blank: one that does not answer may hold a cluster's data.
async fn found(node: &Node) {
    let (mesh, peers) = (node.mesh(), node.mesh().peers());
    if !mesh.status.lock().blank || peers.iter().any(|peer| peer.id < mesh.node_id) {
        return;
    }
    let blank =
        peers.iter().map(|peer| peer.status(|status| status.blank.then_some(status.member))?);
    if let Some(founders) = blank.chain([Some(mesh.me)]).collect::<Option<BTreeSet<MemberId>>>() {
        node.found(&founders).await;
    }
}

async fn tend(
    node: &Arc<Node>,
    term: u64,
    placed: &mut Option<Arc<Roster>>,
    balancer: &mut Balancer,
) -> Result<(), Fault> {
    if !node.tokens.is_grantor_of(term) {
        node.tokens.take_over(&node.meta).await?;
    }
    raise_format(node).await?;
    let roster = node.roster();
    // Queues go first, so that those of a restored directory settle on its node before others join.
    if !roster.nodes.is_empty() && placed.as_ref() != Some(&roster) {
        place_queues(node).await?;
        *placed = Some(roster.clone());
    }
    let next = next_roster(node, &roster);
    if next != *roster {
        node.change(|registry| {
            Ok(((*registry.roster() == roster).then_some(Change::Roster(next)), ()))
        })
        .await
    } else {
        balancer.step(node, term, roster).await
    }
}

/// Has the cluster write this release's format, once every node is up and reads it.
async fn raise_format(node: &Node) -> Result<(), Fault> {
    let reads = |peer: &Arc<Peer>| peer.status(|status| status.reads(FORMAT)) == Some(true);
    let is_due =
        |registry: &Registry| registry.format() < FORMAT && node.mesh().peers().iter().all(reads);
    if node.meta.read(is_due) {
        node.change(|registry| Ok((is_due(registry).then_some(Change::Format(FORMAT)), ())))
            .await?;
    }
    Ok(())
}

async fn place_queues(node: &Arc<Node>) -> Result<(), Fault> {
    let replicas = node.config.cluster.replicas;
    for name in node.meta.read(|registry| registry.names("")) {
        let (name, up) = (name.map_err(storage)?, node.nodes_up());
        let misplaced = move |registry: &Registry| {
            let queue = registry.queue(&name).map_err(storage)?;
            let change = queue
                .filter(|queue| !registry.roster().is_placed(&queue.placement, replicas))
                .map(|mut queue| {
                    queue.placement = registry.place(&queue.placement, replicas, &up);
                    Change::PutQueue(Box::new(queue))
                });
            Ok::<_, Fault>((change, ()))
        };
        if node.meta.read(&misplaced)?.0.is_some() {
            node.change(misplaced).await?;
        }
        tokio::task::consume_budget().await;
    }
    Ok(())
}

fn next_roster(node: &Node, roster: &Roster) -> Roster {
    let (mesh, config) = (node.mesh(), &node.config.cluster);
    let mut next = roster.clone();
    let restored = roster.nodes.is_empty() && node.meta.read(|registry| registry.queue_count() > 0);
    if next.nodes.len() == 1 {
        // A node that is alone may be given another id.
        next.nodes.retain(|id, _| *id == mesh.node_id);
    }
    let peers = mesh.peers().into_iter().filter(|_| !restored);
    let peers = peers.filter_map(|peer| Some((peer.id, peer.member()?, Some(peer.addr.clone()))));
    for (id, member, addr) in
        peers.chain([(mesh.node_id, mesh.me, config.peers.get(mesh.node_id).map(str::to_owned))])
    {
        let seated_elsewhere =
            next.nodes.iter().any(|(other, seat)| *other != id && seat.member == Some(member));
        if seated_elsewhere || next.removed.contains(&id) || next.retired.contains(&member) {
            continue;
        }
        let seat = next.nodes.entry(id).or_insert(Seat {
            member: None,
            addr: None,
            phase: Phase::Serving,
        });
        seat.addr = addr.or(seat.addr.take());
        if seat.phase == Phase::Serving {
            next.retired.extend(seat.member.replace(member).filter(|old| *old != member));
        }
    }
    for (id, seat) in &roster.nodes {
        match seat.phase {
            Phase::Draining if seat.member.is_none_or(|member| no_queue_has(node, member)) => {
                next.nodes.insert(*id, Seat { phase: Phase::Drained, ..seat.clone() });
            }
            Phase::Drained
                if node.meta.outlook().members().all(|member| Some(member) != seat.member) =>
            {
                next.nodes.remove(id);
                next.removed.insert(*id);
                next.retired.extend(seat.member);
            }
            Phase::Serving | Phase::Draining | Phase::Drained => {}
        }
    }
    next
}

/// Whether every queue has a leader, and none of them counts `member` as a member.
fn no_queue_has(node: &Node, member: MemberId) -> bool {
    let statuses = node.mesh().statuses();
    let is_led = |queue: u64| statuses.iter().any(|status| status.leads(queue));
    statuses.iter().all(|status| !status.in_use.contains(&member))
        && node.queue_numbers().into_iter().all(is_led)
}

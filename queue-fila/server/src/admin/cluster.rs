//! Showing the cluster, and adding and removing its nodes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use felix_fila_wire::fila::{Code, Fault, admin::NodeReport};
use tokio::time::{sleep, timeout};

use crate::{
    config::check_peer,
    limits,
    mesh::{NodeId, PULSE, Status},
    meta::{self, Change, Phase, Roster, Seat},
    node::Node,
};

/// How long a node that is being added may take to answer.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

/// The cluster as this node sees it. It needs no quorum, since that is when it is asked for.
pub(super) fn status(node: &Node) -> Vec<NodeReport> {
    let (mesh, roster) = (node.mesh(), node.roster());
    let peers = mesh.peers().into_iter().map(|peer| peer.id);
    let ids: BTreeSet<NodeId> =
        peers.chain(roster.nodes.keys().copied()).chain([mesh.node_id]).collect();
    let report = |id: NodeId| {
        let (seat, status) = (roster.nodes.get(&id), status_of(node, id));
        let state = match &status {
            _ if seat.is_some_and(|seat| seat.phase != Phase::Serving) => "leaving",
            Err(_) => "down",
            Ok(status) if status.stopping => "stopping",
            Ok(status) if !status.ready => "catching_up",
            Ok(_) => "up",
        };
        let leads = status.as_ref().ok().and_then(|status| status.leads.as_ref());
        let meta_leader = leads.is_some_and(|leads| leads.contains_key(&meta::GROUP));
        NodeReport {
            id,
            addr: mesh.peer(id).map(|peer| peer.addr.clone()).or_else(|| seat?.addr.clone()),
            state: state.into(),
            meta_leader,
            queues_kept: node.meta.read(|registry| registry.queues_on(id)) as u64,
            queues_led: leads.map_or(0, |leads| leads.len() as u64 - u64::from(meta_leader)),
            server: status.as_ref().ok().map(|status| status.server.clone()),
            error: status.err(),
        }
    };
    ids.into_iter().map(report).collect()
}

/// Returns once the node has caught up.
pub(super) async fn add(node: &Arc<Node>, id: NodeId, addr: String) -> Result<(), Fault> {
    if node.config.cluster.listen_addr.is_none() {
        return Err(Fault::invalid(
            "this node has no cluster.listen_addr; set it and cluster.peers, and restart it",
        ));
    }
    check_peer(id, &addr, node.mesh().security().is_some()).map_err(Fault::invalid)?;
    let seat = Seat { member: None, addr: Some(addr.clone()), phase: Phase::Serving };
    edit(node, move |roster| match roster.nodes.get(&id) {
        Some(known) if known.addr == seat.addr && known.phase == Phase::Serving => Ok(()),
        Some(_) => {
            Err(Fault::refused(Code::EXISTS, format!("the cluster already has a node {id}")))
        }
        None => {
            super::queues::within("the number of nodes", roster.nodes.len() + 1, limits::NODES)?;
            roster.removed.remove(&id);
            roster.nodes.insert(id, seat);
            Ok(())
        }
    })
    .await?;
    let is_seated = || node.roster().nodes.get(&id).is_none_or(|seat| seat.member.is_some());
    if timeout(FIRST_CONTACT, until(node, is_seated)).await.is_err() {
        let why = status_of(node, id)
            .err()
            .unwrap_or_else(|| "its data directory was in this cluster before".into());
        edit(node, move |roster| {
            roster.nodes.retain(|other, seat| *other != id || seat.member.is_some());
            Ok(())
        })
        .await?;
        return Err(Fault::invalid(format!("node {id} at {addr} cannot join: {why}")));
    }
    until(node, || {
        !node.roster().nodes.contains_key(&id)
            || status_of(node, id).is_ok_and(|status| status.ready)
    })
    .await
}

/// Returns once the node's queues are whole on the others, and it is out.
pub(super) async fn remove(node: &Arc<Node>, id: NodeId) -> Result<(), Fault> {
    let up = node.nodes_up();
    edit(node, move |roster| {
        let Some(seat) = roster.nodes.get_mut(&id) else {
            let unknown =
                || Fault::refused(Code::NOT_FOUND, format!("the cluster has no node {id}"));
            return roster.removed.contains(&id).then_some(()).ok_or_else(unknown);
        };
        seat.phase = seat.phase.max(Phase::Draining);
        let (left, left_up) =
            (roster.staying().count(), roster.staying().filter(|(id, _)| up.contains(id)).count());
        let message =
            format!("that would leave {left} nodes with {left_up} of them up, which is no quorum");
        (2 * left_up > left).then_some(()).ok_or(Fault::invalid(message))
    })
    .await?;
    // A node that has left the meta group hears no more from it.
    let is_out = |seat: &Seat| id == node.mesh().node_id && seat.phase == Phase::Drained;
    until(node, || node.roster().nodes.get(&id).is_none_or(is_out)).await
}

fn status_of(node: &Node, id: NodeId) -> Result<Status, String> {
    if id == node.mesh().node_id {
        return Ok(node.mesh().status.lock().clone());
    }
    let peer = node.mesh().peer(id).ok_or("it has no address")?;
    peer.up_since().and_then(|_| peer.status(Clone::clone).ok_or("it has just gone down".into()))
}

async fn edit(
    node: &Arc<Node>,
    edit: impl FnOnce(&mut Roster) -> Result<(), Fault> + Send + 'static,
) -> Result<(), Fault> {
    node.require_roster()?;
    node.change(move |registry| {
        let mut roster = Roster::clone(registry.roster());
        edit(&mut roster)?;
        Ok(((roster != **registry.roster()).then_some(Change::Roster(roster)), ()))
    })
    .await
}

async fn until(node: &Node, condition: impl Fn() -> bool) -> Result<(), Fault> {
    while !condition() {
        let stopped = || {
            Fault::unknown(
                Code::UNAVAILABLE,
                "the server is stopping; the change goes on without it",
            )
        };
        node.stopping.run_until_cancelled(sleep(PULSE)).await.ok_or_else(stopped)?;
    }
    Ok(())
}

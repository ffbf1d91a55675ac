//! Showing the cluster, and adding and removing its nodes.

use std::{collections::BTreeSet, time::Duration};

use felix_fila_wire::fila::{
    Code, WireError,
    admin::{NodeReport, ScrubReport},
    limits::check_range,
};
use fila_replication::{HEARTBEAT, META_GROUP, NodeId, transport::Status};
use tokio::time::{sleep, timeout};

use crate::{
    limits::{self, within},
    meta::Meta,
    registry::{Change, Members, NodeEntry, Phase},
};

/// How long a node that is being added may take to answer.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

/// The cluster as this node sees it. It needs no quorum, since that is when it is asked for.
pub(super) fn status(meta: &Meta) -> Vec<NodeReport> {
    let (mesh, members) = (&meta.mesh, meta.members());
    let peers = mesh.peers().into_iter().map(|peer| peer.id);
    let ids: BTreeSet<NodeId> =
        peers.chain(members.nodes.keys().copied()).chain([mesh.node_id]).collect();
    let report = |id: NodeId| {
        let (entry, status) = (members.nodes.get(&id), status_of(meta, id));
        let state = match &status {
            _ if entry.is_some_and(|entry| entry.phase != Phase::Serving) => "leaving",
            Err(_) => "down",
            Ok(status) if status.stopping => "stopping",
            Ok(status) if status.hung => "disk_hung",
            Ok(status) if !status.damage.groups.is_empty() => "damaged",
            Ok(status) if status.full => "disk_full",
            Ok(status) if !status.ready => "catching_up",
            Ok(_) => "up",
        };
        let leads = status.as_ref().ok().and_then(|status| status.leads.as_ref());
        let meta_leader = leads.is_some_and(|leads| leads.contains_key(&META_GROUP));
        NodeReport {
            id,
            addr: mesh.peer(id).map(|peer| peer.addr.clone()).or_else(|| entry?.addr.clone()),
            state: state.into(),
            meta_leader,
            queues_kept: meta.read(|registry| registry.queues_on(id)) as u64,
            queues_led: leads.map_or(0, |leads| leads.len() as u64 - u64::from(meta_leader)),
            server: status.as_ref().ok().map(|status| status.server.clone()),
            level: status.as_ref().ok().map(Status::level),
            scrub: status.as_ref().ok().map(|Status { damage, .. }| ScrubReport {
                finished: damage.scrubs,
                percent: damage.scrubbing,
                healed: damage.healed,
                waiting: damage.waiting,
                lost: damage.lost,
            }),
            error: status.err(),
        }
    };
    ids.into_iter().map(report).collect()
}

/// Returns once the node has caught up.
pub(super) async fn add(meta: &Meta, id: NodeId, addr: String) -> Result<(), WireError> {
    check_range("a node's id", Some(id), 1, 65_535)
        .and(meta.mesh.check_addr(&addr))
        .map_err(WireError::invalid)?;
    let entry = NodeEntry { member: None, addr: Some(addr.clone()), phase: Phase::Serving };
    edit(meta, move |members| match members.nodes.get(&id) {
        Some(known) if known.addr == entry.addr && known.phase == Phase::Serving => Ok(()),
        Some(_) => {
            Err(WireError::refused(Code::EXISTS, format!("the cluster already has a node {id}")))
        }
        None => {
            within("the number of nodes", members.nodes.len() + 1, limits::NODES)?;
            members.removed.remove(&id);
            members.nodes.insert(id, entry);
            Ok(())
        }
    })
    .await?;
    let has_answered = || meta.members().nodes.get(&id).is_none_or(|entry| entry.member.is_some());
    if timeout(FIRST_CONTACT, until(meta, has_answered)).await.is_err() {
        let why = status_of(meta, id)
            .err()
            .unwrap_or_else(|| "its data directory was in this cluster before".into());
        edit(meta, move |members| {
            members.nodes.retain(|other, entry| *other != id || entry.member.is_some());
            Ok(())
        })
        .await?;
        return Err(WireError::invalid(format!("node {id} at {addr} cannot join: {why}")));
    }
    until(meta, || {
        !meta.members().nodes.contains_key(&id)
            || status_of(meta, id).is_ok_and(|status| status.ready)
    })
    .await
}

/// Returns once the node's queues are whole on the others, and it is out.
pub(super) async fn remove(meta: &Meta, id: NodeId) -> Result<(), WireError> {
    let up = meta.mesh.nodes_up();
    edit(meta, move |members| {
        let Some(entry) = members.nodes.get_mut(&id) else {
            let unknown =
                || WireError::refused(Code::NOT_FOUND, format!("the cluster has no node {id}"));
            return members.removed.contains(&id).then_some(()).ok_or_else(unknown);
        };
        entry.phase = entry.phase.max(Phase::Draining);
        let (left, left_up) = (
            members.staying().count(),
            members.staying().filter(|(id, _)| up.contains(id)).count(),
        );
        let message =
            format!("that would leave {left} nodes with {left_up} of them up, which is no quorum");
        (2 * left_up > left).then_some(()).ok_or(WireError::invalid(message))
    })
    .await?;
    // A node that has left the meta group hears no more from it.
    let is_out = |entry: &NodeEntry| id == meta.mesh.node_id && entry.phase == Phase::Drained;
    until(meta, || meta.members().nodes.get(&id).is_none_or(is_out)).await
}

fn status_of(meta: &Meta, id: NodeId) -> Result<Status, String> {
    if id == meta.mesh.node_id {
        return Ok(meta.mesh.status.lock().clone());
    }
    let peer = meta.mesh.peer(id).ok_or("it has no address")?;
    peer.up_since().and_then(|_| peer.status(Clone::clone).ok_or("it has just gone down".into()))
}

async fn edit(
    meta: &Meta,
    edit: impl FnOnce(&mut Members) -> Result<(), WireError> + Send + 'static,
) -> Result<(), WireError> {
    meta.require_members()?;
    meta.change(move |registry| {
        let mut members = Members::clone(registry.members());
        edit(&mut members)?;
        Ok(((members != **registry.members()).then_some(Change::Members(members)), ()))
    })
    .await
}

async fn until(meta: &Meta, condition: impl Fn() -> bool) -> Result<(), WireError> {
    while !condition() {
        let stopped = || {
            WireError::unknown(
                Code::UNAVAILABLE,
                "the server is stopping; the change goes on without it",
            )
        };
        meta.shutdown.run_until_cancelled(sleep(HEARTBEAT)).await.ok_or_else(stopped)?;
    }
    Ok(())
}

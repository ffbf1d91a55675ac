//! The cluster as this node sees it.

use metrics::{counter, gauge};

use super::catalogue::*;
use crate::node::Node;

pub(crate) fn took_leads(groups: usize) {
    counter!(LEADER_CHANGES).increment(groups as u64);
}

pub(super) fn refresh(node: &Node) {
    let (mesh, mut queues) = (node.mesh(), node.queues());
    queues.retain(|queue| queue.group.led_term().is_some());
    let is_up = |member: &u64| *member == mesh.me || mesh.member(*member).is_some();
    let underreplicated = queues.iter().filter(|queue| {
        queue.group.outlook().voters().filter(is_up).count()
            < queue.profile().definition.placement.nodes.len()
    });
    let leads_meta = node.meta.led_term().is_some();
    let groups = queues.iter().map(|queue| &*queue.group).chain(leads_meta.then_some(&*node.meta));
    let lag = groups.filter_map(|group| {
        let outlook = group.outlook();
        let slowest = outlook.members().map(|member| outlook.matched(member).unwrap_or(0)).min()?;
        Some(outlook.applied.saturating_sub(slowest) as usize)
    });
    let numbers = node.queue_numbers().into_iter();
    let leaderless = numbers.filter(|number| node.locate_number(*number, false).is_none());
    for (name, level) in [
        (NODES, 1 + mesh.peers().len()),
        (NODES_UP, node.nodes_up().len()),
        (HAS_LEADER, node.meta_leader().is_ok().into()),
        (META_LEADER, leads_meta.into()),
        (QUEUES_LED, queues.len()),
        (QUEUES_LEADERLESS, leaderless.count()),
        (QUEUES_UNDERREPLICATED, underreplicated.count()),
        (REPLICATION_LAG, lag.max().unwrap_or(0)),
    ] {
        gauge!(name).set(level as f64);
    }
    took_leads(0);
}

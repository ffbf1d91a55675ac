//! Healing the groups that started with damaged entries.
//!
//! Such a group takes no part in Raft, so to its other members this node is merely down. Once its
//! log is whole the node starts again, and the group with it.

use std::{collections::BTreeMap, sync::Arc};

use fila_log::EntryId;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::sleep;

use super::fetch::{Held, ask};
use crate::{
    groups::Groups,
    raft::Consensus,
    shutdown::Remedy,
    supervisor::step_down,
    transport::{HEARTBEAT, MemberId, Wanted},
};

/// How many groups are healed at a time.
const AT_ONCE: usize = 16;

pub(super) async fn heal(groups: &Groups) {
    let (mesh, mut has_changed) = (&groups.mesh, false);
    loop {
        sleep(2 * HEARTBEAT).await;
        let damaged = mesh.status.lock().damage.groups.clone();
        let damaged: Vec<Arc<Consensus>> =
            damaged.into_iter().filter_map(|id| groups.get(id)).collect();
        let steps = stream::iter(damaged).map(|group| async move {
            let mut has_changed = false;
            loop {
                match step(groups, &group).await {
                    Ok(true) => has_changed = true,
                    Ok(false) => return has_changed,
                    Err(error) => {
                        tracing::warn!(group = group.id, "cannot heal a group for now: {error:#}");
                        sleep(10 * HEARTBEAT).await;
                        return has_changed;
                    }
                }
            }
        });
        let changes: Vec<bool> = steps.buffer_unordered(AT_ONCE).collect().await;
        // Groups are still starting at first, so it goes on until a round changes nothing.
        match changes.contains(&true) {
            true => has_changed = true,
            false if has_changed => break,
            false => {}
        }
    }
    step_down(mesh, groups).await;
    groups.storage.shutdown.fail(Remedy::Reopen);
    std::future::pending().await
}

/// Does away with the group's first damaged entry, if it has one and the peers' answers allow it.
async fn step(groups: &Groups, group: &Consensus) -> anyhow::Result<bool> {
    let (mesh, damaged) = (&groups.mesh, group.log.damaged());
    let Some(&EntryId { term, node, index }) = damaged.first() else { return Ok(false) };
    let asked = mesh.peers().into_iter().map(|peer| async move {
        let member = peer.member()?;
        let copies = ask(mesh, &peer, group.id, Wanted::Entries(term, node, index)).await;
        Some((member, (copies.first()?.0, copies, peer)))
    });
    let answers: BTreeMap<MemberId, _> = join_all(asked).await.into_iter().flatten().collect();
    let find = |wanted: fn(Held) -> bool| answers.values().find(|(held, ..)| wanted(*held));
    let said = |member| answers.get(&member).map(|(held, ..)| *held);

    if let Some((_, copies, _)) = find(|held| matches!(held, Held::Entry(..))) {
        let entry = |(held, data): &(Held, bytes::Bytes)| match *held {
            Held::Entry(term, node, index, _) => {
                Some((EntryId { term, node, index }, data.clone()))
            }
            _ => None,
        };
        let (log, entries) =
            (group.log.clone(), copies.iter().filter_map(entry).collect::<Vec<_>>());
        groups.storage.executor.spawn(move || log.mend(&entries)).await??;
        tracing::warn!(group = group.id, index, "fetched damaged entries from another node");
    } else if find(|held| held == Held::Superseded).is_some() || is_uncommitted(group, index, said)
    {
        group.log.truncate_after(index.checked_sub(1));
        tracing::warn!(group = group.id, index, "dropped a damaged entry that was never committed");
    } else if let Some((.., peer)) = find(|held| held == Held::Purged) {
        group.fetch_replica(peer, index).await?;
        tracing::warn!(group = group.id, index, "fetched a state in place of damaged entries");
    } else {
        return Ok(false);
    }
    Ok(group.log.damaged().len() < damaged.len())
}

/// Whether the entry at `index` is not committed, and never will be on this node's word. Every
/// other voter must have answered: one that is silent may lead, and count this node's old copy.
fn is_uncommitted(group: &Consensus, index: u64, said: impl Fn(MemberId) -> Option<Held>) -> bool {
    let (status, me) = (group.status(), group.mesh.me);
    let has_answered =
        |voter| voter == me || matches!(said(voter), Some(Held::Absent | Held::Damaged));
    // The group knows its voters only as of the first entry that was damaged.
    let knows_voters = group.damaged_from == Some(index) && status.voters().next().is_some();
    knows_voters
        && status.voters().all(has_answered)
        && !status.has_any_majority(|voter| said(voter) != Some(Held::Absent))
}

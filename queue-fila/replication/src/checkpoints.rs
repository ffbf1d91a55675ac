//! Writing the node's checkpoints, and cutting the groups' logs after each.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fila_log::{GroupId, Image, Move, State};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use crate::{groups::Groups, raft::Consensus, storage::Storage};

/// How often the log is asked whether a checkpoint is due.
const INTERVAL: Duration = Duration::from_millis(50);
/// The wait after a checkpoint that could not be written, as on a full disk.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Writes a checkpoint whenever one is due or asked for, until the node stops.
pub async fn write_checkpoints(storage: Storage, groups: Arc<Groups>) {
    let (Storage { log, shutdown, requests, .. }, mut waiting) = (&storage, Vec::new());
    while shutdown
        .run_until_cancelled(timeout(INTERVAL, requests.arrived.notified()))
        .await
        .is_some()
    {
        waiting.append(&mut requests.waiting.lock());
        if let Some(error) = log.failure() {
            shutdown.fail(error);
        } else if !waiting.is_empty() || log.checkpoint_due(storage.live_bytes.load(Relaxed)) {
            if let Err(error) = write(&storage, &groups).await {
                tracing::warn!("cannot write a checkpoint: {error:#}");
                shutdown.run_until_cancelled(sleep(AFTER_FAILURE)).await;
                continue;
            }
            waiting.drain(..).for_each(|done| _ = done.send(()));
            let cut = |group: Arc<Consensus>| async move { group.cut_log().await };
            stream::iter(groups.all()).for_each_concurrent(64, cut).await;
        }
    }
}

async fn write(storage: &Storage, groups: &Arc<Groups>) -> anyhow::Result<()> {
    let mut state = Replicas { groups: groups.clone(), captured: BTreeMap::new() };
    let (log, started) = (storage.log.clone(), Instant::now());
    let report = storage.executor.spawn(move || log.checkpoint(&mut state)).await??;
    let (bytes, moved, retired) =
        (report.checkpoint_bytes, report.moved_bytes, report.retired_segments);
    tracing::debug!(bytes, moved, retired, took = ?started.elapsed(), "wrote a checkpoint");
    if !report.damaged.is_empty() {
        storage.suspects.scrub.notify_one();
    }
    Ok(())
}

struct Replicas {
    groups: Arc<Groups>,
    captured: BTreeMap<GroupId, Arc<Consensus>>,
}

impl State for Replicas {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        self.captured = self.groups.all().into_iter().map(|group| (group.id, group)).collect();
        self.captured.iter().map(|(id, group)| (*id, Box::new(group.capture()) as _)).collect()
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        let Some(group) = self.captured.get(&group) else { return };
        let mut replica = group.replica.lock();
        moves.iter().for_each(|one| replica.machine.relocate(one.key, one.from, one.to));
    }
}

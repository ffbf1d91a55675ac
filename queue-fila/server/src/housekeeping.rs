//! What a node does beside traffic: checkpoints, and freeing throttle buckets.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use fila_log::{GroupId, Image, Move, State};
use foldhash::HashMap;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{meta, node::Node, queue::Queue, raft::Machine};

const INTERVAL: Duration = Duration::from_millis(50);
/// The wait after a checkpoint that could not be written, as on a full disk.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Runs until the node stops.
pub(crate) async fn run(node: Arc<Node>) {
    let sweep = node.stopping.run_until_cancelled(async {
        loop {
            sleep(INTERVAL).await;
            node.tokens.sweep().await;
        }
    });
    let checkpoints = async {
        let mut wait = INTERVAL;
        while node.stopping.run_until_cancelled(sleep(wait)).await.is_some() {
            wait = INTERVAL;
            if let Some(error) = node.log.failure() {
                node.fail(error);
            } else if node.log.checkpoint_due(node.live_bytes.load(Ordering::Relaxed))
                && let Err(error) = checkpoint(&node).await
            {
                tracing::warn!("cannot write a checkpoint: {error:#}");
                wait = AFTER_FAILURE;
            }
        }
    };
    tokio::join!(sweep, checkpoints);
}

async fn checkpoint(node: &Arc<Node>) -> anyhow::Result<()> {
    let mut groups = Groups { node: node.clone(), queues: HashMap::default() };
    let (log, started) = (node.log.clone(), std::time::Instant::now());
    let report = spawn_blocking(move || log.checkpoint(&mut groups)).await??;
    let (bytes, moved, retired) =
        (report.checkpoint_bytes, report.moved_bytes, report.retired_segments);
    tracing::debug!(bytes, moved, retired, took = ?started.elapsed(), "wrote a checkpoint");
    if let Some(damage) = report.damaged.into_iter().next() {
        node.fail(damage);
    }
    node.meta.cut_log().await;
    for queue in node.queues() {
        queue.group.cut_log().await;
    }
    Ok(())
}

struct Groups {
    node: Arc<Node>,
    queues: HashMap<GroupId, Arc<Queue>>,
}

impl State for Groups {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        self.queues = self.node.queues().into_iter().map(|queue| (queue.number, queue)).collect();
        let queues =
            self.queues.iter().map(|(id, queue)| (*id, queue.group.replica().lock().capture()));
        let meta = (meta::GROUP, self.node.meta.replica().lock().capture());
        queues.chain([meta]).map(|(id, image)| (id, Box::new(image) as Box<dyn Image>)).collect()
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        let Some(queue) = self.queues.get(&group) else { return };
        let mut replica = queue.group.replica().lock();
        moves.iter().for_each(|one| replica.machine.relocate(one.key, one.from, one.to));
    }
}

//! What a node does beside traffic: checkpoints, and freeing throttle buckets.

use std::{
    io,
    sync::Arc,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use fila_log::{GroupId, Image, Move, State};
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{limits, meta, node::Node, queue::Queue, raft::Machine};

const INTERVAL: Duration = Duration::from_millis(50);
/// The wait after a checkpoint that could not be written, as on a full disk.
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How often an enqueue that waits for room looks again.
const ROOM_INTERVAL: Duration = Duration::from_millis(5);

/// How Raft groups, which do not know their node, reach its housekeeping.
#[derive(Clone)]
pub(crate) struct Housekeeper {
    chores: mpsc::UnboundedSender<Chore>,
    damaged: Arc<AtomicBool>,
}

pub(crate) enum Chore {
    Checkpoint(oneshot::Sender<()>),
    Damage(io::Error),
}

impl Housekeeper {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Chore>) {
        let (sender, chores) = mpsc::unbounded_channel();
        (Self { chores: sender, damaged: Arc::default() }, chores)
    }

    /// Waits for a checkpoint that begins after the call. If the node stops first, it never ends.
    pub(crate) async fn checkpoint(&self) {
        let (done, written) = oneshot::channel();
        if self.chores.send(Chore::Checkpoint(done)).is_err() || written.await.is_err() {
            std::future::pending().await
        }
    }

    /// Stops the node if `error` says that its log is damaged, and gives the error back.
    pub(crate) fn review(&self, error: io::Error) -> io::Error {
        if !is_damage(&error) {
            return error;
        }
        let copy = io::Error::new(error.kind(), error.to_string());
        self.damaged.store(true, Ordering::Relaxed);
        _ = self.chores.send(Chore::Damage(error));
        copy
    }

    /// Whether `error` comes of damaged data. openraft passes on only an error's text, so damage
    /// that it ran into is known from [`review`](Self::review).
    pub(crate) fn blames_damage(&self, error: &anyhow::Error) -> bool {
        is_damage(error.as_ref()) || self.damaged.load(Ordering::Relaxed)
    }
}

/// Whether `error` says that stored data is damaged.
fn is_damage(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    matches!(error.downcast_ref(), Some(fila_log::Error::Damaged { .. }))
        || inner.is_some_and(|inner| is_damage(inner))
        || error.source().is_some_and(is_damage)
}

/// Waits while the enqueues under way may not fit on the disk and a checkpoint is making room, so
/// that none is refused for space that only deleted messages hold. Cancel safe.
pub(crate) async fn wait_for_room(node: &Node) {
    let awaited = || {
        node.log.reclaim_for(node.budget.in_use() as u64, node.live_bytes.load(Ordering::Relaxed))
    };
    // The time is shared, so that a slow checkpoint does not hold up one request after another.
    let Some(since) = awaited() else { return };
    while since.elapsed() < limits::ROOM && awaited().is_some() {
        sleep(ROOM_INTERVAL).await;
    }
}

/// Runs until the node stops.
pub(crate) async fn run(node: Arc<Node>, mut chores: mpsc::UnboundedReceiver<Chore>) {
    let sweep = node.stopping.run_until_cancelled(async {
        loop {
            sleep(INTERVAL).await;
            node.tokens.sweep().await;
        }
    });
    let checkpoints = async {
        let (mut arrived, mut waiting) = (Vec::new(), Vec::new());
        while node
            .stopping
            .run_until_cancelled(timeout(INTERVAL, chores.recv_many(&mut arrived, 4096)))
            .await
            .is_some()
        {
            for chore in arrived.drain(..) {
                match chore {
                    Chore::Checkpoint(done) => waiting.push(done),
                    Chore::Damage(error) => drop(node.fail(error)),
                }
            }
            let is_due = || node.log.checkpoint_due(node.live_bytes.load(Ordering::Relaxed));
            if let Some(error) = node.log.failure() {
                node.fail(error);
            } else if (!waiting.is_empty() || is_due())
                && let Err(error) = checkpoint(&node, &mut waiting).await
            {
                tracing::warn!("cannot write a checkpoint: {error:#}");
                node.stopping.run_until_cancelled(sleep(AFTER_FAILURE)).await;
            }
        }
    };
    tokio::join!(sweep, checkpoints);
}

async fn checkpoint(
    node: &Arc<Node>,
    waiting: &mut Vec<oneshot::Sender<()>>,
) -> anyhow::Result<()> {
    let mut groups = Groups { node: node.clone(), queues: HashMap::default() };
    let (log, started) = (node.log.clone(), Instant::now());
    let report = spawn_blocking(move || log.checkpoint(&mut groups)).await??;
    let (bytes, moved, retired) =
        (report.checkpoint_bytes, report.moved_bytes, report.retired_segments);
    tracing::debug!(bytes, moved, retired, took = ?started.elapsed(), "wrote a checkpoint");
    if let Some(damage) = report.damaged.into_iter().next() {
        node.fail(damage);
    }
    waiting.drain(..).for_each(|done| _ = done.send(()));
    node.meta.cut_log().await;
    stream::iter(node.queues())
        .for_each_concurrent(64, |queue| async move { queue.group.cut_log().await })
        .await;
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

//! The batches that the leader of a queue or a topic has proposed, until they are applied.

use std::{collections::VecDeque, future::poll_fn, task::Poll, time::Duration};

use bytes::Bytes;
use fila_replication::{Consensus, Deposed, Mesh, deposed};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, timeout_at};

use crate::limits;

/// How long a deposed leader waits for its last batches, which a handover lets commit.
const LAST_COMMITS: Duration = Duration::from_millis(250);

/// `T` is what waits for a batch.
pub(crate) struct Pipeline<T> {
    batches: VecDeque<(BoxFuture<'static, Result<(), Deposed>>, T)>,
    /// How many there may be.
    window: usize,
    /// When a leader that is deposed stops waiting for them.
    deadline: Option<Instant>,
}

impl<T> Default for Pipeline<T> {
    fn default() -> Self {
        Self {
            batches: VecDeque::new(),
            window: *limits::BATCHES_IN_FLIGHT.start(),
            deadline: None,
        }
    }
}

impl<T> Pipeline<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.batches.len() >= self.window
    }

    /// Whether an open batch of `bytes` takes another request. While the log could take a batch, a
    /// small one goes ahead, so that the disk, the leader and the clients all work at once.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        bytes < if self.is_full() { limits::BATCH_BYTES } else { limits::EAGER_BATCH_BYTES }
    }

    /// What waits for the newest batch.
    pub(crate) fn last_mut(&mut self) -> Option<&mut T> {
        self.batches.back_mut().map(|(_, waiting)| waiting)
    }

    pub(crate) async fn propose(&mut self, group: &Consensus, term: u64, entry: Bytes, waiting: T) {
        let applied = group.propose(term, entry).await;
        let applied = applied.map(|index| index?.map(drop).ok_or_else(dropped));
        self.batches.push_back((applied.boxed(), waiting));
    }

    /// Takes out the oldest batch once it has committed. If it fails, so do those behind it, which
    /// were built on it. Cancel safe.
    pub(crate) async fn next(&mut self, mesh: &Mesh) -> Result<T, Deposed> {
        let applied = poll_fn(|cx| {
            self.batches.front_mut().map_or(Poll::Pending, |(applied, _)| applied.poll_unpin(cx))
        });
        applied.await.inspect_err(|_| self.batches.clear())?;
        let (least, most) = limits::BATCHES_IN_FLIGHT.into_inner();
        let extra = mesh.round_trip().div_duration_f32(limits::ROUND_TRIP_PER_BATCH) as usize;
        self.window = most.min(least + extra);
        self.batches.pop_front().map(|(_, waiting)| waiting).ok_or_else(dropped)
    }

    /// For a leader that is deposed, the next batch that still commits, if one does soon.
    pub(crate) async fn next_late(&mut self, mesh: &Mesh) -> Option<T> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + LAST_COMMITS);
        if self.is_empty() { None } else { timeout_at(deadline, self.next(mesh)).await.ok()?.ok() }
    }
}

fn dropped() -> Deposed {
    deposed("a batch was dropped")
}

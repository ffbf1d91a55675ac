//! Where admitted publishes are fanned out to subscribers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use felix_core::Stream;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::settings::Settings;
use super::turn::Turn;
use crate::clock::Clock;
use crate::meters::Meters;

/// The threads that fan out, and what a task on one of them needs.
pub(crate) struct Fanout {
    pub(super) settings: Settings,
    pub(super) clock: Clock,
    pub(super) meters: Arc<Meters>,
    core_shards: Vec<Handle>,
    /// A shutdown waits for these.
    tasks: TaskTracker,
}

impl Fanout {
    pub(crate) fn new(
        settings: Settings,
        clock: Clock,
        core_shards: Vec<Handle>,
        tasks: TaskTracker,
        meters: Arc<Meters>,
    ) -> Self {
        Self { settings, clock, meters, core_shards, tasks }
    }

    /// Whether each stream has a thread of `core_shards`, so that no other may fan it out.
    pub(super) fn is_sharded(&self) -> bool {
        !self.core_shards.is_empty()
    }

    /// How many workers a connection may have.
    pub(super) fn workers(&self) -> usize {
        if self.is_sharded() { self.core_shards.len() } else { self.settings.pub_workers_per_conn }
    }

    pub(super) fn turn(&self) -> Turn {
        Turn::new(&self.settings, self.clock)
    }

    /// Runs `task` on the core shard that `key` falls to, or on this thread if there are none.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        key: usize,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        match key.checked_rem(self.core_shards.len()) {
            Some(shard) => self.tasks.spawn_on(task, &self.core_shards[shard]),
            None => self.tasks.spawn(task),
        }
    }

    /// Until when an acked publish that is admitted now may still be paced, if it overfills a
    /// queue. That is too short for its commit ack, or a publish behind it, to time out.
    pub(super) fn pacing_deadline(&self) -> Duration {
        let Settings { ack_wait_timeout, publish_queue_wait_timeout, .. } = self.settings;
        self.clock.now() + ack_wait_timeout.min(publish_queue_wait_timeout) / 2
    }
}

/// The same for every publisher, so that under `core_shards` a stream has one core.
pub(super) fn shard_key(stream: &Stream) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(stream.name()) as usize
}

//! One topic on this node: its Raft group, the task that leads it, and reading it.

mod driver;
mod machine;
mod pages;
mod refusals;
mod report;

use std::{collections::BTreeMap, sync::Arc};

use felix_fila_admission::Permit;
use felix_fila_wire::{fila::WireError, topic::Publish};
use fila_core::Progress;
use fila_replication::{Group, Storage};
use fila_topic::Image;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::machine::TopicMachine;
use crate::{
    index_memory::IndexMemory,
    limits,
    meta::Meta,
    outbox::Reply,
    registry::{Binding, Placement, Registry, TopicDefinition},
};

pub(crate) struct Topic {
    pub(crate) name: Arc<str>,
    pub(crate) group: Group<TopicMachine>,
    node: Surroundings,
    inbox: mpsc::Sender<Input>,
    config: watch::Sender<Arc<TopicConfig>>,
    /// Whether this node has taken over as its leader. It also changes with each commit.
    is_led: watch::Sender<bool>,
    /// On its leader, how far the bindings are known to have come. The ledger may be behind.
    progress: Mutex<BTreeMap<u64, Progress>>,
    stop: CancellationToken,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// What a topic uses of its node.
pub(crate) struct Surroundings {
    pub(crate) meta: Arc<Meta>,
    pub(crate) storage: Storage,
    pub(crate) index: Arc<IndexMemory>,
}

/// What the registry says of a topic.
pub(crate) struct TopicConfig {
    name: String,
    pub(crate) number: u64,
    pub(crate) placement: Placement,
    definition: TopicDefinition,
    /// Each with its queue's name.
    bindings: Vec<(String, Binding)>,
}

/// A publish, and the permit that covers it until it is on disk.
type Input = (Publish, Permit, Reply);

impl TopicConfig {
    pub(crate) fn of(registry: &Registry, name: &str) -> Option<Self> {
        let (named, definition) = (registry.named(name)?, registry.topic(name)?.clone());
        let bindings = registry.bindings(name).map(|(queue, it)| (queue.clone(), it.clone()));
        let (number, placement) = (named.number, named.placement.clone());
        Some(Self {
            name: name.into(),
            number,
            placement,
            definition,
            bindings: bindings.collect(),
        })
    }
}

impl Topic {
    /// Spawns the task that leads it whenever this node may.
    pub(crate) fn start(
        group: Group<TopicMachine>,
        config: TopicConfig,
        capacity: usize,
        node: Surroundings,
    ) -> Arc<Self> {
        let ((inbox, inputs), (is_led, progress, stop, task)) =
            (mpsc::channel(capacity), Default::default());
        let (name, config) = (config.name.as_str().into(), watch::Sender::new(Arc::new(config)));
        let topic =
            Arc::new(Self { name, group, node, inbox, config, is_led, progress, stop, task });
        *topic.task.lock() = Some(tokio::spawn(driver::run(topic.clone(), inputs)));
        topic
    }

    pub(crate) fn config(&self) -> Arc<TopicConfig> {
        self.config.borrow().clone()
    }

    /// Changes its settings for every publish that is taken from now on.
    pub(crate) fn reconfigure(&self, config: TopicConfig) {
        self.config.send_replace(Arc::new(config));
    }

    /// Hands a publish to the leader, waiting while its inbox is full.
    pub(crate) async fn publish(&self, publish: Publish, permit: Permit, reply: Reply) {
        _ = self.inbox.send((publish, permit, reply)).await;
    }

    /// Waits until this node has taken over, or refuses if it is not about to.
    pub(crate) async fn wait_led(&self) -> Result<(), WireError> {
        let mut is_led = self.is_led.subscribe();
        let is_about_to = self.node.meta.mesh.is_alone() || self.group.led_term().is_some();
        let patience = if is_about_to { limits::ELECTION } else { Default::default() };
        let led = self.stop.run_until_cancelled(timeout(patience, is_led.wait_for(|is| *is))).await;
        led.is_some_and(|led| led.is_ok()).then_some(()).ok_or_else(|| self.leaderless())
    }

    /// Stops its task, and waits for that.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        let task = self.task.lock().take();
        if let Some(task) = task {
            _ = task.await;
        }
    }

    /// Looks at what has been applied. The topic waits meanwhile.
    fn look<T>(&self, look: impl FnOnce(&Image) -> T) -> T {
        self.group.read(|machine| look(machine.ledger.image()))
    }

    /// How far each of its bindings has come.
    fn bindings<'a>(&self, config: &'a TopicConfig) -> Vec<(&'a String, &'a Binding, Progress)> {
        let known = self.progress.lock();
        let progress = |it: &Binding| known.get(&it.id).copied().unwrap_or(it.start());
        config.bindings.iter().map(|(queue, binding)| (queue, binding, progress(binding))).collect()
    }

    fn leaderless(&self) -> WireError {
        self.node.meta.mesh.leaderless(self.group.id, &format!("topic \"{}\"", self.name))
    }
}

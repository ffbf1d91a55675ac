//! Keeping a node in step with the registry: its queues, topics, keys, throttles and peers.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::Context;
use felix_fila_auth::Keyring;
use fila_replication::{Group, Groups, HEARTBEAT, Machine};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::{
    catalog::Part,
    driver::Drivers,
    queue::QueueMachine,
    queue_config::QueueConfig,
    registry::Placement,
    topic::{Surroundings, Topic, TopicConfig, TopicMachine},
};

/// How many queues start or stop at a time, so that they share their syncs.
const AT_ONCE: usize = 256;

pub(crate) struct Reconciler {
    pub(crate) drivers: Arc<Drivers>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) keyring: Keyring,
}

/// What the registry says of a queue or a topic.
enum Config {
    Queue(Box<QueueConfig>),
    Topic(Box<TopicConfig>),
}

impl Config {
    fn place(&self) -> (u64, &Placement) {
        match self {
            Self::Queue(queue) => (queue.definition.number, &queue.definition.placement),
            Self::Topic(topic) => (topic.number, &topic.placement),
        }
    }
}

impl Reconciler {
    /// Acts on the registry as it changes, until the node stops. It begins only once the registry
    /// is known to be current, so that no queue that was deleted meanwhile comes back.
    pub(crate) async fn run(self: Arc<Self>) {
        let meta = &self.drivers.definitions.meta;
        let (group, shutdown) = (&meta.group, &meta.shutdown);
        let current = async {
            loop {
                // Until then, the registry may name peers that `cluster.peers` does not.
                self.follow_members();
                match meta.read_index().await {
                    Ok(index)
                        if timeout(10 * HEARTBEAT, group.wait_applied(index)).await.is_ok() =>
                    {
                        return;
                    }
                    _ => _ = timeout(HEARTBEAT, group.lead_changes(group.led_term())).await,
                }
            }
        };
        let mut going = shutdown.run_until_cancelled(current).await.is_some();
        while going {
            let index = group.applied();
            if let Err(error) = self.catch_up().await {
                return drop(shutdown.fail(error));
            }
            meta.set_caught_up(index);
            let applied = shutdown.run_until_cancelled(group.wait_applied(index + 1)).await;
            going = matches!(applied, Some(Ok(())));
        }
    }

    /// Keeps in touch with the registry's nodes and those of `cluster.peers`, whose addresses win.
    pub(crate) fn follow_members(&self) {
        let (meta, settings) = (&self.drivers.definitions.meta, &self.drivers.definitions.settings);
        let members = meta.members();
        let known = members.nodes.iter().filter_map(|(id, node)| Some((*id, node.addr.clone()?)));
        let configured = settings.peers.clone().into_iter();
        let configured = configured.filter(|(id, _)| !members.removed.contains(id));
        meta.mesh.set_peers(known.chain(configured).collect());
    }

    /// Stops every queue's driver, and then every group.
    pub(crate) async fn stop(&self) {
        let stop = |part: Part| async move { part.stop().await };
        stream::iter(self.drivers.catalog.take_all()).for_each_concurrent(AT_ONCE, stop).await;
        self.groups.stop().await;
    }

    /// Starts, reconfigures and stops queues as the registry has changed.
    async fn catch_up(&self) -> anyhow::Result<()> {
        let Drivers { definitions, catalog, .. } = &*self.drivers;
        let meta = &definitions.meta;
        let mut changes = meta.group.replica().machine.take_changes();
        let configs: Vec<(String, Option<Config>)> = meta.read(|registry| {
            meta.mesh.level.store(registry.level(), Relaxed);
            if changes.keys {
                self.keyring.replace(registry.keys().values().cloned());
            }
            meta.grantor.follow(registry, &changes.throttles);
            let named = changes.throttles.iter().filter_map(|name| registry.throttles().get(name));
            changes.queues.extend(named.flat_map(|named| named.queues().cloned()));
            let config = |name: String| {
                let queue = |one| QueueConfig::new(one, registry, &definitions.settings).into();
                let config = match TopicConfig::of(registry, &name) {
                    Some(topic) => Some(Config::Topic(topic.into())),
                    None => registry.queue(&name).cloned().map(queue).map(Config::Queue),
                };
                (name, config)
            };
            changes.queues.into_iter().map(config).collect()
        });
        if changes.members {
            self.follow_members();
        }

        let mut new = Vec::new();
        for (name, config) in configs {
            let number = config.as_ref().map(|config| config.place().0);
            if catalog.number(&name).is_some_and(|known| Some(known) != number) {
                self.delete(catalog.remove(&name)).await;
            }
            let Some((config, number)) = config.zip(number) else { continue };
            if config.place().1.left == Some(meta.mesh.me) {
                if self.delete(catalog.insert(name.clone(), number, None)).await {
                    tracing::info!(queue = name, "deleted its copy of a queue that has moved");
                }
                continue;
            }
            match (catalog.part(number), config) {
                (Some(Part::Queue(queue)), Config::Queue(config)) => queue.reconfigure(*config),
                (Some(Part::Topic(topic)), Config::Topic(config)) => topic.reconfigure(*config),
                (_, config) => new.push((name, config)),
            }
        }
        stream::iter(new)
            .map(Ok)
            .try_for_each_concurrent(AT_ONCE, |(name, config)| self.add(name, config))
            .await?;
        // What is left belongs to queues that were deleted or moved while the node was away.
        self.groups.remove_unstarted();
        Ok(())
    }

    /// Deletes this node's copy of a queue or topic, and says whether it had one.
    async fn delete(&self, part: Option<Part>) -> bool {
        let Some(part) = part else { return false };
        part.stop().await;
        self.groups.remove(part.group().id).await;
        true
    }

    /// Lists a queue or topic, and starts it if this node keeps it. One that it has data of it keeps in
    /// any case, since the group may need this member until it has let it go.
    async fn add(&self, name: String, config: Config) -> anyhow::Result<()> {
        let Drivers { definitions, catalog, storage, index, .. } = &*self.drivers;
        let (meta, (number, placement)) = (&definitions.meta, config.place());
        if !self.groups.has_recovered(number) && !placement.nodes.contains(&meta.mesh.node_id) {
            catalog.insert(name, number, None);
            return Ok(());
        }
        // It has come back, and only a checkpoint ends the copy that was deleted.
        if storage.log.is_removed(number)
            && storage.shutdown.run_until_cancelled(storage.checkpoint()).await.is_none()
        {
            return Ok(());
        }
        let (placement, live_bytes) = (placement.clone(), storage.live_bytes.clone());
        let part = match config {
            Config::Queue(config) => {
                let group = self.start(number, &placement, QueueMachine::new(live_bytes, index));
                let group = group.await.with_context(|| format!("cannot start queue {name}"))?;
                Part::Queue(self.drivers.start(group, *config))
            }
            Config::Topic(config) => {
                let group = self.start(number, &placement, TopicMachine::new(live_bytes, index));
                let group = group.await.with_context(|| format!("cannot start topic {name}"))?;
                let (meta, storage, index) = (meta.clone(), storage.clone(), index.clone());
                let capacity = definitions.settings.inbox_capacity;
                Part::Topic(Topic::start(
                    group,
                    *config,
                    capacity,
                    Surroundings { meta, storage, index },
                ))
            }
        };
        catalog.insert(name, number, Some(part));
        Ok(())
    }

    async fn start<M: Machine + Default>(
        &self,
        number: u64,
        placement: &Placement,
        machine: M,
    ) -> anyhow::Result<Group<M>> {
        let (mesh, group) =
            (&self.drivers.definitions.meta.mesh, self.groups.start(number, machine).await?);
        // Where nobody else could lead, there is no need to wait for the supervisor.
        let founds = group.is_blank() && placement.leader == mesh.node_id;
        if (founds && mesh.may_take_part()) || group.status().voters().eq([mesh.me]) {
            group.stand(&placement.founders).await;
        }
        Ok(group)
    }
}

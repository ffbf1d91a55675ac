//! The queues that a node knows of and those that it keeps, in step with the registry.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Context;
use felix_fila_wire::fila::{Code, Fault, limits};
use fila_core::Side;
use fila_log::RecoveredGroup;
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::{task::spawn_blocking, time::timeout};

use super::{Node, Recovered, recover};
use crate::{
    mesh::{PULSE, Peer},
    meta,
    queue::{Profile, Queue, QueueMachine},
    raft::{Consensus, Group},
};

/// How many queues start or stop at a time, so that they share their syncs.
const AT_ONCE: usize = 256;

pub(super) struct Catalogue {
    numbers: RwLock<HashMap<String, u64>>,
    /// Every queue by number, and its part on this node if that keeps it.
    queues: RwLock<HashMap<u64, Option<Arc<Queue>>>>,
    recovered: Mutex<Recovered>,
}

impl Catalogue {
    pub(super) fn new(recovered: Recovered) -> Self {
        Self {
            numbers: RwLock::default(),
            queues: RwLock::default(),
            recovered: Mutex::new(recovered),
        }
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.numbers.read().get(name).copied()
    }

    fn kept(&self, number: u64) -> Option<Arc<Queue>> {
        self.queues.read().get(&number)?.clone()
    }
}

impl Node {
    /// The peer that leads the queue called `name`, or `None` if this node does. A request that has
    /// been `relayed` once goes no further.
    pub(crate) async fn locate(
        &self,
        name: &str,
        relayed: bool,
    ) -> Result<Option<Arc<Peer>>, Fault> {
        let (name, _) = split_name(name)?;
        if self.catalogue.number(name).is_none() {
            self.sync().await?;
        }
        let number = self.catalogue.number(name).ok_or_else(|| no_such_queue(name))?;
        self.locate_number(number, relayed)
            .ok_or_else(|| self.mesh().leaderless(&format!("queue \"{name}\"")))
    }

    /// As [`locate`](Self::locate), with `None` for a queue that has no leader.
    pub(crate) fn locate_number(&self, number: u64, relayed: bool) -> Option<Option<Arc<Peer>>> {
        // A node that is alone is about to lead, so requests may as well wait for that.
        if self
            .catalogue
            .kept(number)
            .is_some_and(|queue| self.mesh().is_alone() || queue.group.led_term().is_some())
        {
            return Some(None);
        }
        self.mesh().leader_of(number).filter(|_| !relayed).map(|(peer, _)| Some(peer))
    }

    /// The queue that `name` names, and which side of it, if this node keeps it.
    pub(crate) fn queue(&self, name: &str) -> Result<(Arc<Queue>, Side), Fault> {
        let (name, side) = split_name(name)?;
        let queue = self.catalogue.number(name).and_then(|number| self.catalogue.kept(number));
        queue.map(|queue| (queue, side)).ok_or_else(|| no_such_queue(name))
    }

    pub(crate) fn queue_numbered(&self, number: u64) -> Option<Arc<Queue>> {
        self.catalogue.kept(number)
    }

    /// The Raft group with this id, if this node runs it.
    pub(crate) fn group(&self, id: u64) -> Option<Arc<Consensus>> {
        match id {
            meta::GROUP => Some(Arc::clone(&self.meta)),
            _ => self.catalogue.kept(id).map(|queue| Arc::clone(&queue.group)),
        }
    }

    /// Whether the queue with this number still exists.
    pub(crate) fn has_queue(&self, number: u64) -> bool {
        self.catalogue.queues.read().contains_key(&number)
    }

    /// The numbers of all queues.
    pub(crate) fn queue_numbers(&self) -> Vec<u64> {
        self.catalogue.queues.read().keys().copied().collect()
    }

    /// The queues that this node keeps.
    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        self.catalogue.queues.read().values().flatten().cloned().collect()
    }

    /// Acts on the registry as it changes, until the node stops. It begins only once the registry
    /// is known to be current, so that no queue that was deleted meanwhile comes back.
    pub(crate) async fn follow_registry(self: Arc<Self>) {
        let current = async {
            loop {
                // Until then, the roster may name peers that `cluster.peers` does not.
                self.follow_roster();
                match self.read_index().await {
                    Ok(index)
                        if timeout(10 * PULSE, self.meta.wait_applied(index)).await.is_ok() =>
                    {
                        return;
                    }
                    _ => _ = timeout(PULSE, self.meta.lead_changes(self.meta.led_term())).await,
                }
            }
        };
        let mut going = self.stopping.run_until_cancelled(current).await.is_some();
        while going {
            let index = self.meta.applied();
            if let Err(error) = self.catch_up().await {
                return drop(self.fail(error));
            }
            self.agreement.caught_up.send_replace(index);
            going = matches!(
                self.stopping.run_until_cancelled(self.meta.wait_applied(index + 1)).await,
                Some(Ok(()))
            );
        }
    }

    pub(super) async fn stop_queues(&self) {
        let queues = std::mem::take(&mut *self.catalogue.queues.write());
        let stop = |queue: Arc<Queue>| async move { queue.stop().await };
        stream::iter(queues.into_values().flatten().collect::<Vec<_>>())
            .for_each_concurrent(AT_ONCE, stop)
            .await;
    }

    /// Starts, redefines and stops queues as the registry has changed.
    async fn catch_up(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut news = self.meta.replica().lock().machine.take_news();
        let profiles = self.meta.read(|registry| {
            self.mesh().format.store(registry.format(), Relaxed);
            if news.keys {
                self.keyring.replace(registry.keys().values().cloned());
            }
            self.tokens.follow(registry, &news.throttles);
            let throttles = news.throttles.iter().filter_map(|name| registry.throttles().get(name));
            news.queues.extend(throttles.flat_map(|named| named.queues().cloned()));
            let profile = |name: String| {
                let definition = registry.queue(&name)?;
                Ok((name, definition.map(|one| Profile::new(one, registry, &self.config))))
            };
            news.queues.into_iter().map(profile).collect::<io::Result<Vec<_>>>()
        })?;
        if news.roster {
            self.follow_roster();
        }

        let (catalogue, mut new) = (&self.catalogue, Vec::new());
        for (name, profile) in profiles {
            let number = profile.as_ref().map(|profile| profile.definition.number);
            if let Some(deleted) = catalogue.number(&name).filter(|known| Some(*known) != number) {
                self.drop_queue(&name, deleted).await;
            }
            let Some((profile, number)) = profile.zip(number) else { continue };
            if profile.definition.placement.left == Some(self.mesh().me) {
                self.drop_copy(name, number).await;
                continue;
            }
            match catalogue.kept(number) {
                Some(queue) => queue.redefine(profile),
                None => new.push((catalogue.recovered.lock().remove(&number), profile)),
            }
        }
        let start = |(recovered, profile)| self.clone().list_queue(recovered, profile);
        stream::iter(new).map(Ok).try_for_each_concurrent(AT_ONCE, start).await?;
        // What is left belongs to queues that were deleted or moved while the node was away.
        catalogue.recovered.lock().drain().for_each(|(group, _)| self.log.remove_group(group));
        Ok(())
    }

    async fn drop_queue(&self, name: &str, number: u64) {
        self.catalogue.numbers.write().remove(name);
        let queue = self.catalogue.queues.write().remove(&number).flatten();
        if let Some(queue) = queue {
            queue.stop().await;
            self.log.remove_group(number);
        }
    }

    /// Notes a queue that has moved to other nodes, and deletes what this one has of it.
    async fn drop_copy(&self, name: String, number: u64) {
        let queue = self.catalogue.queues.write().insert(number, None).flatten();
        if let Some(queue) = queue {
            queue.stop().await;
            self.log.remove_group(number);
            tracing::info!(queue = name, "deleted its copy of a queue that has moved");
        }
        self.catalogue.numbers.write().insert(name, number);
    }

    /// Notes a queue, and starts it if this node keeps it. One that it has data of it keeps in any
    /// case, since the group may need this member until it has let it go.
    async fn list_queue(
        self: Arc<Self>,
        recovered: Option<RecoveredGroup>,
        profile: Profile,
    ) -> anyhow::Result<()> {
        let (name, number) = (profile.definition.name.clone(), profile.definition.number);
        let is_kept = recovered.is_some()
            || profile.definition.placement.nodes.contains(&self.mesh().node_id);
        if is_kept && self.log.is_removed(number) {
            // The queue has come back, and only a checkpoint ends the copy that was deleted.
            let checkpoint = self.stopping.run_until_cancelled(self.host.housekeeper.checkpoint());
            let Some(()) = checkpoint.await else { return Ok(()) };
        }
        let queue = match is_kept {
            true => Some(
                self.start_queue(recovered, profile)
                    .await
                    .with_context(|| format!("cannot start queue {name}"))?,
            ),
            false => None,
        };
        self.catalogue.queues.write().insert(number, queue);
        self.catalogue.numbers.write().insert(name, number);
        Ok(())
    }

    async fn start_queue(
        self: &Arc<Self>,
        recovered: Option<RecoveredGroup>,
        profile: Profile,
    ) -> anyhow::Result<Arc<Queue>> {
        let machine = QueueMachine::new(self.live_bytes.clone());
        let replica = match recovered {
            Some(_) => spawn_blocking(move || recover(machine, recovered)).await??,
            None => recover(machine, None)?,
        };
        let (definition, mesh) = (&profile.definition, self.mesh());
        let group = Group::start(definition.number, &self.host, replica).await?;
        // Where nobody else could lead, there is no need to wait for the overseer.
        let founds = group.is_blank() && definition.placement.leader == mesh.node_id;
        if founds || group.outlook().voters().eq([mesh.me]) {
            group.stand(&definition.placement.founders).await;
        }
        Ok(Queue::start(self.clone(), group, profile))
    }
}

/// The queue and the side that `name` names.
pub(crate) fn split_name(name: &str) -> Result<(&str, Side), Fault> {
    limits::check_queue(name).map_err(Fault::invalid)?;
    Ok(name.strip_suffix(limits::DLQ_SUFFIX).map_or((name, Side::Main), |base| (base, Side::Dead)))
}

pub(crate) fn no_such_queue(name: &str) -> Fault {
    let message =
        format!("queue \"{name}\" does not exist; create it with `fila queue create {name}`");
    Fault::refused(Code::NOT_FOUND, message)
}

//! The queues that a node knows of, those that it keeps, and who leads each.

use std::{collections::BTreeMap, sync::Arc};

use felix_fila_wire::fila::{Code, WireError, limits};
use fila_core::Side;
use fila_replication::Peer;
use foldhash::HashMap;
use parking_lot::RwLock;

use crate::{meta::Meta, queue::Queue};

/// The reconciler keeps it in step with the registry.
pub(crate) struct Catalog {
    meta: Arc<Meta>,
    numbers: RwLock<HashMap<String, u64>>,
    /// Every queue by number, and its part on this node if that keeps it.
    queues: RwLock<BTreeMap<u64, Option<Arc<Queue>>>>,
}

impl Catalog {
    pub(crate) fn new(meta: Arc<Meta>) -> Arc<Self> {
        Arc::new(Self { meta, numbers: RwLock::default(), queues: RwLock::default() })
    }

    /// The peer that leads the queue called `name`, or `None` if this node does. A request that has
    /// been `relayed` once goes no further.
    pub(crate) async fn locate(
        &self,
        name: &str,
        relayed: bool,
    ) -> Result<Option<Arc<Peer>>, WireError> {
        let (name, _) = split_name(name)?;
        if self.number(name).is_none() {
            self.meta.sync().await?;
        }
        let number = self.number(name).ok_or_else(|| no_such_queue(name))?;
        self.locate_number(number, relayed)
            .ok_or_else(|| self.meta.mesh.leaderless(number, &format!("queue \"{name}\"")))
    }

    /// As [`locate`](Self::locate), with `None` for a queue that has no leader.
    pub(crate) fn locate_number(&self, number: u64, relayed: bool) -> Option<Option<Arc<Peer>>> {
        let mesh = &self.meta.mesh;
        // A node that is alone is about to lead, so requests may as well wait for that.
        let leads = |queue: Arc<Queue>| mesh.is_alone() || queue.group.led_term().is_some();
        if self.kept(number).is_some_and(leads) {
            return Some(None);
        }
        mesh.leader_of(number).filter(|_| !relayed).map(|(peer, _)| Some(peer))
    }

    /// The queue that `name` names, and which side of it, if this node keeps it.
    pub(crate) fn queue(&self, name: &str) -> Result<(Arc<Queue>, Side), WireError> {
        let (name, side) = split_name(name)?;
        let queue = self.number(name).and_then(|number| self.kept(number));
        queue.map(|queue| (queue, side)).ok_or_else(|| no_such_queue(name))
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.numbers.read().get(name).copied()
    }

    /// The queue with this number, if this node keeps it.
    pub(crate) fn kept(&self, number: u64) -> Option<Arc<Queue>> {
        self.queues.read().get(&number)?.clone()
    }

    /// Whether the queue with this number still exists.
    pub(crate) fn contains(&self, number: u64) -> bool {
        self.queues.read().contains_key(&number)
    }

    /// The numbers of all queues.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.queues.read().keys().copied().collect()
    }

    /// How many queues have no leader that this node reaches.
    pub(crate) fn leaderless(&self) -> usize {
        self.numbers().into_iter().filter(|it| self.locate_number(*it, false).is_none()).count()
    }

    /// The queues that this node keeps.
    pub(crate) fn all_kept(&self) -> Vec<Arc<Queue>> {
        self.queues.read().values().flatten().cloned().collect()
    }

    /// Lists a queue, with this node's part of it. Gives the part that it had before.
    pub(crate) fn insert(
        &self,
        name: String,
        number: u64,
        queue: Option<Arc<Queue>>,
    ) -> Option<Arc<Queue>> {
        let old = self.queues.write().insert(number, queue).flatten();
        self.numbers.write().insert(name, number);
        old
    }

    /// Forgets a queue, and gives this node's part of it.
    pub(crate) fn remove(&self, name: &str) -> Option<Arc<Queue>> {
        let number = self.numbers.write().remove(name)?;
        self.queues.write().remove(&number).flatten()
    }

    /// Lets go of every queue that this node keeps, and gives them.
    pub(crate) fn take_all(&self) -> Vec<Arc<Queue>> {
        std::mem::take(&mut *self.queues.write()).into_values().flatten().collect()
    }
}

/// The queue and the side that `name` names.
pub fn split_name(name: &str) -> Result<(&str, Side), WireError> {
    limits::check_queue(name).map_err(WireError::invalid)?;
    Ok(name.strip_suffix(limits::DLQ_SUFFIX).map_or((name, Side::Main), |base| (base, Side::Dead)))
}

pub(crate) fn no_such_queue(name: &str) -> WireError {
    let message =
        format!("queue \"{name}\" does not exist; create it with `fila queue create {name}`");
    WireError::refused(Code::NOT_FOUND, message)
}

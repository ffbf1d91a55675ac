//! The queues and topics that a node knows of, those that it keeps, and who leads each.

use std::{collections::BTreeMap, sync::Arc};

use felix_fila_wire::fila::{Code, WireError, limits};
use fila_core::Side;
use fila_replication::{Consensus, Peer};
use foldhash::HashMap;
use parking_lot::RwLock;

use crate::{
    meta::Meta,
    queue::Queue,
    registry::{Placement, Registry},
    topic::Topic,
};

/// A queue or a topic that this node keeps.
#[derive(Clone)]
pub(crate) enum Part {
    Queue(Arc<Queue>),
    Topic(Arc<Topic>),
}

impl Part {
    pub(crate) fn group(&self) -> &Arc<Consensus> {
        match self {
            Self::Queue(queue) => &queue.group,
            Self::Topic(topic) => &topic.group,
        }
    }

    pub(crate) fn placement(&self) -> Placement {
        match self {
            Self::Queue(queue) => queue.config().definition.placement.clone(),
            Self::Topic(topic) => topic.config().placement.clone(),
        }
    }

    /// Waits until its leader has taken over, if that is this node.
    pub(crate) async fn wait_led(&self) -> Result<(), WireError> {
        match self {
            Self::Queue(queue) => queue.report(Side::Main).await.map(drop),
            Self::Topic(topic) => topic.wait_led().await,
        }
    }

    /// Stops its task, and waits for that.
    pub(crate) async fn stop(&self) {
        match self {
            Self::Queue(queue) => queue.stop().await,
            Self::Topic(topic) => topic.stop().await,
        }
    }
}

/// The reconciler keeps it in step with the registry.
pub(crate) struct Catalog {
    meta: Arc<Meta>,
    numbers: RwLock<HashMap<String, u64>>,
    /// Every queue and topic by number, and its part on this node if that keeps it.
    queues: RwLock<BTreeMap<u64, Option<Part>>>,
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
        self.locate_named("queue", split_name(name)?.0, relayed).await
    }

    /// The same for a topic.
    pub(crate) async fn locate_topic(
        &self,
        name: &str,
        relayed: bool,
    ) -> Result<Option<Arc<Peer>>, WireError> {
        limits::check_name("topic", name).map_err(WireError::invalid)?;
        self.locate_named("topic", name, relayed).await
    }

    async fn locate_named(
        &self,
        kind: &str,
        name: &str,
        relayed: bool,
    ) -> Result<Option<Arc<Peer>>, WireError> {
        if self.number(name).is_none() {
            Box::pin(self.meta.sync()).await?;
        }
        let number = self.number(name).ok_or_else(|| missing(kind, name))?;
        self.locate_number(number, relayed)
            .ok_or_else(|| self.meta.mesh.leaderless(number, &format!("{kind} \"{name}\"")))
    }

    /// As [`locate`](Self::locate), with `None` for a queue that has no leader.
    pub(crate) fn locate_number(&self, number: u64, relayed: bool) -> Option<Option<Arc<Peer>>> {
        let mesh = &self.meta.mesh;
        // A node that is alone is about to lead, so requests may as well wait for that.
        let leads = |part: Part| mesh.is_alone() || part.group().led_term().is_some();
        if self.part(number).is_some_and(leads) {
            return Some(None);
        }
        mesh.leader_of(number).filter(|_| !relayed).map(|(peer, _)| Some(peer))
    }

    /// The queue that `name` names, and which side of it, if this node keeps it.
    pub(crate) fn queue(&self, name: &str) -> Result<(Arc<Queue>, Side), WireError> {
        let (name, side) = split_name(name)?;
        match self.number(name).and_then(|number| self.part(number)) {
            Some(Part::Queue(queue)) => Ok((queue, side)),
            Some(Part::Topic(_)) => Err(is_a_topic(name)),
            None => Err(no_such_queue(name)),
        }
    }

    /// The topic called `name`, if this node keeps it.
    pub(crate) fn topic(&self, name: &str) -> Result<Arc<Topic>, WireError> {
        match self.number(name).and_then(|number| self.part(number)) {
            Some(Part::Topic(topic)) => Ok(topic),
            _ => Err(self.meta.read(|registry| no_such_topic(registry, name))),
        }
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.numbers.read().get(name).copied()
    }

    /// The queue with this number, if this node keeps it.
    pub(crate) fn kept(&self, number: u64) -> Option<Arc<Queue>> {
        if let Part::Queue(queue) = self.part(number)? { Some(queue) } else { None }
    }

    /// The queue or topic with this number, if this node keeps it.
    pub(crate) fn part(&self, number: u64) -> Option<Part> {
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
        let queue = |part| if let Part::Queue(queue) = part { Some(queue) } else { None };
        self.parts().into_iter().filter_map(queue).collect()
    }

    /// The queues and topics that this node keeps.
    pub(crate) fn parts(&self) -> Vec<Part> {
        self.queues.read().values().flatten().cloned().collect()
    }

    /// Lists a queue, with this node's part of it. Gives the part that it had before.
    pub(crate) fn insert(&self, name: String, number: u64, queue: Option<Part>) -> Option<Part> {
        let old = self.queues.write().insert(number, queue).flatten();
        self.numbers.write().insert(name, number);
        old
    }

    /// Forgets a queue, and gives this node's part of it.
    pub(crate) fn remove(&self, name: &str) -> Option<Part> {
        let number = self.numbers.write().remove(name)?;
        self.queues.write().remove(&number).flatten()
    }

    /// Lets go of every queue that this node keeps, and gives them.
    pub(crate) fn take_all(&self) -> Vec<Part> {
        std::mem::take(&mut *self.queues.write()).into_values().flatten().collect()
    }
}

/// The queue and the side that `name` names.
pub fn split_name(name: &str) -> Result<(&str, Side), WireError> {
    limits::check_queue(name).map_err(WireError::invalid)?;
    Ok(name.strip_suffix(limits::DLQ_SUFFIX).map_or((name, Side::Main), |base| (base, Side::Dead)))
}

pub(crate) fn no_such_queue(name: &str) -> WireError {
    missing("queue", name)
}

pub(crate) fn no_such_topic(registry: &Registry, name: &str) -> WireError {
    match registry.queue(name) {
        Some(_) => {
            WireError::refused(Code::NOT_FOUND, format!("\"{name}\" is a queue, not a topic"))
        }
        None => missing("topic", name),
    }
}

pub(crate) fn is_a_topic(name: &str) -> WireError {
    let message = format!("\"{name}\" is a topic, not a queue; see `fila topic --help`");
    WireError::refused(Code::NOT_FOUND, message)
}

fn missing(kind: &str, name: &str) -> WireError {
    let message =
        format!("{kind} \"{name}\" does not exist; create it with `fila {kind} create {name}`");
    WireError::refused(Code::NOT_FOUND, message)
}

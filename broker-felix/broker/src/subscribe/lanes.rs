//! The writer lanes, and which subscription goes to which.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use felix_core::Subscriber;
use felix_fila_config::choice;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::stats::SubscriberStats;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::durable::Control;

choice! {
    /// How a subscription is given its writer lane.
    pub enum LaneShard {
        /// The least used lane on its connection's thread.
        Auto = "auto",
        /// By a hash of the subscription's id.
        SubscriberIdHash = "subscriber_id_hash",
        /// By a hash of its connection's id.
        ConnectionIdHash = "connection_id_hash",
        /// Each lane in turn.
        RoundRobinPin = "round_robin_pin",
    }
}

/// How many writer lanes there are, and who gets which.
#[derive(Debug, Clone, Copy)]
pub struct LaneSettings {
    /// At least one.
    pub count: usize,
    /// How a subscription is given its lane.
    pub shard: LaneShard,
    /// The most subscriptions on all of them.
    pub max_subscriptions: usize,
}

type Work = BoxFuture<'static, ()>;

/// A lane is one task that serves whichever of its subscriptions can be written to, so one that
/// cannot holds up no other.
pub(crate) struct Lanes {
    lanes: Vec<mpsc::UnboundedSender<Work>>,
    shard: LaneShard,
    threads: usize,
    max_subscriptions: usize,
    assigned: Mutex<Assigned>,
}

/// The ids of durable subscriptions start here, far above the hub's.
const DURABLE_IDS: u64 = 1 << 48;

/// A subscription of either kind.
#[derive(Clone)]
pub(super) enum Member {
    Memory(Arc<Subscriber>),
    Durable(Arc<Control>),
}

struct Assigned {
    /// Each subscriber, with its connection and its lane.
    members: BTreeMap<u64, (Member, u64, usize)>,
    load: Vec<usize>,
    turn: usize,
}

impl Lanes {
    /// Starts the lanes, spread over the threads of `io`.
    pub(crate) fn start(
        LaneSettings { count, shard, max_subscriptions }: LaneSettings,
        io: &[Handle],
    ) -> Self {
        let start = |index: usize| {
            let (lane, arrivals) = mpsc::unbounded_channel();
            io[index % io.len()].spawn(run(arrivals));
            lane
        };
        let assigned = Assigned { members: BTreeMap::new(), load: vec![0; count], turn: 0 };
        Self {
            lanes: (0..count).map(start).collect(),
            shard,
            threads: io.len(),
            max_subscriptions,
            assigned: assigned.into(),
        }
    }

    pub(super) fn spawn(&self, lane: usize, work: impl Future<Output = ()> + Send + 'static) {
        let _ = self.lanes[lane].send(Box::pin(work));
    }

    /// Refuses a new subscription if there are as many as there may be.
    pub(super) fn check_room(&self) -> Result<(), RequestError> {
        let most = self.max_subscriptions;
        if self.assigned.lock().members.len() >= most {
            let why = format!("the broker has max_subscriptions ({most}) already");
            return Err(RequestError::refused(Code::LimitReached, why));
        }
        Ok(())
    }

    pub(crate) fn subscribers(&self) -> Vec<Arc<Subscriber>> {
        let in_memory = |(member, ..): &(Member, u64, usize)| match member {
            Member::Memory(subscriber) => Some(subscriber.clone()),
            Member::Durable(_) => None,
        };
        self.assigned.lock().members.values().filter_map(in_memory).collect()
    }

    /// Counts `member` until it is removed, and gives its id and its lane.
    pub(super) fn assign(&self, connection: u64, member: Member) -> (u64, usize) {
        let (mut assigned, count) = (self.assigned.lock(), self.lanes.len());
        let id = match &member {
            Member::Memory(subscriber) => subscriber.id(),
            Member::Durable(_) => DURABLE_IDS + assigned.turn as u64,
        };
        let hash = |id: u64| (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % count;
        let is_elsewhere = |lane| lane % self.threads != connection as usize % self.threads;
        let lane = match self.shard {
            LaneShard::SubscriberIdHash => hash(id),
            LaneShard::ConnectionIdHash => hash(connection),
            LaneShard::RoundRobinPin => assigned.turn % count,
            LaneShard::Auto => (0..count)
                .min_by_key(|&lane| (is_elsewhere(lane), assigned.load[lane]))
                .unwrap_or(0),
        };
        assigned.turn += 1;
        assigned.load[lane] += 1;
        assigned.members.insert(id, (member, connection, lane));
        (id, lane)
    }

    pub(super) fn remove(&self, id: u64) {
        let mut assigned = self.assigned.lock();
        if let Some((_, _, lane)) = assigned.members.remove(&id) {
            assigned.load[lane] -= 1;
        }
    }

    /// How many subscribers there are, and the `rows` that are furthest behind.
    pub(crate) fn stats(&self, rows: usize) -> (u64, Vec<SubscriberStats>) {
        let assigned = self.assigned.lock();
        let count = assigned.members.len() as u64;
        let members: Vec<_> = assigned
            .members
            .iter()
            .take_while(|_| rows > 0)
            .map(|(id, it)| (*id, it.clone()))
            .collect();
        drop(assigned);
        let row = |(id, (member, connection, lane)): (u64, (Member, u64, usize))| {
            let mut row = match member {
                Member::Memory(subscriber) => subscriber.stats(),
                Member::Durable(control) => control.stats(),
            };
            (row.id, row.connection, row.lane) = (id, connection, lane as u64);
            row
        };
        let mut listed: Vec<_> = members.into_iter().map(row).collect();
        listed.sort_by_key(|row| Reverse(row.backlog));
        listed.truncate(rows);
        (count, listed)
    }
}

async fn run(mut arrivals: mpsc::UnboundedReceiver<Work>) {
    let mut senders = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            arrival = arrivals.recv() => match arrival {
                Some(sender) => senders.push(sender),
                None => return,
            },
            Some(()) = senders.next() => {}
        }
    }
}

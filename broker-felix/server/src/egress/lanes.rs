//! The writer lanes, and which subscription goes to which.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use felix_core::Subscriber;
use felix_fila_quic::Runtimes;
use felix_fila_wire::felix::stats::SubscriberStats;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Config;
use crate::config::LaneShard;

type Work = BoxFuture<'static, ()>;

/// A lane is one task that serves whichever of its subscriptions can be written to, so one that
/// cannot holds up no other.
pub(crate) struct Lanes {
    lanes: Vec<mpsc::UnboundedSender<Work>>,
    shard: LaneShard,
    threads: usize,
    roster: Mutex<Roster>,
}

struct Roster {
    /// Each subscriber, with its connection and its lane.
    members: BTreeMap<u64, (Arc<Subscriber>, u64, usize)>,
    load: Vec<usize>,
    turn: usize,
}

impl Lanes {
    /// Starts the lanes, spread over the `threads` runtimes of `io`.
    pub(crate) fn start(config: &Config, io: &Runtimes, threads: usize) -> Self {
        let start = |index| {
            let (lane, arrivals) = mpsc::unbounded_channel();
            io.pick(index).spawn(run(arrivals));
            lane
        };
        let single = config.subscriber_single_writer_per_conn;
        Self {
            lanes: (0..config.lanes()).map(start).collect(),
            shard: if single { LaneShard::ConnectionIdHash } else { config.subscriber_lane_shard },
            threads: threads.max(1),
            roster: Mutex::new(Roster {
                members: BTreeMap::new(),
                load: vec![0; config.lanes()],
                turn: 0,
            }),
        }
    }

    /// Gives `subscriber` a lane for good, which runs `work`.
    pub(super) fn add(
        &self,
        connection: u64,
        subscriber: &Arc<Subscriber>,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let _ = self.lanes[self.enrol(connection, subscriber)].send(Box::pin(work));
    }

    /// Counts `subscriber` until it is removed, and picks its lane.
    pub(crate) fn enrol(&self, connection: u64, subscriber: &Arc<Subscriber>) -> usize {
        let (mut roster, count) = (self.roster.lock(), self.lanes.len());
        let hash = |id: u64| (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % count;
        let is_elsewhere = |lane| lane % self.threads != connection as usize % self.threads;
        let lane = match self.shard {
            LaneShard::SubscriberIdHash => hash(subscriber.id()),
            LaneShard::ConnectionIdHash => hash(connection),
            LaneShard::RoundRobinPin => roster.turn % count,
            LaneShard::Auto => {
                (0..count).min_by_key(|&lane| (is_elsewhere(lane), roster.load[lane])).unwrap_or(0)
            }
        };
        roster.turn += 1;
        roster.load[lane] += 1;
        roster.members.insert(subscriber.id(), (subscriber.clone(), connection, lane));
        lane
    }

    pub(crate) fn remove(&self, subscriber: &Subscriber) {
        let mut roster = self.roster.lock();
        if let Some((_, _, lane)) = roster.members.remove(&subscriber.id()) {
            roster.load[lane] -= 1;
        }
    }

    /// How many subscribers there are, and the `rows` that are furthest behind.
    pub(crate) fn stats(&self, rows: usize) -> (u64, Vec<SubscriberStats>) {
        let roster = self.roster.lock();
        let count = roster.members.len() as u64;
        let members: Vec<_> = roster.members.values().take_while(|_| rows > 0).cloned().collect();
        drop(roster);
        let row = |(subscriber, connection, lane): (Arc<Subscriber>, u64, usize)| {
            let mut row = subscriber.stats();
            (row.connection, row.lane) = (connection, lane as u64);
            row
        };
        let mut listed: Vec<_> = members.into_iter().map(row).collect();
        listed.sort_by_key(|row| Reverse(row.backlog));
        listed.truncate(rows);
        (count, listed)
    }
}

async fn run(mut arrivals: mpsc::UnboundedReceiver<Work>) {
    let mut couriers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            arrival = arrivals.recv() => match arrival {
                Some(courier) => couriers.push(courier),
                None => return,
            },
            Some(()) = couriers.next() => {}
        }
    }
}

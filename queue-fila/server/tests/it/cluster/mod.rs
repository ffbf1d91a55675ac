//! Clusters of real processes. Each has loopback addresses of its own, so ports can be fixed.

mod brokers;
mod failures;
mod following;
mod healing;
mod jobs;
mod members;
mod service;
mod throttles;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use felix_fila::fila::{Client, NodeReport, NodeState, QueueSettings};
use felix_fila_harness::{Broker, BrokerBuilder, PATIENCE};
use tokio::task::JoinHandle;

use crate::sdk_support::*;

struct Cluster {
    net: String,
    nodes: BTreeMap<u64, Broker>,
}

impl Cluster {
    fn empty() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let net = format!("127.{}.{}", 1 + std::process::id() % 250, NEXT.fetch_add(1, SeqCst));
        Self { net, nodes: BTreeMap::new() }
    }

    /// `count` ready nodes with [`QUEUE`], and a client of all of them.
    async fn start(count: u64) -> (Self, Client) {
        let mut cluster = Self::empty();
        for id in (1..=count).rev() {
            cluster.nodes.insert(id, cluster.setup(id, count).spawn());
        }
        cluster.nodes.values_mut().for_each(Broker::wait_until_ready);
        let client = cluster.client().await;
        client.admin().create_queue(QUEUE, patient()).await.unwrap();
        (cluster, client)
    }

    /// Node `id`, which lists nodes 1 to `count` as its peers.
    fn setup(&self, id: u64, count: u64) -> BrokerBuilder {
        Broker::fila(env!("CARGO_BIN_EXE_fila"))
            .env("FILA_SERVER_LISTEN_ADDR", self.addr(id))
            .env("FILA_CLUSTER_NODE_ID", id.to_string())
            .env("FILA_CLUSTER_LISTEN_ADDR", self.peer_addr(id))
            .env("FILA_CLUSTER_PEERS", self.peers(count))
            .env("FILA_STORAGE_SEGMENT_SIZE", "64KiB")
    }

    fn addr(&self, id: u64) -> String {
        format!("{}.{id}:25555", self.net)
    }

    fn peer_addr(&self, id: u64) -> String {
        format!("{}.{id}:25557", self.net)
    }

    fn peers(&self, count: u64) -> String {
        (1..=count).map(|id| format!("{id}={}", self.peer_addr(id))).collect::<Vec<_>>().join(",")
    }

    fn node(&mut self, id: u64) -> &mut Broker {
        self.nodes.get_mut(&id).unwrap()
    }

    async fn client(&self) -> Client {
        let addrs = self.nodes.keys().map(|id| self.addr(*id)).collect::<Vec<_>>().join(",");
        eventually(async || Client::builder().addr(&addrs).timeout(PATIENCE).connect().await.ok())
            .await
    }

    async fn client_of(&self, id: u64) -> Client {
        connect(self.addr(id).parse().unwrap(), PATIENCE).await
    }

    async fn impatient_client_of(&self, id: u64) -> Client {
        connect(self.addr(id).parse().unwrap(), Duration::from_secs(3)).await
    }

    fn others(&self, id: u64) -> Vec<u64> {
        self.nodes.keys().copied().filter(|other| *other != id).collect()
    }
}

fn patient() -> QueueSettings {
    QueueSettings::new().visibility_timeout(HOUR)
}

async fn status_when(client: &Client, holds: impl Fn(&[NodeReport]) -> bool) -> Vec<NodeReport> {
    eventually(async || client.admin().cluster_status().await.ok().filter(|nodes| holds(nodes)))
        .await
}

async fn all_up(client: &Client, count: usize) -> Vec<NodeReport> {
    status_when(client, |nodes| {
        nodes.len() == count && nodes.iter().all(|node| node.state == NodeState::Up)
    })
    .await
}

/// The node that leads the only queue.
async fn leader(client: &Client) -> u64 {
    let nodes =
        status_when(client, |nodes| nodes.iter().map(|node| node.queues_led).sum::<u64>() == 1)
            .await;
    nodes.iter().find(|node| node.queues_led == 1).unwrap().id
}

/// Enqueues and consumes numbers until it is finished. No call may fail.
struct Load {
    stop: Arc<AtomicBool>,
    acked: Arc<AtomicUsize>,
    producer: JoinHandle<usize>,
    consumer: JoinHandle<()>,
    seen: Arc<parking_lot::Mutex<Vec<usize>>>,
}

impl Load {
    fn start(client: &Client) -> Self {
        let (stop, acked, seen): (
            Arc<AtomicBool>,
            Arc<AtomicUsize>,
            Arc<parking_lot::Mutex<Vec<_>>>,
        ) = Default::default();
        let producer = tokio::spawn({
            let (client, stop, acked) = (client.clone(), stop.clone(), acked.clone());
            async move {
                let mut next = 0;
                while !stop.load(SeqCst) {
                    for result in
                        client.enqueue_batch(QUEUE, (next..next + 10).map(|n| n.to_string())).await
                    {
                        result.unwrap();
                    }
                    next += 10;
                    while next >= acked.load(SeqCst) + 20 {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                    }
                }
                next
            }
        });
        let consumer = tokio::spawn({
            let (client, acked, seen) = (client.clone(), acked.clone(), seen.clone());
            async move {
                let mut consumer = client.consume(QUEUE).prefetch(20).await.unwrap();
                loop {
                    let delivery = next(&mut consumer).await;
                    let number = number(delivery.payload());
                    match delivery.ack().await {
                        Ok(()) => seen.lock().push(number),
                        // Only on a machine so slow that the consumer missed its grace.
                        Err(felix_fila::fila::SettleError::LeaseLost) => continue,
                        Err(error) => panic!("{error}"),
                    }
                    acked.fetch_add(1, SeqCst);
                }
            }
        });
        Self { stop, acked, producer, consumer, seen }
    }

    /// Waits until more messages have gone all the way.
    async fn flows(&self) {
        let target = self.acked.load(SeqCst) + 30;
        eventually(async || {
            assert!(!self.producer.is_finished() && !self.consumer.is_finished(), "a call failed");
            (self.acked.load(SeqCst) >= target).then_some(())
        })
        .await;
    }

    /// Checks that each message was enqueued and acked exactly once.
    async fn finish(self, client: &Client) {
        self.flows().await;
        self.stop.store(true, SeqCst);
        let sent = self.producer.await.unwrap();
        eventually(async || (self.acked.load(SeqCst) >= sent).then_some(())).await;
        wait_for_counts(client, 0, 0).await;
        self.consumer.abort();
        let mut seen = self.seen.lock().clone();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..sent));
    }
}

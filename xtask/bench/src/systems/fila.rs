//! Fila at its defaults, through the SDK, with one call for each enqueue and each ack.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila::fila::{Client, NewMessage, QueueSettings, Selector, Throttle};
use felix_fila_harness::{Broker, PATIENCE};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

use super::site::free_addrs;
use super::{Server, Site, Tasks, confirm};
use crate::flow::Flow;
use crate::workload::{
    BEFORE_BURST, HEAVY, JOB_TIME, Job, Network, SLOW_JOB_TIME, WORKERS, Workload,
};

const HOOK: &str = r#"
function on_enqueue(msg)
  return { fairness_key = msg.headers["tenant"] }
end"#;

/// Starts the nodes and makes the queues. Clients go to the node that leads the first.
pub(super) async fn start(site: &Site, nodes: usize, workload: Workload) -> Result<Server> {
    let mut server = site.server()?;
    server.brokers = match (nodes, workload.network) {
        (1, _) => vec![site.fila().start()],
        (_, Network::FarNodes) => cluster_through(site, |addr| Ok(server.links()?.tcp(addr)?))?,
        _ => cluster(site)?,
    };
    let client = connect(server.brokers[0].addr()).await?;
    let mut settings = QueueSettings::new();
    if workload.job == Job::Features {
        let throttle = Throttle::named("api").limit(1_000_000, Duration::from_secs(1));
        settings = settings.on_enqueue(HOOK).throttles([throttle.by(Selector::header("tenant"))]);
    }
    for queue in queues(workload) {
        client.admin().create_queue(&queue, settings.clone()).await?;
    }
    server.addr = server.brokers[leader(&client).await?].addr();
    Ok(server)
}

/// Three ready nodes, in the order of their ids.
pub(crate) fn cluster(site: &Site) -> Result<Vec<Broker>> {
    cluster_through(site, Ok)
}

/// The same, where `route` gives the address by which the others reach a node.
fn cluster_through(
    site: &Site,
    mut route: impl FnMut(SocketAddr) -> Result<SocketAddr>,
) -> Result<Vec<Broker>> {
    let addrs = free_addrs::<3>()?;
    let peers = (1..).zip(addrs).map(|(id, addr)| Ok(format!("{id}={}", route(addr)?)));
    let peers = peers.collect::<Result<Vec<_>>>()?;
    let spawn = |(id, addr): (u64, SocketAddr)| {
        site.fila()
            .env("FILA_CLUSTER_NODE_ID", id.to_string())
            .env("FILA_CLUSTER_LISTEN_ADDR", addr.to_string())
            .env("FILA_CLUSTER_PEERS", peers.join(","))
            .spawn()
    };
    let mut nodes: Vec<_> = (1..).zip(addrs).map(spawn).collect();
    nodes.iter_mut().for_each(Broker::wait_until_ready);
    Ok(nodes)
}

/// The position of the first node that leads a queue, once one does.
pub(crate) async fn leader(client: &Client) -> Result<usize> {
    let find = async {
        loop {
            let nodes = client.admin().cluster_status().await?;
            if let Some(leader) = nodes.iter().position(|node| node.queues_led > 0) {
                return Ok(leader);
            }
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, find).await.context("no node leads the queue")?
}

pub(super) async fn connect(addr: SocketAddr) -> Result<Client> {
    Ok(Client::connect(addr.to_string()).await?)
}

fn queues(workload: Workload) -> Vec<String> {
    (0..workload.lanes).map(|lane| format!("jobs-{lane}")).collect()
}

/// The producer and the consumers have a connection each, and neither waits for one confirmation
/// before sending more. The flow's window bounds the channels that hold those still to come.
pub(super) async fn queue(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let client = connect(server.addr).await?;
    for queue in queues(flow.workload) {
        let mut consumer = client.consume(queue).prefetch(flow.workload.window.try_into()?).await?;
        let (sent, mut unconfirmed) = unbounded_channel();
        let (client, checker, flow) = (client.clone(), flow.clone(), flow.clone());
        tasks.spawn(async move {
            let _open = client;
            while let Some(delivery) = consumer.next().await.transpose()? {
                checker.check(0, delivery.payload())?;
                // Only a failure, which ends the run, closes the channel.
                let _ = sent.send(delivery.ack());
            }
            Ok(())
        });
        tasks.spawn(async move {
            while let Some(ack) = unconfirmed.recv().await {
                ack.await?;
                flow.finish(0, 1);
            }
            Ok(())
        });
    }
    produce(connect(server.addr).await?, flow, tasks);
    Ok(())
}

/// The flow has the default key. Each job of the heavy tenant enqueues another, so `heavy` wait.
pub(super) async fn tenants(
    server: &Server,
    heavy: u64,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    const BATCH: u64 = 1000;
    let (client, queue) = (connect(server.addr).await?, queues(flow.workload).remove(0));
    let batch = || (0..BATCH).map(|_| NewMessage::new(HEAVY).fairness_key("heavy"));
    let calls = stream::iter(0..heavy / BATCH).map(|_| client.enqueue_batch(&queue, batch()));
    calls.buffered(4).flat_map(stream::iter).map_ok(drop).try_collect::<()>().await?;

    let (sent, checker) = (confirm(tasks, |_| Ok(())), flow.clone());
    let is_burst = matches!(flow.workload.job, Job::Burst(_));
    let (failed, mut failures) = unbounded_channel();
    tasks.spawn(async move { failures.recv().await.map_or(Ok(()), Err) });
    tasks.spawn(async move {
        let work = client.worker(&queue).concurrency(WORKERS).run(|job| {
            let is_heavy = job.payload() == HEAVY;
            if is_heavy {
                let _ = sent.send(client.enqueue(&queue, HEAVY).fairness_key("heavy").send());
            }
            let (checker, failed) = (checker.clone(), failed.clone());
            async move {
                // A burst is timed to the end of its jobs, and a wait to their start.
                if is_burst {
                    sleep(SLOW_JOB_TIME).await;
                }
                if !is_heavy && let Err(error) = checker.deliver(0, job.payload()) {
                    let _ = failed.send(error);
                }
                if !is_burst {
                    sleep(JOB_TIME).await;
                }
                anyhow::Ok(())
            }
        });
        Ok(work.await.map(drop)?)
    });
    if is_burst {
        sleep(BEFORE_BURST).await;
    }
    produce(connect(server.addr).await?, flow, tasks);
    Ok(())
}

fn produce(client: Client, flow: Arc<Flow>, tasks: &mut Tasks) {
    let Workload { job, window, lanes, keys, .. } = flow.workload;
    let (sent, queues) = (confirm(tasks, |_| Ok(())), queues(flow.workload));
    let tenants: Vec<_> = (0..keys).map(|key| format!("tenant-{key}")).collect();
    tasks.spawn(async move {
        loop {
            let numbers = flow.take(window).await;
            for (number, payload) in numbers.clone().zip(flow.payloads.make(numbers)) {
                let enqueue = client.enqueue(&queues[(number % lanes) as usize], payload);
                let tenant = &tenants[(number % keys) as usize];
                let enqueue = match job {
                    Job::Features => enqueue.header("tenant", tenant),
                    _ if keys > 1 => enqueue.fairness_key(tenant),
                    _ => enqueue,
                };
                let _ = sent.send(enqueue.send());
            }
        }
    });
}

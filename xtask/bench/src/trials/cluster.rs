//! What three nodes cost when one has to catch up, and when they have nothing to do.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use felix_fila::fila::{Client, NodeState, QueueSettings};
use felix_fila_harness::Broker;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::node::{MIB, Node, QUEUE, disk_bytes, plain};
use super::{Figure, figure};
use crate::systems::{Site, fila};

/// A node is down while 1 GiB is enqueued and left waiting. Enqueues go on while it catches up.
pub(super) async fn catch_up(site: &Site) -> Result<Vec<Figure>> {
    let mut nodes = fila::cluster(site)?;
    let client = Client::connect(nodes[0].addr().to_string()).await?;
    client.admin().create_queue(QUEUE, QueueSettings::new()).await?;
    let leader = Node::on(nodes.remove(fila::leader(&client).await?), 1024).await?;
    let absent = &mut nodes[0];
    absent.kill();
    leader.fill(1 << 20, plain).await?;

    absent.respawn();
    let (start, mut slowest) = (Instant::now(), Duration::ZERO);
    let serve = async {
        let admin = leader.client.admin();
        while admin.cluster_status().await?.iter().any(|node| node.state != NodeState::Up) {
            let sent = Instant::now();
            leader.fill(1, plain).await?;
            slowest = slowest.max(sent.elapsed());
            sleep(Duration::from_millis(20)).await;
        }
        anyhow::Ok(())
    };
    timeout(Duration::from_secs(600), serve).await.context("the node did not catch up")??;
    let copied = disk_bytes(&absent.setup().data_dir(), "") as f64 / MIB;
    Ok(vec![
        figure("until it is up", start.elapsed().as_secs_f64(), "s"),
        figure("on its disk by then", copied, "MiB").at_least(1024.0),
        figure("its peak memory", absent.usage().peak_rss_bytes as f64 / MIB, "MiB").at_most(512.0),
        figure("slowest enqueue meanwhile", slowest.as_secs_f64() * 1000.0, "ms"),
    ])
}

/// 1,000 queues that have each taken a message.
pub(super) async fn idle(site: &Site) -> Result<Vec<Figure>> {
    let nodes = fila::cluster(site)?;
    let client = Client::connect(nodes[0].addr().to_string()).await?;
    let create = async |n| {
        let name = format!("idle-{n}");
        client.admin().create_queue(&name, QueueSettings::new()).await?;
        client.enqueue(&name, "waiting").await?;
        anyhow::Ok(())
    };
    stream::iter(0..1000).map(Ok).try_for_each_concurrent(16, create).await?;
    sleep(Duration::from_secs(5)).await;

    let cpu = |node: &Broker| node.usage().cpu_time.as_secs_f64();
    // An election writes a vote, so a node that has written nothing has seen none.
    let syncs = || {
        let each = nodes.iter().map(|node| node.metric("fila_storage_fsync_latency_seconds_count"));
        each.sum::<Option<f64>>().context("a node does not count its syncs")
    };
    let (synced, start, before) = (syncs()?, Instant::now(), nodes.iter().map(cpu));
    let before: Vec<_> = before.collect();
    sleep(Duration::from_secs(10)).await;
    let used = nodes.iter().zip(before).map(|(node, before)| cpu(node) - before);
    let share = used.fold(0.0, f64::max) / start.elapsed().as_secs_f64() * 100.0;
    Ok(vec![
        figure("processor of the busiest node", share, "% of a core").at_most(10.0),
        figure("votes or entries synced", syncs()? - synced, "").at_most(0.0),
    ])
}

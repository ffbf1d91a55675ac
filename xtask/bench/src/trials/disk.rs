//! Whether disk use and restart time follow the live data, and what compaction does to latency.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use felix_fila::fila::{Client, NewMessage, QueueSettings};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;

use super::node::{DAY, MIB, Node, QUEUE, disk_bytes, plain};
use super::{Figure, figure};
use crate::measure::quantile;
use crate::systems::Site;

/// 5 GiB flows through, and one message in 10,000 stays.
pub(super) async fn churn(site: &Site) -> Result<Vec<Figure>> {
    const COUNT: u64 = 5 << 20;
    let node = Node::start(site, 1024, QueueSettings::new()).await?;
    let new = node.settle().await;
    let (rounds, dir, mut peak) = (COUNT.div_ceil(10_000), node.broker.setup().data_dir(), 0);
    for _ in 0..rounds {
        let shape = |message: NewMessage, n| if n == 0 { message.delay(DAY) } else { message };
        tokio::try_join!(node.fill(10_000, shape), node.drain(9999))?;
        peak = peak.max(disk_bytes(&dir, ""));
    }
    let (settled, live) = (node.settle().await / MIB, rounds as f64 * 1024.0 / MIB);
    node.expect(rounds).await?;
    Ok(vec![
        figure("an idle new node", new / MIB, "MiB").at_most(128.0),
        figure("live data", live, "MiB"),
        figure("the directory at its largest", peak as f64 / MIB, "MiB"),
        figure("the directory, settled", settled, "MiB").at_most(2.0 * live + 256.0),
    ])
}

/// A million messages wait on a node that has seen no others, and then 20 million others.
pub(super) async fn restart(site: &Site) -> Result<Vec<Figure>> {
    const WAITING: u64 = 1_000_000;
    let mut node = Node::start(site, 100, QueueSettings::new()).await?;
    node.client.admin().pause_key(QUEUE, "waiting").await?;
    node.fill(WAITING, |message, _| message.fairness_key("waiting")).await?;
    let fresh = restarts(&mut node).await;
    for _ in 0..200 {
        tokio::try_join!(node.fill(100_000, plain), node.drain(100_000))?;
    }
    let used = restarts(&mut node).await;
    node.expect(WAITING).await?;
    let cases = ["killed as traffic ends", "killed when idle"].into_iter().zip(fresh).zip(used);
    let figures = cases.flat_map(|((when, fresh), used)| {
        [
            figure(format!("{when}, no history"), fresh * 1000.0, "ms"),
            figure(format!("{when}, after 20 million"), used * 1000.0, "ms"),
            figure(format!("{when}, ratio"), used / fresh, "x").at_most(1.5),
        ]
    });
    Ok(figures.collect())
}

/// The time of a restart now, and the median of five once the node has settled.
async fn restarts(node: &mut Node) -> [f64; 2] {
    let at_once = node.restart();
    node.settle().await;
    [at_once, quantile((0..5).map(|_| node.restart()).collect(), 0.5)]
}

/// The run with the median ratio, of three.
pub(super) async fn compaction(site: &Site) -> Result<Vec<Figure>> {
    let mut runs = Vec::new();
    for _ in 0..3 {
        runs.push(compact(site).await?);
    }
    runs.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [calm, compacting, seconds] = runs[1];
    Ok(vec![
        figure("enqueue p99 without compaction", calm, "ms"),
        figure("enqueue p99 during compaction", compacting, "ms"),
        figure("length of the compaction", seconds, "s"),
        figure("ratio", compacting / calm, "x").at_most(3.0),
        figure("worst ratio of three", runs[2][1] / runs[2][0], "x"),
    ])
}

/// Purges two thirds of a backlog of 768 MiB, so that the rest is copied, beside steady enqueues.
/// Gives their p99 before the purge and while the copies are written, and how long that took.
async fn compact(site: &Site) -> Result<[f64; 3]> {
    let node = Node::start(site, 1024, QueueSettings::new()).await?;
    let key = |n| if n % 3 == 0 { "kept" } else { "purged" };
    node.fill(768 << 10, |message, n| message.fairness_key(key(n))).await?;
    node.settle().await;
    let (client, stop) = (Client::connect(node.broker.addr().to_string()).await?, Arc::default());
    client.admin().create_queue("paced", QueueSettings::new()).await?;
    let disturb = async {
        sleep(Duration::from_secs(3)).await;
        let calm_until = Instant::now();
        node.client.admin().purge(QUEUE).key("purged").await?;
        let (dir, from) = (node.broker.setup().data_dir(), Instant::now());
        let (mut copied, mut until) = (disk_bytes(&dir, ".cold"), None);
        while until.unwrap_or(from).elapsed() < Duration::from_secs(2) {
            sleep(Duration::from_millis(50)).await;
            let now = disk_bytes(&dir, ".cold");
            if std::mem::replace(&mut copied, now) < now {
                until = Some(Instant::now());
            }
        }
        AtomicBool::store(&stop, true, Relaxed);
        Ok((calm_until, from..until.context("nothing was compacted")?))
    };
    let (samples, (calm_until, busy)) = tokio::try_join!(pace(client, stop.clone()), disturb)?;
    let p99 = |within: &dyn Fn(&Instant) -> bool| {
        quantile(samples.iter().filter(|(due, _)| within(due)).map(|(_, ms)| *ms).collect(), 0.99)
    };
    let seconds = (busy.end - busy.start).as_secs_f64();
    Ok([p99(&|due| *due < calm_until), p99(&|due| busy.contains(due)), seconds])
}

/// Enqueues 1 KiB 2,000 times a second. Gives when each was due, and the milliseconds from then
/// until it was confirmed.
async fn pace(client: Client, stop: Arc<AtomicBool>) -> Result<Vec<(Instant, f64)>> {
    let (sent, mut unconfirmed) = unbounded_channel();
    // The runtime's timers are too coarse, and their error would hide part of the difference.
    let pacer = tokio::task::spawn_blocking(move || {
        let (payload, mut due) = (Bytes::from(vec![7; 1024]), Instant::now());
        while !stop.load(Relaxed) && !sent.is_closed() {
            due += Duration::from_micros(500);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = sent.send((due, client.enqueue("paced", payload.clone()).send()));
        }
        client
    });
    let mut samples = Vec::new();
    while let Some((due, enqueue)) = unconfirmed.recv().await {
        enqueue.await?;
        samples.push((due, due.elapsed().as_secs_f64() * 1000.0));
    }
    pacer.await?;
    Ok(samples)
}

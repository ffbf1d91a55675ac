//! What waiting messages and idle queues cost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use felix_fila::fila::{NewMessage, QueueSettings, Selector, Throttle};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::node::{DAY, MIB, Node, QUEUE, plain};
use super::{Figure, figure};
use crate::systems::Site;

/// Enough messages of 100 bytes to fill the cache, which is then part of the baseline.
const WARM_UP: u64 = 600_000;

/// Makes a message from its number.
type Shape = fn(NewMessage, u64) -> NewMessage;

pub(super) async fn backlog(site: &Site, count: u64) -> Result<Vec<Figure>> {
    let node = Node::start(site, 100, QueueSettings::new()).await?;
    let short = WARM_UP as f64 / node.cycle(WARM_UP).await?;
    let before = node.memory().await;
    node.fill(count, plain).await?;
    let each = (node.memory().await - before) / count as f64;
    let long = count as f64 / node.drain(count).await?;
    node.expect(0).await?;
    Ok(vec![
        figure("memory with a full cache and no backlog", before / MIB, "MiB"),
        figure("memory for each message", each, "B").at_most(48.0),
        figure("peak memory", node.broker.usage().peak_rss_bytes as f64 / MIB, "MiB"),
        figure("drain of a short queue", short / 1000.0, "k/s"),
        figure("drain of the backlog", long / 1000.0, "k/s"),
        figure("backlog to short queue", long / short, "x").at_least(0.5),
    ])
}

/// The memory for each of a million messages that use one option.
pub(super) async fn options(site: &Site) -> Result<Vec<Figure>> {
    let (none, by) = (QueueSettings::new, || Selector::header("customer"));
    let throttled = || none().throttles([Throttle::named("api").limit(1, DAY).by(by())]);
    let few: Shape = |message, n| message.header("customer", (n % 1000).to_string());
    let each: Shape = |message, n| message.header("customer", n.to_string());
    let cases: [(_, _, Shape); 8] = [
        ("plain", none(), plain),
        ("delay", none(), |message, _| message.delay(DAY)),
        ("TTL", none(), |message, _| message.ttl(DAY)),
        ("idempotency key", none(), |message, n| message.idempotency_key(n.to_string())),
        ("throttle, 1,000 buckets", throttled(), few),
        ("throttle, a bucket each", throttled(), each),
        ("ordered, 1,000 groups", none().order_by(by()), few),
        ("ordered, a group each", none().order_by(by()), each),
    ];
    let mut figures = Vec::new();
    for (what, settings, shape) in cases {
        figures.push(figure(what, each_of_a_million(site, settings, shape).await?, "B"));
    }
    Ok(figures)
}

/// The same for messages that have fairness keys.
pub(super) async fn keys(site: &Site) -> Result<Vec<Figure>> {
    let few: Shape = |message, n| message.fairness_key(format!("tenant-{}", n % 1000));
    let own: Shape = |message, n| message.fairness_key(format!("tenant-{n}"));
    let each = |shape| each_of_a_million(site, QueueSettings::new(), shape);
    Ok(vec![
        figure("1,000 fairness keys", each(few).await?, "B").at_most(48.0),
        figure("a fairness key each", each(own).await?, "B").at_most(250.0),
    ])
}

async fn each_of_a_million(site: &Site, settings: QueueSettings, shape: Shape) -> Result<f64> {
    const COUNT: u64 = 1_000_000;
    let node = Node::start(site, 100, QueueSettings::new()).await?;
    node.cycle(WARM_UP).await?;
    node.client.admin().delete_queue(QUEUE).await?;
    node.client.admin().create_queue(QUEUE, settings).await?;
    let before = node.memory().await;
    node.fill(COUNT, shape).await?;
    let each = (node.memory().await - before) / COUNT as f64;
    node.expect(COUNT).await?;
    Ok(each)
}

/// Queues that have each taken a message, as they are then and after a restart.
pub(super) async fn idle_queues(site: &Site) -> Result<Vec<Figure>> {
    const COUNT: usize = 20_000;
    let mut node = Node::start(site, 100, QueueSettings::new()).await?;
    let (before, start, client) = (node.memory().await, Instant::now(), node.client.clone());
    let create = async |n| {
        let name = format!("idle-{n}");
        client.admin().create_queue(&name, QueueSettings::new()).await?;
        client.enqueue(&name, "waiting").await?;
        anyhow::Ok(())
    };
    stream::iter(0..COUNT).map(Ok).try_for_each_concurrent(16, create).await?;
    let mut figures = vec![figure("creating them", start.elapsed().as_secs_f64(), "s")];
    for when in ["new", "restarted"] {
        if when == "restarted" {
            figures.push(figure("restart", node.restart(), "s").at_most(5.0));
        }
        let each = (node.memory().await - before) / COUNT as f64 / 1024.0;
        let (start, cpu) = (Instant::now(), node.cpu());
        // Long enough for one of the supervisor's rounds, which are most of the work.
        sleep(Duration::from_secs(25)).await;
        let share = (node.cpu() - cpu) / start.elapsed().as_secs_f64() * 100.0;
        figures.push(figure(format!("memory for each, {when}"), each, "KiB").at_most(32.0));
        figures.push(figure(format!("processor, {when}"), share, "% of a core").at_most(5.0));
    }
    let waiting: u64 = client.admin().list_queues().await?.iter().map(|queue| queue.depth).sum();
    ensure!(waiting == COUNT as u64, "{waiting} messages are left of {COUNT}");
    Ok(figures)
}

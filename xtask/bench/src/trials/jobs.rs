//! Shares of time, throttles of cost, and what schedules, waits and listings cost.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use felix_fila::fila::{Client, Job, NewMessage, QueueSettings, Schedule, ShareBy, Throttle};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::node::{DAY, MIB, Node, QUEUE};
use super::{Figure, figure};
use crate::measure::quantile;
use crate::systems::{Site, fila};

const WORKERS: u32 = 8;

/// A tenant's weight, and the milliseconds that each of its jobs takes.
type Tenant = (u16, u64);

pub(super) async fn time_shares(site: &Site) -> Result<Vec<Figure>> {
    let two = [(1, 20), (1, 2000)];
    let many: Vec<Tenant> = (0..100).map(|n| ([1, 3][n / 50], [20, 2000][n % 2])).collect();
    let (by_messages, by_time, weighted) = tokio::try_join!(
        shares(site, ShareBy::Messages, &two, 40),
        shares(site, ShareBy::Time, &two, 40),
        shares(site, ShareBy::Time, &many, 200),
    )?;
    let total = |is_in: fn(&Tenant) -> bool| -> f64 {
        many.iter().zip(&weighted).filter(|(tenant, _)| is_in(tenant)).map(|(_, it)| it).sum()
    };
    let each = many.iter().zip(&weighted).map(|((weight, _), it)| it * 2.0 / f64::from(*weight));
    let (least, most) = each.fold((f64::MAX, 0.0), |(a, b), it| (it.min(a), it.max(b)));
    Ok(vec![
        figure("by messages: the slow one of two", by_messages[1], "%"),
        figure("by time: the slow one of two, off 50%", (by_time[1] - 50.0).abs(), "points")
            .at_most(5.0),
        figure("the slow 50 of 100, off 50%", (total(|it| it.1 == 2000) - 50.0).abs(), "points")
            .at_most(5.0),
        figure("the heavy 50 of 100, off 75%", (total(|it| it.0 == 3) - 75.0).abs(), "points")
            .at_most(5.0),
        figure("the least of 100, to its due", least, "x"),
        figure("the most of 100, to its due", most, "x"),
    ])
}

/// Each tenant's percentage of the time that the workers spent in jobs, over the first `seconds`.
async fn shares(site: &Site, by: ShareBy, tenants: &[Tenant], seconds: u64) -> Result<Vec<f64>> {
    let node = Node::start(site, 1, QueueSettings::new().share_by(by)).await?;
    for (key, &(weight, ms)) in tenants.iter().enumerate() {
        let message = NewMessage::new(ms.to_string()).fairness_key(key.to_string()).weight(weight);
        let count = 4 * u64::from(WORKERS) * seconds * 1000 / ms / tenants.len() as u64;
        let results = node.client.enqueue_batch(QUEUE, vec![message; count as usize]).await;
        results.into_iter().try_for_each(|result| result.map(drop))?;
    }
    let (end, used) = (Instant::now() + Duration::from_secs(seconds), Arc::new(Mutex::default()));
    let work = |job: Job| {
        let used: Arc<Mutex<HashMap<String, f64>>> = used.clone();
        async move {
            let start = Instant::now().min(end);
            sleep(Duration::from_millis(str::from_utf8(job.payload())?.parse()?)).await;
            let key = job.fairness_key().unwrap_or_default().into();
            *used.lock().expect("no job panics").entry(key).or_default() +=
                (Instant::now().min(end) - start).as_secs_f64();
            anyhow::Ok(())
        }
    };
    let stop = tokio::time::sleep_until(end.into());
    node.client.worker(QUEUE).concurrency(WORKERS).run_until(stop, work).await?;
    let used = used.lock().expect("no job panics");
    let of = |key: usize| used.get(&key.to_string()).unwrap_or(&0.0) * 100.0;
    Ok((0..tenants.len()).map(|key| of(key) / used.values().sum::<f64>()).collect())
}

/// Three backlogged queues on three nodes share one throttle. Its grantor is killed halfway.
pub(super) async fn cost_throttle(site: &Site) -> Result<Vec<Figure>> {
    const LIMIT: u32 = 9000;
    const HALF: Duration = Duration::from_secs(15);
    let (mut nodes, window) = (fila::cluster(site)?, Duration::from_secs(1));
    let addrs: Vec<_> = nodes.iter().map(|node| node.addr().to_string()).collect();
    let client = Client::connect(addrs.join(",")).await?;
    let (mut rng, mut workers) = (fastrand::Rng::with_seed(1), JoinSet::new());
    let deliveries = Arc::new(Mutex::new(Vec::<(SystemTime, u32)>::new()));
    for queue in ["a", "b", "c"] {
        let tokens = Throttle::named("tokens").limit(LIMIT, window).cost();
        client.admin().create_queue(queue, QueueSettings::new().throttles([tokens])).await?;
        let costs = (0..5000).map(|n| if n % 50 == 0 { 2000 } else { rng.u32(1..200) });
        let messages = costs.map(|cost| NewMessage::new(cost.to_string()).cost(cost));
        let results = client.enqueue_batch(queue, messages).await;
        results.into_iter().try_for_each(|result| result.map(drop))?;
    }
    let start = SystemTime::now();
    for queue in ["a", "b", "c"] {
        let deliveries = deliveries.clone();
        workers.spawn(client.worker(queue).concurrency(64).run(move |job: Job| {
            let cost = String::from_utf8_lossy(job.payload()).parse();
            let note =
                |cost| deliveries.lock().expect("no job panics").push((job.delivered_at(), cost));
            std::future::ready(cost.map(note))
        }));
    }
    sleep(HALF).await;
    let status = client.admin().cluster_status().await?;
    let grantor = status.iter().position(|node| node.meta_leader).context("no node leads")?;
    nodes[grantor].kill();
    sleep(HALF).await;

    let deliveries = deliveries.lock().expect("no job panics");
    let used = |from: SystemTime, span: Duration| {
        let within = deliveries.iter().filter(|(at, _)| (from..from + span).contains(at));
        let cost: f64 = within.map(|(_, cost)| f64::from(*cost)).sum();
        cost * 100.0 / f64::from(LIMIT) / span.as_secs_f64().max(1.0)
    };
    let fullest = deliveries.iter().map(|(at, _)| used(*at, window)).fold(0.0, f64::max);
    Ok(vec![
        figure("the fullest window", fullest, "% of the limit").at_most(100.0),
        figure("before the failover", used(start, HALF), "% of the limit").at_least(90.0),
        figure("from 5 s after it", used(start + HALF * 4 / 3, HALF * 2 / 3), "% of the limit")
            .at_least(90.0),
        figure("over all 30 s", used(start, 2 * HALF), "% of the limit"),
    ])
}

/// 100,000 schedules that are not due, and 10,000 calls that each wait for a job of their own.
pub(super) async fn idle(site: &Site) -> Result<Vec<Figure>> {
    let node = Node::start(site, 100, QueueSettings::new()).await?;
    let (client, empty) = (&node.client, node.memory().await);
    let create = async |n: u32| {
        let terms = match n % 2 {
            0 => Schedule::new().cron(format!("{} 3 29 2 *", n % 60)).tz("Europe/Berlin"),
            _ => Schedule::new().every(DAY),
        };
        client.admin().schedule(QUEUE, n.to_string()).create(terms.payload("x")).await.map(drop)
    };
    stream::iter(0..100_000).map(Ok).try_for_each_concurrent(256, create).await?;
    let mut waits = JoinSet::new();
    for result in client.enqueue_batch(QUEUE, vec!["x"; 10_000]).await {
        let job = client.job(QUEUE, result?.id);
        waits.spawn(async move { job.wait().await });
    }
    let memory = node.memory().await - empty;
    let (start, before) = (Instant::now(), node.cpu());
    sleep(Duration::from_secs(20)).await;
    let share = (node.cpu() - before) / start.elapsed().as_secs_f64() * 100.0;
    ensure!(waits.try_join_next().is_none(), "a wait ended before its job");
    let start = Instant::now();
    client.admin().purge(QUEUE).await?;
    waits.join_all().await.into_iter().try_for_each(|job| job.map(drop))?;
    Ok(vec![
        figure("processor", share, "% of a core").at_most(5.0),
        figure("memory for them all", memory / MIB, "MiB"),
        figure("until all waits have heard of a purge", start.elapsed().as_secs_f64(), "s"),
    ])
}

/// One message after another passes through, beside ten million under a paused key.
pub(super) async fn listing(site: &Site) -> Result<Vec<Figure>> {
    let node = Node::start(site, 100, QueueSettings::new()).await?;
    let admin = node.client.admin();
    admin.pause_key(QUEUE, "held").await?;
    node.fill(10_000_000, |message, _| message.fairness_key("held")).await?;
    node.settle().await;
    let mut consumer = node.client.consume(QUEUE).await?;
    let mut p99 = async || {
        let mut times = Vec::new();
        for _ in 0..1000 {
            let sent = Instant::now();
            node.client.enqueue(QUEUE, "x").await?;
            let delivery = consumer.next().await.context("the deliveries ended")??;
            times.push(sent.elapsed().as_secs_f64() * 1000.0);
            delivery.ack().await?;
        }
        anyhow::Ok(quantile(times, 0.99))
    };
    let search = async || admin.list_jobs(QUEUE).key("nobody").next_page().await;
    let (without, start) = (p99().await?, Instant::now());
    search().await?;
    let whole = start.elapsed().as_secs_f64();
    let during = tokio::select! {
        during = p99() => during?,
        failure = async { loop { if let Err(error) = search().await { break error } } } => {
            return Err(failure.into());
        }
    };
    Ok(vec![
        figure("a search that finds nothing", whole, "s"),
        figure("p99 from enqueue to delivery", without, "ms"),
        figure("the same during searches", during, "ms"),
    ])
}

//! Publishing flat out, counted at the subscribers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use felix_fila::felix::{Client, Received, Subscription};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::report::{Latencies, PATIENCE, Report};

const BATCH_BYTES: usize = 64 * 1024;

pub(super) async fn run(
    duration: Duration,
    batch: Option<u32>,
    client: &Client,
    stream: &str,
    payload: Bytes,
    subscriptions: Vec<Subscription>,
) -> Result<Report> {
    let batch = batch.map_or((BATCH_BYTES / payload.len().max(16)).max(1), |batch| batch as usize);
    let (total, due) = watch::channel(u64::MAX);
    let counters: JoinSet<_> =
        subscriptions.into_iter().map(|each| count(each, due.clone())).collect();

    let (started, mut published) = (Instant::now(), 0);
    while started.elapsed() < duration {
        if batch > 1 {
            client.publish_batch(stream, std::iter::repeat_n(&payload, batch)).no_ack().await?;
            published += batch as u64;
            continue;
        }
        // The clock costs as much as a small publish, so it is read once in a while.
        for _ in 0..16 {
            client.publish(stream, payload.clone()).no_ack().await?;
            published += 1;
        }
    }
    let shed = client.flush().await?.shed;
    total.send_replace(published - shed);

    let (mut delivered, mut missed, mut latencies) = (0, 0, Latencies::new());
    for counted in counters.join_all().await {
        let counted = counted?;
        (delivered, missed) = (delivered + counted.received, missed + counted.missed);
        latencies.0.add(counted.latencies.0)?;
    }
    let per_second = |count: u64| ((count as f64 / started.elapsed().as_secs_f64()) as u64).into();
    let figures = [
        ("batch", batch.into()),
        ("published", published.into()),
        ("shed", shed.into()),
        ("delivered", delivered.into()),
        ("missed", missed.into()),
        ("deliveries_per_second", per_second(delivered)),
        ("bytes_per_second", per_second(delivered * payload.len() as u64)),
    ];
    Ok(figures.into_iter().chain(latencies.report()).collect())
}

struct Counters {
    received: u64,
    missed: u64,
    /// Empty without `bench_embed_ts`.
    latencies: Latencies,
}

/// Reads until `due` events are accounted for.
async fn count(mut subscription: Subscription, mut due: watch::Receiver<u64>) -> Result<Counters> {
    let mut counted = Counters { received: 0, missed: 0, latencies: Latencies::new() };
    loop {
        let item = match subscription.next().now_or_never() {
            Some(item) => item,
            None if counted.received + counted.missed >= *due.borrow_and_update() => {
                return Ok(counted);
            }
            None => tokio::select! {
                item = timeout(PATIENCE, subscription.next()) => item.ok().flatten(),
                _ = due.changed() => continue,
            },
        };
        match item.context("events stopped arriving")?? {
            Received::Event(event) => {
                counted.received += 1;
                if let Some(latency) = event.published_at().and_then(|at| at.elapsed().ok()) {
                    counted.latencies.record(latency);
                }
            }
            Received::Gap(gap) => counted.missed += gap.missed().context("the broker restarted")?,
        }
    }
}

//! One event in flight at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use felix_fila::felix::{Client, Received, Subscription};
use tokio::time::timeout;

use super::report::{Latencies, PATIENCE, Report};

/// Round trips that open the connection and find its MTU, and are not counted.
const WARM_UP: u64 = 100;

pub(super) async fn run(
    duration: Duration,
    client: &Client,
    stream: &str,
    payload: Bytes,
    mut subscriptions: Vec<Subscription>,
) -> Result<Report> {
    let mut missed = 0u64;
    let mut round_trip = async || {
        let sent = Instant::now();
        client.publish(stream, payload.clone()).no_ack().await?;
        for subscription in &mut subscriptions {
            let next = timeout(PATIENCE, subscription.next()).await;
            let received = next.ok().flatten().context("an event never arrived")??;
            missed += u64::from(matches!(received, Received::Gap(_)));
        }
        anyhow::Ok(sent.elapsed())
    };
    for _ in 0..WARM_UP {
        round_trip().await?;
    }
    let (mut latencies, started) = (Latencies::new(), Instant::now());
    while started.elapsed() < duration {
        latencies.record(round_trip().await?);
    }
    let counts = [("published", latencies.0.len().into()), ("missed", missed.into())];
    Ok(counts.into_iter().chain(latencies.report()).collect())
}

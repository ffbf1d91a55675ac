//! What requests and their inboxes leave behind in a Felix broker.

use anyhow::{Context, Result};

use super::node::MIB;
use super::{Figure, figure};
use crate::flow::Flow;
use crate::measure::{carry, finish};
use crate::systems::{Site, System};
use crate::workload::{Job, Workload};

/// Room for the allocator's own movements. A leak of 9 B for each of a million requests exceeds it.
const SLACK_MIB: f64 = 8.0;

pub(super) async fn memory(site: &Site, quick: bool) -> Result<Vec<Figure>> {
    let count = if quick { 40_000 } else { 1_000_000 };
    let (warm_up, workload) = (count / 10, Workload::new(Job::MixedRequests, 256).window(256));
    let (server, flow) = (System::FelixNats.start(site, workload).await?, Flow::new(workload));
    let broker = &server.brokers[0];
    let after = async |requests| {
        flow.stop_at(requests);
        finish(&flow, requests).await?;
        let streams = broker.metric("felix_streams").context("felix_streams is not exported")?;
        anyhow::Ok((broker.usage().rss_bytes as f64 / MIB, streams))
    };
    flow.stop_at(0);
    // The connections stay open throughout, since closing them would free what they had leaked.
    let both = async { Ok([after(warm_up).await?, after(warm_up + count).await?]) };
    let [(warm, streams_before), (end, streams)] =
        carry(System::FelixNats, &server, &flow, both).await?;
    Ok(vec![
        figure("Memory after the warm-up", warm, "MiB"),
        figure(format!("Memory added by {count} requests"), end - warm, "MiB").at_most(SLACK_MIB),
        figure("Streams after the warm-up", streams_before, "streams"),
        figure("Streams added", streams - streams_before, "streams").at_most(0.0),
    ])
}

//! A topic of one Fila node at its defaults, through the SDK, with one call for each record.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use felix_fila::fila::{Published, Received, Record, TopicSettings};

use super::fila::connect;
use super::{Server, Site, Tasks, confirm};
use crate::flow::Flow;

pub(crate) const TOPIC: &str = "events";

/// Room for all that a row publishes, so that every record can be read back.
pub(crate) fn settings() -> TopicSettings {
    TopicSettings::new().max_bytes(64 << 30)
}

/// Starts the node and makes the topic, which claims the Felix streams that `patterns` match.
pub(super) async fn start(site: &Site, patterns: &[&str]) -> Result<Server> {
    let mut server = site.server()?;
    server.addr = server.brokers.push_mut(site.fila().start()).addr();
    let settings = settings().streams(patterns.iter().copied());
    connect(server.addr).await?.admin().create_topic(TOPIC, settings).await?;
    Ok(server)
}

pub(super) async fn publish(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (client, finisher) = (connect(server.addr).await?, flow.clone());
    let sent = confirm(tasks, move |Published { seq, .. }| {
        finisher.answered();
        ensure!(seq == finisher.finished(), "record {} was stored as {seq}", finisher.finished());
        Ok(())
    });
    tasks.spawn(async move {
        let topic = client.topic(TOPIC);
        loop {
            for payload in flow.next(flow.workload.window).await {
                // Only a failure, which ends the run, closes the channel.
                let _ = sent.send(topic.publish(payload).send());
            }
        }
    });
    Ok(())
}

pub(super) async fn replay(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let client = connect(server.addr).await?;
    tasks.spawn(async move {
        let mut reader = client.topic(TOPIC).read().await?;
        loop {
            flow.deliver(0, record(reader.next().await?)?.payload())?;
        }
    });
    Ok(())
}

/// Fails on a gap.
pub(crate) fn record(received: Received) -> Result<Record> {
    match received {
        Received::Record(record) => Ok(record),
        Received::Gap(gap) => bail!("a reader lost records: {gap:?}"),
    }
}

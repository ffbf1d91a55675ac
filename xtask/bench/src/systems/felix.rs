//! Felix with its shipped lossless profile, through the SDK at its defaults.

use std::sync::Arc;

use anyhow::{Result, bail};
use felix_fila::felix::ClientConfig;
use felix_fila::{Client, Received};
use felix_fila_harness::Broker;

use super::{Server, Site, Tasks};
use crate::flow::Flow;

const PROFILE: &str = include_str!("../../../../deploy/felix-throughput.yml");
const STREAM: &str = "bench";

pub(super) async fn fanout(site: &Site, flow: &Arc<Flow>, tasks: &mut Tasks) -> Result<Server> {
    let broker = site.start(Broker::felix(site.binary("felix")), Some(PROFILE));
    let certificate = broker.setup().dir().join("cert.pem");
    std::fs::write(&certificate, broker.client(["cert"]).run().success())?;
    let config = ClientConfig::from_env()?.ca_file(certificate);
    let builder = Client::builder().felix(broker.addr().to_string()).felix_config(config);

    let workload = flow.workload();
    for receiver in 0..workload.receivers {
        let (client, flow) = (builder.clone().connect().await?, flow.clone());
        let mut subscription = client.subscribe(STREAM).await?;
        tasks.spawn(async move {
            let _open = client;
            while let Some(received) = subscription.next().await {
                match received? {
                    Received::Event(event) => flow.deliver(receiver, event.payload())?,
                    Received::Gap(gap) => bail!("a subscriber lost events: {gap:?}"),
                }
            }
            Ok(())
        });
    }
    let (client, flow) = (builder.connect().await?, flow.clone());
    tasks.spawn(async move {
        loop {
            client.publish_batch(STREAM, flow.next(workload.batch).await).no_ack().await?;
        }
    });
    Ok(Server::Ours(broker.into()))
}

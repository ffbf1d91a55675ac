//! Fila at its defaults, through the SDK, with one call for each enqueue and each ack.

use std::sync::Arc;

use anyhow::Result;
use felix_fila::fila::{Client, QueueSettings};
use felix_fila_harness::Broker;
use tokio::sync::mpsc::unbounded_channel;

use super::{Server, Site, Tasks};
use crate::flow::Flow;

const QUEUE: &str = "jobs";

/// The producer and the consumer have a connection each, and neither waits for one confirmation
/// before sending more. The flow's window bounds the channels that hold those still to come.
pub(super) async fn queue(site: &Site, flow: &Arc<Flow>, tasks: &mut Tasks) -> Result<Server> {
    let broker = site.start(Broker::fila(site.binary("fila")), None);
    let connect = || Client::connect(broker.addr().to_string());
    let producer = connect().await?;
    producer.admin().create_queue(QUEUE, QueueSettings::new()).await?;
    consume(connect().await?, flow.clone(), tasks).await?;
    produce(producer, flow.clone(), tasks);
    Ok(Server::Ours(broker.into()))
}

fn produce(client: Client, flow: Arc<Flow>, tasks: &mut Tasks) {
    let (sent, mut unconfirmed) = unbounded_channel();
    tasks.spawn(async move {
        loop {
            for payload in flow.next(flow.workload().window).await {
                // Only a failure, which ends the run, closes the channel.
                let _ = sent.send(client.enqueue(QUEUE, payload).send());
            }
        }
    });
    tasks.spawn(async move {
        while let Some(enqueue) = unconfirmed.recv().await {
            enqueue.await?;
        }
        Ok(())
    });
}

async fn consume(client: Client, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let mut consumer = client.consume(QUEUE).prefetch(flow.workload().window.try_into()?).await?;
    let (sent, mut unconfirmed) = unbounded_channel();
    let checker = flow.clone();
    tasks.spawn(async move {
        let _open = client;
        while let Some(delivery) = consumer.next().await.transpose()? {
            checker.check(0, delivery.payload())?;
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
    Ok(())
}

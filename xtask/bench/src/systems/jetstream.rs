//! NATS JetStream with a file store, which confirms before it syncs.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Server, Site, Tasks, nats, send_framed};
use crate::clients::nats::{connect, message};
use crate::flow::Flow;

pub(super) fn start(site: &Site) -> Result<Server> {
    nats::start(site.server()?, &["--jetstream", "--store_dir", "."])
}

/// The consumer is pushed to, which is faster than pulling. An acked message is not deleted, which
/// spares JetStream work that Fila does.
pub(super) async fn queue(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut requests, mut answers) = connect(server.addr, None, Some("stored")).await?;
    let (open, mut deliveries) = connect(server.addr, None, Some("work")).await?;
    let (mut acks, mut confirmations) = connect(server.addr, None, Some("acked")).await?;
    let stream = json!({ "name": "jobs", "subjects": ["jobs"], "storage": "file" });
    let consumer = json!({ "stream_name": "jobs", "config": {
        "durable_name": "workers", "deliver_subject": "work", "ack_policy": "explicit",
    }});
    for (call, body) in
        [("STREAM.CREATE.jobs", stream), ("CONSUMER.DURABLE.CREATE.jobs.workers", consumer)]
    {
        let body = body.to_string();
        requests.put(format!("PUB $JS.API.{call} stored {}\r\n{body}\r\n", body.len()).as_bytes());
        requests.flush().await?;
        check(message(&mut answers, |_| ()).await?)?;
    }

    let (checker, finisher) = (flow.clone(), flow.clone());
    tasks.spawn(async move {
        let _open = open;
        loop {
            let ack = |subject: &[u8]| {
                [b"PUB ", subject, b" acked 0\r\n\r\n"].into_iter().for_each(|part| acks.put(part));
            };
            checker.check(0, message(&mut deliveries, ack).await?)?;
            if deliveries.is_drained() {
                acks.flush().await?;
            }
        }
    });
    tasks.spawn(async move {
        loop {
            message(&mut confirmations, |_| ()).await?;
            finisher.finish(0, 1);
        }
    });
    tasks.spawn(async move {
        loop {
            check(message(&mut answers, |_| ()).await?)?;
        }
    });
    let opening = format!("PUB jobs stored {}\r\n", flow.workload.size);
    send_framed(requests, opening.into(), flow, tasks);
    Ok(())
}

fn check(answer: &[u8]) -> Result<()> {
    let answer = str::from_utf8(answer)?;
    ensure!(!answer.contains("\"error\""), "JetStream answered {answer}");
    Ok(())
}

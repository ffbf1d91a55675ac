//! NATS JetStream with a file store, which confirms before it syncs.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Server, Site, Tasks, nats, send_framed};
use crate::clients::nats::{connect, has_message, message};
use crate::clients::{Reader, Writer};
use crate::flow::Flow;

/// The records of one pull. [`PULLS`] of them fit in what the server buffers for a connection.
const PULL_RECORDS: u64 = 8192;
/// How many pulls are open, so that the server never waits for the next.
const PULLS: u64 = 4;

pub(super) fn start(site: &Site) -> Result<Server> {
    nats::start(site.server()?, &["--jetstream", "--store_dir", "."])
}

/// The consumer is pushed to, which is faster than pulling. An acked message is not deleted, which
/// spares JetStream work that Fila does.
pub(super) async fn queue(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut requests, mut answers) = connect(server.addr, None, Some("stored")).await?;
    let (open, mut deliveries) = connect(server.addr, None, Some("work")).await?;
    let (mut acks, mut confirmations) = connect(server.addr, None, Some("acked")).await?;
    create_stream(&mut requests, &mut answers).await?;
    let consumer = json!({ "stream_name": "jobs", "config": {
        "durable_name": "workers", "deliver_subject": "work", "ack_policy": "explicit",
    }});
    call(&mut requests, "CONSUMER.DURABLE.CREATE.jobs.workers", "stored", consumer).await?;
    check(message(&mut answers, |_| ()).await?)?;

    let (checker, finisher) = (flow.clone(), flow.clone());
    tasks.spawn(async move {
        let _open = open;
        loop {
            let ack = |subject: &[u8]| {
                [b"PUB ", subject, b" acked 0\r\n\r\n"].into_iter().for_each(|part| acks.put(part));
            };
            checker.check(0, message(&mut deliveries, ack).await?)?;
            if !has_message(&deliveries) {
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
    store(requests, answers, flow, tasks, |_| ());
    Ok(())
}

pub(super) async fn publish(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let (mut requests, mut answers) = connect(server.addr, None, Some("stored")).await?;
    create_stream(&mut requests, &mut answers).await?;
    store(requests, answers, flow, tasks, Flow::answered);
    Ok(())
}

/// What NATS's clients call an ordered consumer: no acks, its state in memory, and flow control.
pub(super) async fn replay_pushed(
    server: &Server,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let (mut requests, mut answers) = connect(server.addr, None, Some("created")).await?;
    let (mut replies, mut records) = connect(server.addr, None, Some("replay")).await?;
    let consumer = json!({ "stream_name": "jobs", "config": {
        "deliver_subject": "replay", "ack_policy": "none", "max_deliver": 1, "mem_storage": true,
        "flow_control": true, "idle_heartbeat": 5_000_000_000_u64,
    }});
    tasks.spawn(async move {
        call(&mut requests, "CONSUMER.CREATE.jobs", "created", consumer).await?;
        check(message(&mut answers, |_| ()).await?)?;
        loop {
            let go_on = |subject: &[u8]| {
                if subject.starts_with(b"$JS.FC.") {
                    [b"PUB ", subject, b" 0\r\n\r\n"]
                        .into_iter()
                        .for_each(|part| replies.put(part));
                }
            };
            // Heartbeats and flow control have only headers, which this client is not sent.
            match message(&mut records, go_on).await? {
                [] => replies.flush().await?,
                record => flow.deliver(0, record)?,
            }
        }
    });
    Ok(())
}

/// Large pulls, also with no acks and with the consumer's state in memory.
pub(super) async fn replay_pulled(
    server: &Server,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
) -> Result<()> {
    let (mut requests, mut records) = connect(server.addr, None, Some("replay")).await?;
    let consumer = json!({ "stream_name": "jobs", "config": {
        "durable_name": "reader", "ack_policy": "none", "mem_storage": true,
    }});
    tasks.spawn(async move {
        call(&mut requests, "CONSUMER.DURABLE.CREATE.jobs.reader", "replay", consumer).await?;
        check(message(&mut records, |_| ()).await?)?;
        for pulls in 1.. {
            let pull = json!({ "batch": PULL_RECORDS });
            call(&mut requests, "CONSUMER.MSG.NEXT.jobs.reader", "replay", pull).await?;
            if pulls >= PULLS {
                for _ in 0..PULL_RECORDS {
                    flow.deliver(0, message(&mut records, |_| ()).await?)?;
                }
            }
        }
        Ok(())
    });
    Ok(())
}

async fn create_stream(requests: &mut Writer, answers: &mut Reader) -> Result<()> {
    let stream = json!({ "name": "jobs", "subjects": ["jobs"], "storage": "file" });
    call(requests, "STREAM.CREATE.jobs", "stored", stream).await?;
    check(message(answers, |_| ()).await?)
}

/// Sends the flow's messages to the stream, and tells `stored` of each that it confirms.
fn store(
    requests: Writer,
    mut answers: Reader,
    flow: Arc<Flow>,
    tasks: &mut Tasks,
    stored: fn(&Flow),
) {
    let opening = format!("PUB jobs stored {}\r\n", flow.workload.size);
    send_framed(requests, opening.into(), flow.clone(), tasks);
    tasks.spawn(async move {
        loop {
            check(message(&mut answers, |_| ()).await?)?;
            stored(&flow);
        }
    });
}

/// Sends a request of JetStream's API, whose answer comes on the subject `inbox`.
async fn call(requests: &mut Writer, name: &str, inbox: &str, body: Value) -> Result<()> {
    let body = body.to_string();
    requests.put(format!("PUB $JS.API.{name} {inbox} {}\r\n{body}\r\n", body.len()).as_bytes());
    requests.flush().await
}

fn check(answer: &[u8]) -> Result<()> {
    let answer = str::from_utf8(answer)?;
    ensure!(!answer.contains("\"error\""), "JetStream answered {answer}");
    Ok(())
}

//! Fila under floods through the binary protocol, the JSON API and SQS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use felix_fila::fila::{Client, QueueSettings};
use felix_fila_cli::print;
use felix_fila_wire::fila::limits::{FRAME_BYTES, PAYLOAD_BYTES};
use felix_fila_wire::fila::{
    Consume, Enqueue, Hello, LeaseKind, MAGIC, NewMessage, Request, VERSION,
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::container::Container;
use crate::flood::Then::{Reads, Stalls};
use crate::flood::{Flood, always};
use crate::http::{ask, cut_short, many_streams, request, tiny_objects};
use crate::probe::{payload, repeat};

const ENQUEUE: &str = "POST /v1/queues/large/messages";
/// One step in this many leaves a message behind. A queue of 4,800 would count as large, and be
/// refused like the one that fills memory.
const KEPT_EVERY: u64 = 10;

pub(crate) async fn check(tag: &str, duration: Duration) -> Result<()> {
    let listeners = ["FILA_SERVER_LISTEN_ADDR=0.0.0.0:5555"];
    let mut broker = Container::start(&format!("fila:{tag}"), &listeners, 5556).await?;
    let (binary, http) = (broker.addr(5555), broker.addr(5556));
    let client = Client::connect(binary.to_string()).await?;
    for queue in ["backlog", "empty", "kept", "sdk", "json", "sqs"] {
        client.admin().create_queue(queue, QueueSettings::new()).await?;
    }
    // Its messages expire, so that the flood goes on without filling the disk.
    let settings =
        json!({ "retention_ms": 15_000, "visibility_timeout_ms": 2000, "max_attempts": 0 });
    ask(http, "POST /v1/queues", json!({ "queue": "large", "settings": settings }).to_string())
        .await?;

    print("Fila's client that behaves:\n")?;
    let (mut flood, backlog) = (Flood::new()?, Arc::<AtomicU64>::default());
    flood_http(&mut flood, http);
    flood_binary(&mut flood, binary, backlog.clone());
    let served = behave(&client, http, duration).await;
    let (peak, kept) = (broker.peak()?, served?);
    print("Fila's floods:\n")?;
    flood.finish()?;

    broker.restart().await?;
    let client = Client::connect(broker.addr(5555).to_string()).await?;
    let backlog = backlog.load(Relaxed);
    drain(&client, "kept", kept).await?;
    drain(&client, "backlog", backlog).await?;
    client.enqueue("backlog", "again").await.context("an enqueue after draining")?;
    Ok(print(format!(
        "Fila's peak was {peak} MiB. Killed at its limit, it started again and gave back all {} \
         confirmed messages, in {} MiB.\n",
        kept + backlog,
        broker.peak()?
    ))?)
}

/// Gives how many messages it has left in the queue `kept`.
async fn behave(client: &Client, http: SocketAddr, duration: Duration) -> Result<u64> {
    let mut consumer = client.consume("sdk").await?;
    let sdk = repeat("SDK enqueue, delivery and ack", duration, async |number| {
        if number.is_multiple_of(KEPT_EVERY) {
            client.enqueue("kept", number.to_string()).await?;
        }
        client.enqueue("sdk", payload(number)).await?;
        let delivery = consumer.next().await.context("the consumer has ended")??;
        ensure!(delivery.payload() == payload(number).as_bytes(), "another message came");
        Ok(delivery.ack().await?)
    });
    let call = async |line: &str, body: Value| {
        let answer = ask(http, line, body.to_string()).await?;
        anyhow::Ok(serde_json::from_str::<Value>(&answer).unwrap_or_default())
    };
    let json = repeat("JSON enqueue, lease and ack", duration, async |number| {
        call("POST /v1/queues/json/messages", json!({ "payload": payload(number) })).await?;
        let leased =
            &call("POST /v1/queues/json/lease", json!({ "wait_ms": 5000 })).await?["messages"][0];
        ensure!(leased["payload"] == payload(number), "another message came");
        call("POST /v1/queues/json/ack", json!({ "token": leased["token"] })).await.map(drop)
    });
    let sqs = repeat("SQS send, receive and delete", duration, async |number| {
        call(&sqs("SendMessage"), json!({ "QueueUrl": "sqs", "MessageBody": payload(number) }))
            .await?;
        let got = &call(&sqs("ReceiveMessage"), json!({ "QueueUrl": "sqs" })).await?["Messages"][0];
        ensure!(got["Body"] == payload(number), "another message came");
        let handle = json!({ "QueueUrl": "sqs", "ReceiptHandle": got["ReceiptHandle"] });
        call(&sqs("DeleteMessage"), handle).await.map(drop)
    });
    let ready = repeat("/ready", duration, async |_| ask(http, "GET /ready", "").await.map(drop));
    Ok(tokio::try_join!(sdk, json, sqs, ready)?.0.div_ceil(KEPT_EVERY))
}

fn sqs(operation: &str) -> String {
    format!("POST /\nX-Amz-Target: AmazonSQS.{operation}")
}

fn flood_http(flood: &mut Flood, addr: SocketAddr) {
    let mut add = |crowd, then, bytes| flood.tcp(crowd, addr, then, always(bytes));
    let message = |text: String| request(ENQUEUE, json!({ "payload": text }).to_string());
    let largest = message("x".repeat(PAYLOAD_BYTES));
    add(("JSON enqueues of 8 MiB", 8), Reads, largest.clone());
    add(("JSON enqueues that are all escapes", 2), Reads, message("\u{1}".repeat(FRAME_BYTES / 7)));
    let send = json!({ "QueueUrl": "large", "MessageBody": "x".repeat(1 << 20) }).to_string();
    add(("SQS sends of 1 MiB", 4), Reads, request(&sqs("SendMessage"), send));
    add(("uploads that stall early", 100), Stalls, cut_short(largest.clone(), 100_000));
    add(("uploads that stall late", 4), Stalls, cut_short(largest, PAYLOAD_BYTES));
    for (name, line, field, bytes) in [
        ("malformed SQS bodies", &*sqs("SendMessageBatch"), "Entries", 6 << 20),
        ("malformed batches", "POST /v1/queues/large/messages/batch", "messages", 15 << 20),
        ("malformed settlements", "POST /v1/queues/large/settle", "settlements", 1_000_000),
        ("malformed admin calls", "POST /v1/queues", "settings", 1_000_000),
    ] {
        add((name, 2), Reads, request(line, tiny_objects(field, bytes)));
    }
    let (peek, many) =
        ("/v1/queues/large/messages", r#"{"QueueUrl":"large","MaxNumberOfMessages":10}"#);
    add(("leases that are not read", 60), Stalls, request("POST /v1/queues/large/lease", "{}"));
    add(("peeks that are not read", 100), Stalls, request(&format!("GET {peek}"), ""));
    add(("SQS receives that are not read", 40), Stalls, request(&sqs("ReceiveMessage"), many));
    add(("HTTP/2 connections with 100 such peeks", 3), Stalls, many_streams(peek));
    add(("scrapes that are not read", 20), Stalls, request("GET /metrics", ""));
    let poll = request("POST /v1/queues/empty/lease", r#"{"wait_ms":60000}"#);
    add(("long polls", 600), Stalls, poll);
    add(("HTTP connections that say nothing", 1000), Stalls, Default::default());
}

fn flood_binary(flood: &mut Flood, addr: SocketAddr, backlog: Arc<AtomicU64>) {
    let session = |request: Request| {
        let (mut hello, mut frame) = (BytesMut::from(&MAGIC[..]), BytesMut::new());
        Request::Hello(Hello {
            version: VERSION,
            api_key: None,
            address: None,
            cancellations: false,
        })
        .encode(1, &mut hello);
        request.encode(2, &mut frame);
        [hello.freeze(), frame.freeze()]
    };
    let payload = Bytes::from(vec![0xff; PAYLOAD_BYTES]);
    let messages = vec![NewMessage { payload: payload.clone(), ..NewMessage::default() }];
    let enqueue = session(Request::Enqueue(Enqueue {
        queue: "large".into(),
        messages,
        ..Enqueue::default()
    }));
    flood.tcp(("frames that stall", 20), addr, Stalls, always(cut_short(enqueue.clone(), 1 << 20)));
    let mut malformed = BytesMut::from(&enqueue[1][..]);
    malformed[13..100].fill(0xff);
    flood.tcp(
        ("malformed frames", 2),
        addr,
        Reads,
        always([enqueue[0].clone(), malformed.freeze()]),
    );
    flood.tcp(
        ("binary connections that say nothing", 1000),
        addr,
        Stalls,
        always(Default::default()),
    );
    flood.tcp(("consumers that do not read", 40), addr, Stalls, move |_| {
        session(Request::Consume(Consume {
            queue: "large".into(),
            consumer: fastrand::u64(1..),
            prefetch: 2,
            limit: None,
            lease_ms: None,
            kind: LeaseKind::Attached,
            held: Vec::new(),
            throttles: Vec::new(),
        }))
    });
    flood.crowd("SDK enqueues of 8 MiB", 4, move |_, tally| {
        let payload = payload.clone();
        async move {
            Client::connect(addr.to_string()).await?.enqueue("large", payload).await?;
            tally.count();
            Ok(())
        }
    });
    flood.crowd("refusals of a backlog that fills memory", 1, move |_, tally| {
        let backlog = backlog.clone();
        async move {
            let client = Client::connect(addr.to_string()).await?;
            let one = async |number: u32| {
                let key = if number.is_multiple_of(8) { fastrand::u64(..) } else { 0 };
                match client.enqueue("backlog", "x").fairness_key(key.to_string()).await {
                    Ok(_) => _ = backlog.fetch_add(1, Relaxed),
                    Err(error) if error.to_string().contains("memory") => tally.count(),
                    Err(_) => {}
                }
            };
            join_all((0..10_000).map(one)).await;
            Ok(())
        }
    });
}

/// Takes and acks all of a queue's messages, which must be at least those that were `confirmed`.
async fn drain(client: &Client, queue: &str, confirmed: u64) -> Result<()> {
    let (mut consumer, mut count) = (client.consume(queue).prefetch(1000).await?, 0);
    let mut acks = tokio::task::JoinSet::new();
    while let Ok(Some(delivery)) = timeout(Duration::from_secs(3), consumer.next()).await {
        let delivery = delivery?;
        acks.spawn(async move { delivery.ack().await });
        while acks.try_join_next().is_some() {}
        count += 1;
    }
    acks.join_all().await;
    ensure!(count >= confirmed, "{queue} had {count} of its {confirmed} confirmed messages");
    Ok(())
}

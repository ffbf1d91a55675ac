//! Leases without a session, through SQS requests, and moves between queues.

use std::time::Duration;

use felix_fila::fila::{Client, QueueSettings};
use felix_fila_harness::Broker;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::sdk_support::*;

/// Sends a request about [`QUEUE`]. Dropping the socket abandons it.
async fn ask(broker: &Broker, operation: &str, mut input: Value) -> TcpStream {
    input["QueueUrl"] = QUEUE.into();
    let (addr, body) = (broker.listener("http.listen_addr").unwrap(), input.to_string());
    let head = format!("X-Amz-Target: AmazonSQS.{operation}\r\nContent-Length: {}", body.len());
    let mut socket = TcpStream::connect(addr).await.unwrap();
    let request = format!("POST / HTTP/1.0\r\nHost: {addr}\r\n{head}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

async fn answer(mut socket: TcpStream) -> Value {
    let mut text = String::new();
    patiently(socket.read_to_string(&mut text)).await.unwrap();
    serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).unwrap()
}

async fn poll(broker: &Broker, client: &Client) -> TcpStream {
    let socket = ask(broker, "ReceiveMessage", json!({ "WaitTimeSeconds": 20 })).await;
    wait_for_consumers(client, 1).await;
    socket
}

async fn wait_for_consumers(client: &Client, count: u64) {
    eventually(async || (summary(client).await.consumers == count).then_some(())).await;
}

#[tokio::test]
async fn an_abandoned_poll_takes_nothing() {
    let (broker, client) = start(QueueSettings::new()).await;
    drop(poll(&broker, &client).await);
    wait_for_consumers(&client, 0).await;
    fill(&client, 1).await;
    assert_eq!(summary(&client).await.in_flight, 0);
    assert_eq!(drain(&client).await, first_attempts(0..1));
}

#[tokio::test]
async fn a_stopping_server_answers_its_polls() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let socket = poll(&broker, &client).await;
    assert!(broker.terminate().success());
    assert_eq!(answer(socket).await["__type"], "com.amazonaws.sqs#ServiceUnavailable");
}

#[tokio::test]
async fn a_lease_outlasts_its_connection_and_a_crash() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    fill(&client, 3).await;
    let taken =
        answer(ask(&broker, "ReceiveMessage", json!({ "MaxNumberOfMessages": 2 })).await).await;
    broker.kill();
    broker.restart();
    wait_for_counts(&client, 1, 2).await;
    let handle = json!({ "ReceiptHandle": taken["Messages"][1]["ReceiptHandle"] });
    assert_eq!(answer(ask(&broker, "DeleteMessage", handle).await).await, json!({}));
    wait_for_counts(&client, 1, 1).await;
}

#[tokio::test]
async fn dead_letters_move_to_another_queue_once_each_despite_a_crash() {
    const COUNT: usize = 1500;
    let (mut broker, client) = start(QueueSettings::new()).await;
    let settings = QueueSettings::new().ttl(Duration::from_millis(1)).dead_letter_queue(QUEUE);
    client.admin().create_queue("source", settings).await.unwrap();
    for result in client.enqueue_batch("source", (0..COUNT).map(|n| n.to_string())).await {
        result.unwrap();
    }
    eventually(async || (summary(&client).await.depth > 0).then_some(())).await;
    broker.kill();
    broker.restart();
    eventually(async || {
        let source = client.admin().inspect_queue("source").await.unwrap().summary;
        (source.depth + source.dead_letters == 0).then_some(())
    })
    .await;

    let first = client.admin().peek(QUEUE).count(1).await.unwrap().remove(0);
    let origin: Value = serde_json::from_str(first.headers.get("fila:origin").unwrap()).unwrap();
    assert_eq!(
        (&origin["queue"], &origin["cause"]["reason"]),
        (&json!("source"), &json!("ttl_expired"))
    );
    let mut moved = drain(&client).await;
    moved.sort_unstable();
    assert_eq!(moved, first_attempts(0..COUNT));
}

//! Enqueuing through the SDK: order, limits, and resends.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use felix_fila::Bytes;
use felix_fila::fila::{EnqueueError, MAX_PAYLOAD_BYTES, NewMessage, QueueSettings};
use felix_fila_harness::PATIENCE;

use crate::sdk_support::*;

#[tokio::test]
async fn a_message_arrives_with_all_it_was_given() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let enqueue = || {
        let message = client.enqueue(QUEUE, &b"\xff\0"[..]).fairness_key("acme").weight(7);
        message.header("a", "1").headers([("b", "é")]).ttl(HOUR).idempotency_key("once")
    };
    let (first, again) = (enqueue().await.unwrap(), enqueue().await.unwrap());
    assert_eq!((first.duplicate, again.duplicate, again.id), (false, true, first.id));
    client.enqueue(QUEUE, "later").delay(HOUR).await.unwrap();

    let report = client.admin().inspect_queue(QUEUE).await.unwrap();
    assert_eq!((report.summary.depth, report.summary.delayed), (2, 1));
    let acme = report.largest_keys.iter().find(|key| key.key.as_deref() == Some("acme"));
    assert_eq!(acme.unwrap().weight, 7);
    let peeked = client.admin().peek(QUEUE).key("acme").await.unwrap().remove(0);
    let ttl = peeked.expires_at.unwrap().duration_since(peeked.enqueued_at).unwrap();
    assert!(ttl.abs_diff(HOUR) < PATIENCE, "{ttl:?}");

    let delivery = next(&mut client.consume(QUEUE).await.unwrap()).await;
    assert_eq!((delivery.id(), &delivery.payload()[..]), (first.id, &b"\xff\0"[..]));
    assert_eq!((delivery.fairness_key(), delivery.attempt()), (Some("acme"), 1));
    assert_eq!(delivery.headers().iter().collect::<Vec<_>>(), [("a", "1"), ("b", "é")]);
}

#[tokio::test]
async fn a_bad_message_fails_alone() {
    let (_broker, client) = start(QueueSettings::new().max_backlog(2)).await;
    let batch = [
        NewMessage::new("0"),
        NewMessage::new(vec![0; MAX_PAYLOAD_BYTES + 1]),
        NewMessage::new("").weight(0),
        NewMessage::new("").fairness_key(""),
        NewMessage::new("").header("", "nameless"),
        NewMessage::new("").delay(Duration::MAX),
        NewMessage::new("1"),
        NewMessage::new("2"),
    ];
    let results = client.enqueue_batch(QUEUE, batch).await;
    assert!(results[1..6].iter().all(|result| matches!(result, Err(EnqueueError::Invalid(_)))));
    assert!(matches!(results[7], Err(EnqueueError::BacklogFull(_))), "{results:?}");
    assert_eq!(drain(&client).await, first_attempts(0..2));
    assert!(matches!(client.enqueue("../x", "").await, Err(EnqueueError::Invalid(_))));
}

#[tokio::test]
async fn a_producer_carries_on_when_its_queue_is_made_again() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 3).await;
    client.admin().delete_queue(QUEUE).await.unwrap();
    let error = client.enqueue(QUEUE, "lost").await.unwrap_err();
    assert!(matches!(&error, EnqueueError::QueueNotFound(why) if why.contains(QUEUE)), "{error}");
    client.admin().create_queue(QUEUE, QueueSettings::new()).await.unwrap();
    fill(&client, 2).await;
    assert_eq!(drain(&client).await, first_attempts(0..2));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_many_tasks_keeps_its_order() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let mut tasks = tokio::task::JoinSet::new();
    for task in 0..100 {
        let client = client.clone();
        tasks.spawn(async move {
            for n in task * 20..(task + 1) * 20 {
                client.enqueue(QUEUE, n.to_string()).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    let mut seen = drain(&client).await;
    seen.sort_by_key(|(n, _)| n / 20);
    assert_eq!(seen, first_attempts(0..2000));
}

#[tokio::test]
async fn messages_that_wait_for_the_byte_budget_keep_their_order() {
    let (_broker, client) = start(QueueSettings::new()).await;
    let large = Bytes::from(vec![0; MAX_PAYLOAD_BYTES]);
    let payloads = (0..5).flat_map(|_| [large.clone(), Bytes::from("small")]);
    let mut pending: Vec<_> =
        payloads.map(|payload| client.enqueue(QUEUE, payload).send()).collect();
    // It is still waiting, so it is never sent.
    drop(pending.remove(8));
    let mut ids = Vec::new();
    for message in pending.into_iter().rev() {
        ids.push(message.await.unwrap().id);
    }
    assert!(ids.iter().rev().is_sorted(), "{ids:?}");
    assert_eq!(summary(&client).await.depth, 9);
}

#[tokio::test]
async fn a_resend_after_a_lost_answer_gets_the_first_id() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let client = connect(addr, PATIENCE).await;
    client.enqueue(QUEUE, "0").await.unwrap();

    proxy.deaf.store(true, SeqCst);
    let pending = client.enqueue(QUEUE, "1").send();
    wait_for_counts(&direct, 2, 0).await;
    proxy.cut();
    let message = pending.await.unwrap();
    assert!(!message.duplicate);
    assert_eq!(direct.admin().peek(QUEUE).await.unwrap()[1].id, message.id);
    assert_eq!(drain(&direct).await, first_attempts(0..2));
}

#[tokio::test(flavor = "multi_thread")]
async fn cut_connections_neither_double_nor_reorder_messages() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    proxy.cut_after.store(20_000, SeqCst);
    let client = connect(addr, PATIENCE).await;
    let mut ids = HashSet::new();
    for round in 0..20 {
        let mut batches = Vec::new();
        for first in (round * 1000..(round + 1) * 1000).step_by(100) {
            batches.push(client.enqueue_batch(QUEUE, (first..first + 100).map(|n| n.to_string())));
            tokio::task::yield_now().await;
        }
        for batch in batches {
            ids.extend(batch.await.into_iter().map(|result| result.unwrap().id));
        }
    }
    assert!(proxy.connections.load(SeqCst) > 4);
    assert_eq!(ids.len(), 20_000);
    assert_eq!(drain(&direct).await, first_attempts(0..20_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkills_neither_lose_nor_double_nor_reorder_messages() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    for round in 0..3 {
        let numbers = round * 20_000..(round + 1) * 20_000;
        let mut pending = numbers.map(|n| client.enqueue(QUEUE, n.to_string()).send());
        let (first, rest) = (pending.next().unwrap(), pending.collect::<Vec<_>>());
        first.await.unwrap();
        broker.restart();
        for message in rest {
            message.await.unwrap();
        }
    }
    assert_eq!(drain(&client).await, first_attempts(0..60_000));
}

#[tokio::test]
async fn a_call_that_times_out_says_whether_it_was_sent() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let client = connect(addr, Duration::from_secs(2)).await;
    let enqueue_once = async |n: &'static str| {
        eventually(async || client.enqueue(QUEUE, n).idempotency_key(n).await.ok()).await
    };

    proxy.down.store(true, SeqCst);
    let error = client.enqueue(QUEUE, "never sent").await.unwrap_err();
    assert!(matches!(&error, EnqueueError::Unavailable(why) if why.contains("reach")), "{error}");
    proxy.down.store(false, SeqCst);
    enqueue_once("0").await;

    proxy.deaf.store(true, SeqCst);
    let error = client.enqueue(QUEUE, "1").await.unwrap_err();
    assert!(matches!(error, EnqueueError::OutcomeUnknown(_)), "{error}");
    wait_for_counts(&direct, 2, 0).await;
    proxy.cut();
    enqueue_once("2").await;
    assert_eq!(drain(&direct).await, first_attempts(0..3));
}

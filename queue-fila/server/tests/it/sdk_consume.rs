//! Consuming through the SDK: credit, settling, closing and reconnecting.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use felix_fila::fila::{ConsumeError, LeaseToken, QueueSettings, Reason, SettleError, Throttle};
use felix_fila_harness::PATIENCE;

use crate::sdk_support::*;

const BRIEF: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_consumer_holds_its_prefetch_and_stops_at_its_limit() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 10).await;
    let mut consumer = client.consume(QUEUE).prefetch(3).limit(5).await.unwrap();
    wait_for_counts(&client, 7, 3).await;
    for n in 0..5 {
        let delivery = next(&mut consumer).await;
        assert_eq!(number(delivery.payload()), n);
        delivery.ack().await.unwrap();
    }
    assert!(consumer.next().await.is_none());
    wait_for_counts(&client, 5, 0).await;
}

#[tokio::test]
async fn closing_returns_unread_messages_for_free_and_keeps_those_in_hand() {
    let (_broker, client) = start(QueueSettings::new()).await;
    fill(&client, 6).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let first = next(&mut consumer).await;
    consumer.close().await.unwrap();
    let queue = summary(&client).await;
    assert_eq!((queue.depth, queue.in_flight, queue.consumers), (5, 1, 0));

    let second = next(&mut client.consume(QUEUE).await.unwrap()).await;
    wait_for_counts(&client, 4, 2).await;
    first.ack().await.unwrap();
    second.release().await.unwrap();
    let mut rest = drain(&client).await;
    rest.sort_unstable();
    assert_eq!(rest, first_attempts(1..6));
}

#[tokio::test]
async fn a_nack_carries_its_delay_and_its_error() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(2)).await;
    fill(&client, 2).await;
    let mut consumer = client.consume(QUEUE).prefetch(1).await.unwrap();
    next(&mut consumer).await.nack().delay(HOUR).await.unwrap();
    for attempt in 1..=2 {
        let delivery = next(&mut consumer).await;
        assert_eq!((number(delivery.payload()), delivery.attempt()), (1, attempt));
        delivery.nack().error("€".repeat(1000)).await.unwrap();
    }
    assert_eq!(summary(&client).await.delayed, 1);
    let dead = next(&mut client.consume("jobs.dlq").await.unwrap()).await;
    let cause = dead.cause().unwrap();
    assert_eq!((cause.reason, cause.attempts), (Reason::Nack, 2));
    assert_eq!(cause.error, Some("€".repeat(341)));
}

#[tokio::test]
async fn a_dropped_delivery_costs_an_attempt_and_frees_its_slot() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(0)).await;
    fill(&client, 1).await;
    let mut consumer = client.consume(QUEUE).prefetch(1).lease(BRIEF).await.unwrap();
    let first = next(&mut consumer).await;
    let (attempt, stale) = (first.attempt(), first.token());
    drop(first);
    let again = next(&mut consumer).await;
    assert!(again.attempt() > attempt);
    assert_eq!(client.settle(&stale).ack().await, Err(SettleError::LeaseLost));
}

#[tokio::test]
async fn a_delivery_that_expired_in_the_buffer_is_replaced() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(1)).await;
    fill(&client, 1).await;
    let mut consumer = client.consume(QUEUE).prefetch(1).limit(1).lease(BRIEF).await.unwrap();
    eventually(async || (summary(&client).await.dead_letters == 1).then_some(())).await;
    // This side's clock for the lease started a little after the broker's.
    tokio::time::sleep(BRIEF).await;
    client.enqueue_batch(QUEUE, ["1"; 50]).await;
    assert_eq!(number(next(&mut consumer).await.payload()), 1);
    assert!(consumer.next().await.is_none());
}

#[tokio::test]
async fn leases_outlive_a_cut_connection_and_lost_deliveries_cost_nothing() {
    let (broker, direct) = start(QueueSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let mut consumer = connect(addr, PATIENCE).await.consume(QUEUE).limit(5).await.unwrap();
    fill(&direct, 3).await;
    let (acked, held) = (next(&mut consumer).await, next(&mut consumer).await);

    proxy.deaf.store(true, SeqCst);
    let ack = acked.ack();
    direct.enqueue_batch(QUEUE, ["3", "4", "5"]).await;
    wait_for_counts(&direct, 1, 4).await;
    proxy.cut();

    ack.await.unwrap();
    let mut rest = Vec::new();
    while let Some(delivery) = patiently(consumer.next()).await {
        let delivery = delivery.unwrap();
        rest.push((number(delivery.payload()), delivery.attempt()));
        delivery.ack().await.unwrap();
    }
    held.ack().await.unwrap();
    assert_eq!(rest.len(), 3);
    rest.extend(drain(&direct).await);
    rest.sort_unstable();
    assert_eq!(rest, first_attempts(2..6));
}

#[tokio::test(flavor = "multi_thread")]
async fn through_many_cuts_each_message_is_delivered_once() {
    let (broker, direct) = start(QueueSettings::new()).await;
    fill(&direct, 3000).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    proxy.cut_after.store(25_000, SeqCst);
    let mut consumer = connect(addr, PATIENCE).await.consume(QUEUE).prefetch(64).await.unwrap();
    let (mut seen, mut acks) = (Vec::new(), Vec::new());
    for _ in 0..3000 {
        let delivery = next(&mut consumer).await;
        seen.push((number(delivery.payload()), delivery.attempt()));
        acks.push(delivery.ack());
    }
    for ack in acks {
        ack.await.unwrap();
    }
    assert!(proxy.connections.load(SeqCst) > 3);
    seen.sort_unstable();
    assert_eq!(seen, first_attempts(0..3000));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_and_its_leases_survive_the_brokers_restart() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    fill(&client, 3).await;
    let mut consumer = client.consume(QUEUE).prefetch(1).await.unwrap();
    let held = next(&mut consumer).await;
    broker.restart();
    held.extend(HOUR).await.unwrap();
    held.ack().await.unwrap();

    let held = next(&mut consumer).await;
    assert!(broker.terminate().success());
    let ack = held.ack();
    broker.restart();
    ack.await.unwrap();
    let last = next(&mut consumer).await;
    assert_eq!((number(last.payload()), last.attempt()), (2, 1));
}

#[tokio::test]
async fn a_consumer_that_cannot_run_says_why() {
    let (_broker, client) = start(QueueSettings::new()).await;
    assert!(matches!(client.consume("nope").await, Err(ConsumeError::QueueNotFound(_))));
    assert!(matches!(client.consume(QUEUE).prefetch(0).await, Err(ConsumeError::Invalid(_))));
    let limitless = client.consume(QUEUE).throttle(Throttle::named("t")).await;
    assert!(matches!(limitless, Err(ConsumeError::Invalid(_))));

    let throttle = Throttle::named("t").limit(1, HOUR);
    let mut consumer = client.consume(QUEUE).throttle(throttle.clone()).await.unwrap();
    let keyed = client.consume(QUEUE).throttle(throttle.by("key".parse().unwrap())).await;
    assert!(matches!(keyed, Err(ConsumeError::ThrottleConflict(_))), "{keyed:?}");

    client.admin().delete_queue(QUEUE).await.unwrap();
    let ended = patiently(consumer.next()).await;
    assert!(matches!(ended, Some(Err(ConsumeError::QueueNotFound(_)))), "{ended:?}");
    assert!(consumer.next().await.is_none());
}

#[tokio::test]
async fn a_lease_without_a_session_is_settled_by_another_client() {
    let (broker, client) = start(QueueSettings::new()).await;
    assert!(client.lease(QUEUE).await.unwrap().is_empty());
    assert!(client.lease(QUEUE).wait(BRIEF).await.unwrap().is_empty());

    let taker = connect(broker.addr(), PATIENCE).await;
    let waiting = tokio::spawn(taker.lease(QUEUE).max(2).wait(HOUR).into_future());
    eventually(async || (summary(&client).await.consumers == 1).then_some(())).await;
    fill(&client, 3).await;
    let leased = patiently(waiting).await.unwrap().unwrap();
    let tokens: Vec<_> = leased.into_iter().map(|one| one.token().to_string()).collect();
    drop(taker);
    wait_for_counts(&client, 1, 2).await;

    let last = client.lease(QUEUE).max(10).duration(HOUR * 2).await.unwrap().remove(0);
    assert_eq!((number(last.payload()), last.lease_duration()), (2, HOUR * 2));
    for token in &tokens {
        client.settle(&token.parse().unwrap()).ack().await.unwrap();
    }
    wait_for_counts(&client, 0, 1).await;
    assert!(tokens[0][..tokens[0].len() - 1].parse::<LeaseToken>().is_err());
}

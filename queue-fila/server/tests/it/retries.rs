//! A message's life: attempts, dead letters, delays, TTLs, idempotency keys and order.

use std::{collections::BTreeSet, time::Duration};

use felix_fila::fila::{EnqueueError, OnExpiry, QueueSettings, Reason, Selector};
use felix_fila_harness::{PATIENCE, Signal};

use crate::sdk_support::*;

const DLQ: &str = "jobs.dlq";
const BRIEF: Duration = Duration::from_millis(100);

#[tokio::test]
async fn a_message_that_always_fails_dies_after_exactly_its_attempts_across_sigkills() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let id = client.enqueue(QUEUE, "0").header("to", "ann").await.unwrap().id;
    for attempt in 1..=5 {
        let (message, lease) =
            client.lease(QUEUE).wait(PATIENCE).await.unwrap().remove(0).into_parts();
        assert_eq!(message.attempt(), attempt);
        lease.nack().error(format!("boom {attempt}")).await.unwrap();
        if attempt % 2 == 1 {
            broker.restart();
        }
    }
    wait_for_counts(&client, 0, 0).await;
    let dead = client.lease(DLQ).wait(PATIENCE).await.unwrap().remove(0);
    let cause = dead.cause().unwrap();
    assert_eq!((dead.id(), dead.headers().get("to")), (id, Some("ann")));
    assert_eq!(
        (cause.reason, cause.attempts, cause.error.as_deref()),
        (Reason::Nack, 5, Some("boom 5"))
    );
}

#[tokio::test]
async fn leases_that_run_out_are_attempts_too() {
    let (_broker, client) = start(QueueSettings::new().max_attempts(3)).await;
    fill(&client, 1).await;
    let _stuck = client.consume(QUEUE).lease(Duration::from_millis(20)).await.unwrap();
    let cause = dead_letters(&client, 1).await.remove(0).cause.unwrap();
    assert_eq!((cause.reason, cause.attempts), (Reason::LeaseExpired, 3));
}

#[tokio::test]
async fn the_backoff_doubles_up_to_its_cap_and_attempts_may_be_unlimited() {
    let policy = QueueSettings::new().max_attempts(0).backoff(HOUR).max_backoff(10 * HOUR);
    let (mut broker, client) = start(policy).await;
    let mut consumer = client.consume(QUEUE).await.unwrap();
    let mut waits = Vec::new();
    for (failures, hours) in [(1, 1.0), (3, 4.0), (9, 10.0)] {
        fill(&client, 1).await;
        for _ in 1..failures {
            next(&mut consumer).await.nack().delay(Duration::ZERO).await.unwrap();
        }
        next(&mut consumer).await.nack().await.unwrap();
        waits.push((failures, hours * 0.75..(hours * 1.25_f64).min(10.0) + 0.1));
    }
    broker.restart();
    wait_for_holds(&client, &["delay: 3"]).await;
    for (one, (failures, hours)) in client.admin().peek(QUEUE).await.unwrap().iter().zip(waits) {
        let wait = one.due_at.unwrap().duration_since(one.enqueued_at).unwrap();
        assert_eq!(one.attempts, failures);
        assert!(hours.contains(&wait.div_duration_f64(HOUR)), "{wait:?} after {failures}");
    }
}

#[tokio::test]
async fn a_redrive_cut_short_by_sigkill_neither_loses_nor_doubles() {
    const COUNT: usize = 30_000;
    let (mut broker, client) = start(QueueSettings::new().ttl(Duration::from_millis(1))).await;
    fill(&client, COUNT).await;
    eventually(async || (summary(&client).await.dead_letters == COUNT as u64).then_some(())).await;
    client.admin().update_queue(QUEUE, QueueSettings::new().ttl(HOUR)).await.unwrap();

    for _ in 0..3 {
        let before = summary(&client).await.depth;
        let redrive = broker.client(["redrive", DLQ]).spawn();
        patiently(async {
            while summary(&client).await.depth == before && before < COUNT as u64 {}
        })
        .await;
        broker.kill();
        drop(redrive);
        broker.restart();
        let queue = summary(&client).await;
        assert_eq!(queue.depth + queue.dead_letters, COUNT as u64);
    }
    let left = summary(&client).await.dead_letters;
    assert_eq!(client.admin().redrive(DLQ).await.unwrap(), left);
    assert_eq!(drain(&client).await, first_attempts(0..COUNT));
}

#[tokio::test]
async fn a_redrive_or_purge_goes_by_key_and_count_and_survives_a_sigkill() {
    let (mut broker, client) = start(QueueSettings::new().max_attempts(1)).await;
    for key in ["a", "b", "c"] {
        backlog(&client, key, 1, 3).await;
    }
    for delivery in client.lease(QUEUE).max(9).await.unwrap() {
        delivery.nack().await.unwrap();
    }
    let ids: Vec<_> = dead_letters(&client, 9).await.iter().map(|one| one.id).collect();
    assert_eq!(client.admin().redrive(DLQ).key("b").count(2).await.unwrap(), 2);
    assert_eq!(client.admin().purge(DLQ).key("a").await.unwrap(), 3);
    broker.restart();

    assert!(dead_letters(&client, 4).await.iter().map(|one| &one.id).eq(&ids[5..]));
    let back = work(client.consume(QUEUE), 2).await;
    assert!(back.iter().map(|one| (one.id(), one.attempt())).eq([(ids[3], 1), (ids[4], 1)]));
}

#[tokio::test]
async fn delays_and_ttls_run_on_across_a_sigkill() {
    for (on_expiry, dead) in [(OnExpiry::DeadLetter, 1), (OnExpiry::Delete, 0)] {
        let (mut broker, client) = start(QueueSettings::new().on_expiry(on_expiry)).await;
        client.enqueue(QUEUE, "0").delay(HOUR).await.unwrap();
        client.admin().pause_key(QUEUE, "paused").await.unwrap();
        client.enqueue(QUEUE, "1").fairness_key("paused").ttl(5 * BRIEF).await.unwrap();
        client.enqueue(QUEUE, "2").delay(5 * BRIEF).ttl(HOUR).await.unwrap();
        broker.restart();

        let due = work(client.consume(QUEUE), 1).await.remove(0);
        assert_eq!(number(due.payload()), 2);
        assert!(due.delivered_at() >= due.enqueued_at() + 5 * BRIEF);
        wait_for_counts(&client, 1, 0).await;
        for expired in dead_letters(&client, dead).await {
            assert_eq!(number(&expired.payload), 1);
            assert_eq!(expired.cause.unwrap().reason, Reason::TtlExpired);
        }
    }
}

#[tokio::test]
async fn an_idempotency_key_outlasts_its_message_and_a_sigkill_but_not_its_window() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let send = async |key| client.enqueue(QUEUE, "0").idempotency_key(key).await.unwrap();
    let first = send("a").await;
    drain(&client).await;
    broker.restart();
    let again = send("a").await;
    assert_eq!((first.duplicate, again.duplicate, again.id), (false, true, first.id));
    assert_eq!(summary(&client).await.depth, 0);

    client.admin().update_queue(QUEUE, QueueSettings::new().dedup_window(BRIEF)).await.unwrap();
    let first = send("b").await;
    let second = eventually(async || Some(send("b").await).filter(|one| !one.duplicate)).await;
    assert!(second.id > first.id);
}

#[tokio::test]
async fn an_ordering_group_waits_for_its_own_lease_and_retry_only_across_a_sigkill() {
    let (mut broker, client) = start(QueueSettings::new().order_by(Selector::header("o"))).await;
    let keyless = client.enqueue(QUEUE, "9").await;
    assert!(matches!(&keyless, Err(EnqueueError::Invalid(why)) if why.contains("header:o")));
    for (n, group) in ["x", "x", "y", "y", "z", "z"].into_iter().enumerate() {
        client.enqueue(QUEUE, n.to_string()).header("o", group).await.unwrap();
    }
    let heads: [_; 3] = client.lease(QUEUE).max(9).await.unwrap().try_into().unwrap();
    assert_eq!(heads.each_ref().map(|one| number(one.payload())), [0, 2, 4]);
    let [x, y, z] = heads;
    y.nack().delay(HOUR).await.unwrap();
    z.ack().await.unwrap();
    broker.restart();

    let mut consumer = client.consume(QUEUE).await.unwrap();
    let mut got = vec![next(&mut consumer).await];
    wait_for_holds(&client, &["ordering: 2", "delay: 1"]).await;
    x.nack().await.unwrap();
    let retried = next(&mut consumer).await;
    assert_eq!((number(retried.payload()), retried.attempt()), (0, 2));
    retried.ack().await.unwrap();
    got.push(next(&mut consumer).await);
    assert!(got.iter().map(|one| number(one.payload())).eq([5, 1]));
}

#[tokio::test]
async fn the_leases_of_a_killed_consumer_fail_after_the_grace() {
    let (broker, client) = start(QueueSettings::new()).await;
    fill(&client, 3).await;
    let until_orphaned = "while kill -0 $PPID; do sleep 0.1; done";
    let stuck = ["consume", QUEUE, "--prefetch", "3", "--", "sh", "-c", until_orphaned];
    let mut killed = broker.client(stuck).spawn();
    wait_for_counts(&client, 0, 3).await;
    killed.signal(Signal::KILL);
    let again: BTreeSet<_> = drain(&client).await.into_iter().collect();
    assert_eq!(again, BTreeSet::from([(0, 2), (1, 2), (2, 2)]));
}

#[tokio::test]
async fn a_delay_that_outlasts_the_ttl_or_the_retention_is_refused() {
    let (_broker, client) = start(QueueSettings::new().ttl(HOUR).retention(3 * HOUR)).await;
    let delayed = |hours| client.enqueue(QUEUE, "0").delay(hours * HOUR);
    let late = [
        (delayed(2), "queue's TTL"),
        (delayed(2).ttl(2 * HOUR), "its TTL"),
        (delayed(4).ttl(9 * HOUR), "retention"),
    ];
    for (enqueue, cause) in late {
        let refusal = enqueue.await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    delayed(2).ttl(9 * HOUR).await.unwrap();
    wait_for_holds(&client, &["delay: 1"]).await;
}

#[tokio::test]
async fn an_expired_message_keeps_its_last_error_and_expires_again_after_a_redrive() {
    let (mut broker, client) = start(QueueSettings::new()).await;
    let mut consumer = client.consume(QUEUE).limit(1).await.unwrap();
    client.enqueue(QUEUE, "0").ttl(30 * BRIEF).await.unwrap();
    next(&mut consumer).await.nack().delay(HOUR).error("451 busy").await.unwrap();
    broker.restart();
    let cause = dead_letters(&client, 1).await.remove(0).cause.unwrap();
    assert_eq!((cause.reason, cause.error.as_deref()), (Reason::TtlExpired, Some("451 busy")));

    client.admin().update_queue(QUEUE, QueueSettings::new().ttl(BRIEF)).await.unwrap();
    assert_eq!(client.admin().redrive(DLQ).await.unwrap(), 1);
    let again = dead_letters(&client, 1).await.remove(0).cause.unwrap();
    assert!(again.reason == Reason::TtlExpired && again.at >= cause.at + BRIEF, "{again:?}");
}

#[tokio::test]
async fn dead_letters_fill_the_caps_which_name_them_and_refuse_no_redrive() {
    let caps = QueueSettings::new().max_attempts(1).max_backlog_per_key(2).max_backlog(3);
    let (_broker, client) = start(caps).await;
    backlog(&client, "failing", 1, 2).await;
    for leased in client.lease(QUEUE).max(2).await.unwrap() {
        leased.nack().await.unwrap();
    }
    let refusal = async |key| match client.enqueue(QUEUE, "0").fairness_key(key).await {
        Err(EnqueueError::BacklogFull(why)) if why.contains("\"jobs.dlq\" holds 2") => why,
        other => panic!("{other:?}"),
    };
    assert!(refusal("failing").await.contains("max_backlog_per_key"));
    backlog(&client, "other", 1, 1).await;
    assert!(refusal("other").await.contains("max_backlog allows"));
    assert_eq!(client.admin().redrive(DLQ).await.unwrap(), 2);
}

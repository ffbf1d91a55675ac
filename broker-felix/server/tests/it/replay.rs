//! The replay ring, and the live rules of the runtime store.

use felix_fila::felix::{AdminError, Client, Received};

use crate::support::*;

async fn earliest(client: &Client, stream: &str, last: u64) -> String {
    let mut subscription = client.subscribe(stream).from_earliest().await.unwrap();
    Timeline::read(&mut subscription, last).await.to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ring_keeps_what_each_of_its_limits_allows() {
    for (yaml, expected) in [
        ("", "1-10"),
        ("replay_events: 3", "(1-7) 8-10"),
        ("replay_bytes: 45000", "(1-6) 7-10"),
        ("replay_total_bytes: 29000", "(1-8) 9-10"),
    ] {
        let broker = start(&format!("{SINGLES}ack_on_commit: true\n{yaml}"));
        let client = connect(&broker).await;
        let ack = client.publish_batch("s", vec![vec![0; 10_000]; 10]).await.unwrap();
        let mut resumed = client.subscribe("s").from(ack.position().unwrap()).await.unwrap();
        assert_eq!(Timeline::read(&mut resumed, 10).await.to_string(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_sizes_rings_at_once_and_after_a_restart() {
    let mut broker = start("ack_on_commit: true");
    let client = connect(&broker).await;
    client.publish_batch("a.x", ["x"; 10]).await.unwrap();
    client.admin().set_config("felix.streams.a.*.replay", "2").await.unwrap();
    assert_eq!(earliest(&client, "a.x", 10).await, "9-10");

    broker.restart();
    let client = connect(&broker).await;
    for (stream, expected) in [("a.y", "9-10"), ("b", "1-10")] {
        client.publish_batch(stream, ["x"; 10]).await.unwrap();
        assert_eq!(earliest(&client, stream, 10).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_streams_with_a_rule_are_kept_until_there_is_no_room_and_then_leave_a_gap() {
    let broker = start("max_idle_streams: 0\nstream_idle_timeout_ms: 1\nmax_streams: 40");
    let client = connect(&broker).await;
    client.admin().set_config("felix.streams.prices.*.replay", "1").await.unwrap();
    let publish = async |names: Vec<String>| {
        let publisher = connect(&broker).await;
        for name in names {
            publisher.publish(&name, "1.08").await.unwrap();
        }
        publisher.close().await;
    };
    publish((0..20).map(|n| format!("prices.{n}")).chain(["other".into()]).collect()).await;
    stats_when(&client, |stats| stats.stream_count == 20).await;
    let mut all = client.subscribe("prices.*").from_earliest().await.unwrap();
    for _ in 0..20 {
        next_event(&mut all).await;
    }
    drop(all);

    publish((20..35).map(|n| format!("prices.{n}")).collect()).await;
    stats_when(&client, |stats| stats.stream_count == 30).await;
    let mut all = client.subscribe("prices.*").from_earliest().await.unwrap();
    assert!(matches!(next(&mut all).await, Received::Gap(gap) if gap.missed().is_none()));
    for _ in 0..30 {
        next_event(&mut all).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_makes_one_stream_lossless_end_to_end_until_it_is_deleted() {
    let commit = "ack_on_commit: true\nack_wait_timeout_ms: 600000";
    let queue = "subscriber_queue_capacity: 2\nevent_batch_max_bytes: 64";
    let broker = start(&format!("{SINGLES}{commit}\n{queue}"));
    let client = connect_with(&broker, |config| {
        (config.client_sub_queue_capacity, config.client_sub_queue_bytes) = (2, 1024)
    })
    .await;
    let mut unread = client.subscribe("orders.new").await.unwrap();
    client.admin().set_config("streams.orders.>.queue_policy", "BLOCK").await.unwrap();
    let mut publish = client.publish_batch("orders.new", ["x"; 100]).into_future();
    assert!(stays_pending(&mut publish).await);
    assert_eq!(Timeline::read(&mut unread, 100).await.to_string(), "1-100");
    publish.await.unwrap();

    let mut publish = client.publish_batch("orders.new", ["x"; 100]).into_future();
    assert!(stays_pending(&mut publish).await);
    assert!(client.admin().delete_config("felix.streams.orders.>.queue_policy").await.unwrap());
    publish.await.unwrap();
    assert!(Timeline::read(&mut unread, 200).await.missed() > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_would_do_nothing_is_refused() {
    let broker = start("");
    let admin = connect(&broker).await.admin();
    for (key, value, words) in [
        ("felix.streams.a.queue_polcy", "block", "not a live setting"),
        ("felix.streams.a.queue_policy", "sometimes", "drop_old"),
        ("felix.streams.a.replay", "-1", "negative"),
        ("streams.a*.replay", "1", "wildcard inside"),
        ("subscriber_queue_policy", "block", "read at start"),
    ] {
        let Err(AdminError::Refused(why)) = admin.set_config(key, value).await else {
            panic!("{key} was taken")
        };
        assert!(why.to_string().contains(words), "{why}");
    }
    assert!(admin.list_config("").await.unwrap().is_empty());
}

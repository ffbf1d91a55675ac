//! Bursts to subscribers that are behind: what their queues hold, and when publishers wait.

use felix_fila::felix::Client;
use felix_fila_harness::{Broker, Signal};
use tokio::task::JoinHandle;

use crate::support::*;

/// A queue of ten events of [`SIZE`].
const SHORT: &str = "subscriber_queue_bytes: 100000\n";
const SIZE: usize = 10_000;
/// A subscriber counts as making progress however busy the machine is.
const PATIENT: &str =
    "subscriber_pacing_stall_ms: 600000\nsubscriber_pacing_ms_per_minute: 60000\n";

/// Publishes `count` events to `s`, each after the ack of the last.
fn burst(client: &Client, count: usize) -> JoinHandle<()> {
    let client = client.clone();
    tokio::spawn(async move {
        for _ in 0..count {
            client.publish("s", vec![b'x'; SIZE]).await.unwrap();
        }
    })
}

async fn until_paced(broker: &Broker, waits: f64) {
    until(async || broker.metric("felix_publishes_paced_total") >= Some(waits)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn by_default_small_events_fill_a_queue_by_their_bytes() {
    let broker = start("");
    let client = connect(&broker).await;
    let (mut in_broker, mut in_client) =
        (Raw::subscriber(&broker, "s", 0).await, client.subscribe("s").await.unwrap());
    broker.client(["pub", "s"]).stdin(lines(100_000, 100)).run().success();
    stats_when(&client, |stats| stats.delivered == 100_000).await;
    in_broker.release().await;
    assert_eq!(in_broker.deliveries().await.timeline(100_000).await.to_string(), "1-100000");
    assert_eq!(Timeline::read(&mut in_client, 100_000).await.to_string(), "1-100000");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_capacity_sets_how_many_small_events_a_queue_holds() {
    for (capacity, expected) in [(1, "1-640 (641-6400)"), (4, "1-2496 (2497-6400)")] {
        let broker = start(&format!("ack_on_commit: true\nsubscriber_queue_capacity: {capacity}"));
        let mut raw = Raw::subscriber(&broker, "s", 0).await;
        connect(&broker).await.publish_batch("s", vec![[0; 100]; 6400]).await.unwrap();
        raw.release().await;
        assert_eq!(raw.deliveries().await.timeline(6400).await.to_string(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paced_publisher_is_not_refused_and_neither_queue_drops() {
    for yaml in ["", "ack_on_commit: true\ncore_shards: 1\nack_wait_timeout_ms: 600000"] {
        let broker = start(&format!("{SHORT}{PATIENT}publish_queue_wait_timeout_ms: 100\n{yaml}"));
        let client = connect_with(&broker, |config| config.client_sub_queue_bytes = 50_000).await;
        let mut subscription = client.subscribe("s").await.unwrap();
        let mut burst = burst(&connect(&broker).await, 100);
        until_paced(&broker, 1.0).await;
        assert!(stays_pending(&mut burst).await);
        client.publish("other", "is not held up").await.unwrap();
        assert_eq!(Timeline::read(&mut subscription, 100).await.to_string(), "1-100");
        burst.await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_larger_than_the_queue_is_paced_as_it_goes() {
    let timeouts = "publish_queue_wait_timeout_ms: 600000\nack_wait_timeout_ms: 600000";
    let broker = start(&format!("{SHORT}{PATIENT}{timeouts}"));
    let mut subscriber = subscriber(&broker, &["s", "--count", "1000"], &[]);
    subscriber.signal(Signal::STOP);
    let input = lines(1000, SIZE);
    let publisher = broker.client(["pub", "s"]).stdin(input.clone()).spawn();
    until_paced(&broker, 1.0).await;
    subscriber.signal(Signal::CONT);
    publisher.finish().success();
    assert!(subscriber.finish().success() == input);
}

#[tokio::test(flavor = "multi_thread")]
async fn http_publishers_are_paced_for_http_subscribers() {
    let broker = start(&format!("{HTTP}{SHORT}{PATIENT}"));
    let web = Web::of(&broker);
    let (mut events, _) = web.subscribe("s");
    let publish = move || (0..1000).for_each(|_| _ = web.publish("s", &"x".repeat(SIZE)));
    let publisher = std::thread::spawn(publish);
    until_paced(&broker, 1.0).await;
    (1..=1000).for_each(|seq| assert_eq!(events.event().unwrap().data["seq"], seq));
    publisher.join().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn paced_publishers_take_turns() {
    let broker = start(&format!("{SHORT}{PATIENT}"));
    let mut raw = Raw::subscriber(&broker, "s", 0).await;
    let (busy, quiet) = (connect(&broker).await, connect(&broker).await);
    for _ in 0..50 {
        // JSON takes a frame of its own.
        drop(busy.publisher().publish_json("s", "x".repeat(SIZE)).send().await.unwrap());
    }
    until_paced(&broker, 1.0).await;
    let mut lone = quiet.publish("s", "y".repeat(SIZE)).send().await.unwrap();
    until_paced(&broker, 2.0).await;
    // Room for one event each time.
    for seq in 6..=7 {
        raw.credit(SIZE as u64).await;
        stats_when(&quiet, |stats| stats.published == seq).await;
    }
    patiently(&mut lone).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn pacing_ends_when_a_subscriber_stalls_runs_out_of_time_or_says_that_it_drops() {
    let brief = "subscriber_pacing_stall_ms: 600000\nsubscriber_pacing_ms_per_minute: 200";
    let no_stall = "subscriber_pacing_ms_per_minute: 60000";
    for (yaml, drops) in [(no_stall, false), (brief, false), (PATIENT, true)] {
        let broker = start(&format!("{SHORT}ack_on_commit: true\n{yaml}"));
        let mut raw = Raw::subscriber(&broker, "s", 0).await;
        let burst = burst(&connect(&broker).await, 30);
        if drops {
            until_paced(&broker, 1.0).await;
            raw.credit(0).await;
        }
        patiently(burst).await.unwrap();
        raw.release().await;
        assert_eq!(raw.deliveries().await.timeline(30).await.to_string(), "1-10 (11-30)", "{yaml}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unacked_publisher_is_not_paced() {
    let broker = start(&format!("{SHORT}{PATIENT}{SINGLES}"));
    let mut raw = Raw::subscriber(&broker, "s", 0).await;
    let client = connect(&broker).await;
    client.publish_batch("s", vec![[0; SIZE]; 30]).no_ack().await.unwrap();
    stats_when(&client, |stats| stats.published == 30).await;
    raw.release().await;
    assert_eq!(raw.deliveries().await.timeline(30).await.to_string(), "1-10 (11-30)");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_under_drop_new_bounds_how_long_it_holds_a_blocking_broker() {
    let pacing = "subscriber_pacing_stall_ms: 600000\nsubscriber_pacing_ms_per_minute: 200";
    let block = "subscriber_queue_policy: block\npublish_queue_wait_timeout_ms: 600000";
    let broker = start(&format!("{SHORT}{pacing}\n{block}\npub_queue_depth: 1"));
    let client = connect_with(&broker, |config| config.client_sub_queue_bytes = 50_000).await;
    let mut unread =
        client.subscribe("s").policy(felix_fila::felix::Policy::DropNew).await.unwrap();
    patiently(burst(&client, 100)).await.unwrap();
    assert!(Timeline::read(&mut unread, 100).await.missed() > 0);
}

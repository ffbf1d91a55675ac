//! The subscriber queue, the lane, and how frames are cut, held and joined.

use felix_fila_harness::Signal;
use felix_fila_wire::felix::control::Role;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_drops_as_its_policy_says_and_the_gap_needs_no_further_publish() {
    for (yaml, expected) in [
        ("subscriber_queue_capacity: 4", "1-4 (5-10)"),
        ("subscriber_queue_capacity: 4\nsubscriber_queue_policy: drop_old", "(1-6) 7-10"),
        ("subscriber_queue_bytes: 250000", "1-3 (4-10)"),
        ("subscriber_total_bytes: 350000\nreplay_events: 0", "1-4 (5-10)"),
    ] {
        let broker = start(&format!("{SINGLES}ack_on_commit: true\n{yaml}"));
        let mut raw = Raw::subscriber(&broker, "s", 0).await;
        let client = connect(&broker).await;
        client.publish_batch("s", vec![vec![0; 100_000]; 10]).await.unwrap();
        let stats = client.admin().stats().await.unwrap();
        raw.release().await;
        let timeline = raw.deliveries().await.timeline(10).await;
        assert_eq!(timeline.to_string(), expected, "{yaml}");
        let (subscriber, missed) = (&stats.subscribers[0], timeline.missed());
        assert_eq!(
            (subscriber.backlog, subscriber.dropped, stats.dropped_at_queue),
            (10 - missed, missed, missed)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn single_publishes_share_a_place_in_the_queue_and_a_frame() {
    let broker =
        start("subscriber_queue_capacity: 2\nevent_batch_max_events: 10\nack_on_commit: true");
    let mut raw = Raw::subscriber(&broker, "s", 0).await;
    let client = connect(&broker).await;
    for _ in 0..20 {
        client.publish("s", "x").await.unwrap();
    }
    raw.release().await;
    assert_eq!(raw.deliveries().await.sizes(20).await, [10, 10]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_lane_drops_as_its_policy_says() {
    for (policy, expected) in
        [("drop_new", "1-4 (5-10)"), ("drop_old", "1-1 (2-7) 8-10"), ("block", "1-10")]
    {
        let lane =
            format!("subscriber_lane_queue_depth: 3\nsubscriber_lane_queue_policy: {policy}");
        let broker = start(&format!("{SINGLES}ack_on_commit: true\n{lane}"));
        // It has credit to spare, and leaves its QUIC stream unread.
        let mut raw =
            Raw::dial(&broker, &Raw::endpoint(), false, 1024).await.hello(Role::Event).await;
        raw.subscribe(1, "s", 1 << 30).await;
        let client = connect(&broker).await;
        client.publish("s", vec![0; 5000]).await.unwrap();
        stats_when(&client, |stats| stats.delivered == 1).await;
        client.publish_batch("s", ["x"; 9]).await.unwrap();
        if policy == "block" {
            tokio::time::sleep(3 * felix_fila_backlog::GRACE).await;
        } else {
            stats_when(&client, |stats| stats.dropped_at_lane == 6).await;
        }
        assert_eq!(raw.deliveries().await.timeline(10).await.to_string(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_send_window_bounds_what_is_written_to_a_frozen_subscriber() {
    let broker =
        start(&format!("{SINGLES}subscriber_send_window: 20000\nsubscriber_lane_queue_depth: 1"));
    let mut frozen = subscriber(&broker, &["s"], &[]);
    let client = connect(&broker).await;
    client.publish("warm.up", "x").await.unwrap();
    frozen.signal(Signal::STOP);
    client.publish_batch("s", vec![vec![0; 10_000]; 100]).await.unwrap();
    let stats = stats_when(&client, |stats| stats.dropped_at_lane > 0).await;
    assert!(stats.delivered <= 10, "{stats:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn frames_keep_within_the_batch_and_pass_limits() {
    for (yaml, size, expected) in [
        ("event_batch_max_events: 4", 1, &[4, 4, 2][..]),
        ("event_batch_max_bytes: 350", 100, &[3, 3, 3, 1]),
        ("event_batch_max_bytes: 10", 100, &[1; 10]),
        ("fanout_batch_size: 6\nevent_batch_max_bytes: 1000000", 10_000, &[6, 4]),
    ] {
        let broker = start(yaml);
        let raw = Raw::subscriber(&broker, "s", 1 << 30).await;
        connect(&broker).await.publish_batch("s", vec![vec![0; size]; 10]).await.unwrap();
        assert_eq!(raw.deliveries().await.sizes(10).await, expected, "{yaml}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_end_of_a_backlog_lingers_for_its_batch() {
    let broker = start("event_batch_max_events: 4\nevent_batch_max_delay_us: 600000000");
    let raw = Raw::subscriber(&broker, "s", 1 << 30).await;
    let (client, mut frames) = (connect(&broker).await, raw.deliveries().await);
    client.publish("s", "alone").await.unwrap();
    assert_eq!(frames.sizes(1).await, [1]);
    client.publish_batch("s", ["x"; 6]).await.unwrap();
    assert_eq!(frames.sizes(4).await, [4]);
    client.publish_batch("s", ["x"; 2]).await.unwrap();
    assert_eq!(frames.sizes(4).await, [4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_backlog_lingers_for_its_write() {
    let flush = "subscriber_flush_max_items: 4\nsubscriber_flush_max_delay_us: 600000000";
    let broker = start(&format!("{SINGLES}{flush}"));
    let raw = Raw::subscriber(&broker, "s", 1 << 30).await;
    let (client, mut frames) = (connect(&broker).await, raw.deliveries().await);
    client.publish("s", "alone").await.unwrap();
    frames.sizes(1).await;
    for _ in 0..2 {
        client.publish_batch("s", ["x"; 2]).await.unwrap();
    }
    frames.sizes(4).await;
    assert_eq!(broker.metric("felix_subscriber_writes_total"), Some(2.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_keeps_within_the_flush_limits() {
    for (yaml, writes) in [
        ("", 1.0),
        ("subscriber_flush_max_items: 3", 4.0),
        ("subscriber_max_bytes_per_write: 2500", 6.0),
    ] {
        let broker = start(&format!("{SINGLES}ack_on_commit: true\n{yaml}"));
        let mut raw = Raw::subscriber(&broker, "s", 0).await;
        connect(&broker).await.publish_batch("s", vec![vec![0; 1000]; 12]).await.unwrap();
        raw.release().await;
        raw.deliveries().await.sizes(12).await;
        assert_eq!(broker.metric("felix_subscriber_writes_total"), Some(writes), "{yaml}");
    }
}

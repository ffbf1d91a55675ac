//! Acks, budgets, workers and their timeouts.

use felix_fila::felix::{Client, PublishError, RefusalKind};
use felix_fila_harness::Broker;
use felix_fila_wire::felix::control::Role;
use felix_fila_wire::felix::kind;

use crate::support::*;

/// A broker whose stream `s` takes one event, and then blocks until the subscriber is released.
pub(crate) async fn blocked(yaml: &str) -> (Broker, Raw) {
    let block = "subscriber_queue_policy: block\nsubscriber_queue_capacity: 1";
    let broker = start(&format!("{SINGLES}{block}\n{yaml}"));
    let subscriber = Raw::subscriber(&broker, "s", 0).await;
    connect(&broker).await.publish("s", "first").await.unwrap();
    (broker, subscriber)
}

/// Publishes until the broker is overloaded. Returns how many it took, and what it said.
async fn fill(client: &Client, size: usize) -> (usize, String) {
    for taken in 0.. {
        match client.publish("s", vec![0; size]).await {
            Ok(_) => {}
            Err(PublishError::Refused(why)) if why.kind() == RefusalKind::Overloaded => {
                return (taken, why.to_string());
            }
            Err(other) => panic!("{other}"),
        }
    }
    unreachable!()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_commit_ack_has_the_sequence_number() {
    for (yaml, expected) in [("", [None; 3]), ("ack_on_commit: true", [Some(1), Some(3), Some(4)])]
    {
        let broker = start(yaml);
        let client = connect(&broker).await;
        let (batch, second, third) = tokio::join!(
            client.publish_batch("s", ["a", "b"]).into_future(),
            client.publish("s", "c").into_future(),
            client.publish("s", "d").into_future(),
        );
        let seqs = [batch, second, third].map(|ack| ack.unwrap().position().map(|at| at.seq));
        assert_eq!(seqs, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_worker_queue_refuses_after_the_timeout_and_loses_nothing_acked() {
    let (broker, mut subscriber) =
        blocked("pub_queue_depth: 5\npublish_queue_wait_timeout_ms: 20").await;
    let client = connect(&broker).await;
    let (taken, why) = fill(&client, 1).await;
    assert!(taken == 5 && why.contains("pub_queue_depth"), "{taken}: {why}");
    client.close().await;
    subscriber.release().await;
    assert_eq!(subscriber.deliveries().await.timeline(6).await.to_string(), "1-6");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_longer_timeout_waits_for_room() {
    let (broker, mut subscriber) =
        blocked("pub_queue_depth: 1\npublish_queue_wait_timeout_ms: 600000").await;
    let client = connect(&broker).await;
    client.publish("s", "queued").await.unwrap();
    let mut waiting = client.publish("s", "waiting").into_future();
    assert!(stays_pending(&mut waiting).await);
    subscriber.release().await;
    waiting.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flooding_connection_gets_its_share_and_others_the_rest() {
    let budgets = "pub_conn_inflight_bytes: 350000\npub_inflight_bytes: 550000";
    let (broker, _subscriber) =
        blocked(&format!("{budgets}\npublish_queue_wait_timeout_ms: 20")).await;
    let (flood, other) = (connect(&broker).await, connect(&broker).await);
    let (taken, why) = fill(&flood, 100_000).await;
    assert!(taken == 3 && why.contains("pub_conn_inflight_bytes"), "{taken}: {why}");
    other.publish("small", "gets in").await.unwrap();
    let (taken, why) = fill(&other, 100_000).await;
    assert!(taken == 2 && why.contains("pub_inflight_bytes"), "{taken}: {why}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_that_can_never_fit_names_the_setting() {
    let too_large = async |client: Client, setting: &str| {
        let Err(PublishError::Refused(why)) = client.publish("s", vec![0; 5000]).no_ack().await
        else {
            panic!("{setting} let it through");
        };
        assert!(why.kind() == RefusalKind::TooLarge && why.to_string().contains(setting), "{why}");
        client.publish("s", vec![0; 3900]).await.unwrap();
    };
    for key in ["max_frame_bytes", "pub_conn_inflight_bytes", "pub_inflight_bytes"] {
        let broker = start(&format!("{key}: 4000"));
        too_large(connect(&broker).await, &format!("broker's {key}")).await;
    }
    let broker = start("");
    too_large(
        connect_with(&broker, |c| c.max_frame_bytes = 4000).await,
        "client's max_frame_bytes",
    )
    .await;
    too_large(
        connect_with(&broker, |c| c.publish_inflight_bytes = 4000).await,
        "publish_inflight_bytes",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_commit_is_reported_unknown_and_still_happens() {
    let (broker, mut subscriber) = blocked("ack_on_commit: true\nack_wait_timeout_ms: 20").await;
    let error = connect(&broker).await.publish("s", "late").await.unwrap_err();
    assert!(
        matches!(&error, PublishError::OutcomeUnknown(why) if why.contains("ack_wait_timeout_ms"))
    );
    subscriber.release().await;
    assert_eq!(subscriber.deliveries().await.timeline(2).await.to_string(), "1-2");
}

#[tokio::test(flavor = "multi_thread")]
async fn unacked_publishes_are_shed_and_counted() {
    let (broker, mut subscriber) = blocked("pub_queue_depth: 2").await;
    let client = connect(&broker).await;
    for _ in 0..10 {
        client.publish_batch("s", ["a", "b", "c"]).no_ack().await.unwrap();
        // JSON takes a frame of its own, which keeps the batches apart.
        client.publisher().publish_json("s", "d").no_ack().await.unwrap();
    }
    assert_eq!((client.flush().await.unwrap().shed, client.flush().await.unwrap().shed), (36, 0));
    assert_eq!(broker.metric("felix_events_dropped_total{stage=\"ingress\"}"), Some(36.0));
    subscriber.release().await;
    assert_eq!(subscriber.deliveries().await.timeline(5).await.to_string(), "1-5");
}

#[tokio::test(flavor = "multi_thread")]
async fn ingress_wait_has_no_timer_and_ends_with_its_connection() {
    let yaml = "pub_queue_depth: 1\npub_ingress_wait: true\npublish_queue_wait_timeout_ms: 1";
    let (broker, mut subscriber) = blocked(yaml).await;
    let (patient, leaving) = (connect(&broker).await, connect(&broker).await);
    for client in [&patient, &leaving] {
        for _ in 0..5 {
            client.publisher().publish_json("s", "x").no_ack().await.unwrap();
        }
    }
    let mut flush = Box::pin(patient.flush());
    assert!(stays_pending(&mut flush).await);
    until(async || broker.metric("felix_publish_streams") == Some(2.0)).await;
    leaving.close().await;
    until(async || broker.metric("felix_publish_streams") == Some(1.0)).await;
    subscriber.release().await;
    assert_eq!(flush.await.unwrap().shed, 0);
    assert_eq!(subscriber.deliveries().await.timeline(6).await.missed(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_are_waited_for_only_until_the_drain_timeout() {
    for (millis, expected) in [(1, None), (600_000, Some(kind::ACK))] {
        let commit = "ack_on_commit: true\nack_wait_timeout_ms: 600000";
        let (broker, mut subscriber) =
            blocked(&format!("{commit}\ncontrol_stream_drain_timeout_ms: {millis}")).await;
        let raw = Raw::connect(&broker, Role::Publish).await;
        let mut stream = raw.open().await;
        stream.write(&publish_frame(1, "s", b"x")).await;
        stream.send.finish().unwrap();
        let mut reply = Box::pin(stream.reply());
        if expected.is_some() {
            assert!(stays_pending(&mut reply).await);
            subscriber.release().await;
        }
        assert_eq!(reply.await.map(|(kind, ..)| kind), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_has_as_many_workers_as_configured_or_as_shards() {
    for (yaml, workers) in
        [("pub_workers_per_conn: 3", 3.0), ("pub_workers_per_conn: 3\ncore_shards: 2", 2.0)]
    {
        let broker = start(yaml);
        let client = connect_with(&broker, |config| config.publish_conn_pool = 1).await;
        let mut all = client.subscribe(">").await.unwrap();
        for stream in 0..40 {
            client.publish(&format!("s{stream}"), "x").await.unwrap();
            assert_eq!(next_event(&mut all).await.stream(), format!("s{stream}"));
        }
        until(async || broker.metric("felix_publish_workers") == Some(workers)).await;
    }
}

#[test]
#[cfg(target_os = "linux")]
fn each_shard_is_pinned_to_a_core_of_its_own() {
    let cores = core_affinity::get_core_ids().unwrap();
    let broker = start("core_shards: 2");
    let expected: Vec<_> = cores.iter().cycle().take(2).map(|core| core.id.to_string()).collect();
    let allowed = |status: String| {
        Some(
            status
                .lines()
                .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?
                .trim()
                .to_owned(),
        )
    };
    let shards = threads(&broker, "felix-shard").into_iter().filter_map(allowed);
    assert_eq!(shards.collect::<Vec<_>>(), expected);
}

/// The status of each thread whose name starts with `name`, in their order.
#[cfg(target_os = "linux")]
pub(crate) fn threads(process: &felix_fila_harness::Process, name: &str) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let status =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    let mut found: Vec<_> =
        status.filter(|text| text.starts_with(&format!("Name:\t{name}"))).collect();
    found.sort();
    found
}

#[tokio::test(flavor = "multi_thread")]
async fn stages_are_timed_unless_that_is_disabled() {
    for (yaml, samples) in [("", Some(1.0)), ("disable_timings: true", None)] {
        let broker = start(yaml);
        connect(&broker).await.publish("s", "x").await.unwrap();
        assert_eq!(broker.metric("felix_stage_seconds_count{stage=\"admit\"}"), samples);
    }
}

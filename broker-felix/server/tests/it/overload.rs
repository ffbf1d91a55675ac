//! Slow and frozen subscribers, as real processes.

use felix_fila_harness::{Process, Signal, wait_for};

use crate::support::*;

/// Queues that a test can overflow quickly.
const SHORT: &str = "subscriber_queue_capacity: 4\nsubscriber_lane_queue_depth: 2\n";
const SMALL_CLIENT: [(&str, &str); 2] =
    [("FELIX_CLIENT_SUB_QUEUE_CAPACITY", "2"), ("FELIX_CLIENT_SUB_QUEUE_BYTES", "65536")];

fn account(process: &Process, stream: &str, last: u64) -> Timeline {
    let timeline = wait_for("every event to be accounted for", || {
        Some(Timeline::printed(process, stream)).filter(|timeline| timeline.last() >= last)
    });
    assert_eq!(timeline.last(), last);
    timeline
}

fn pause(processes: &mut [Process]) {
    processes.iter_mut().for_each(|process| process.signal(Signal::STOP));
    std::thread::sleep(4 * felix_fila_backlog::GRACE);
    processes.iter_mut().for_each(|process| process.signal(Signal::CONT));
}

#[test]
fn under_every_mix_of_policies_received_and_missed_add_up() {
    const POLICIES: [&str; 3] = ["block", "drop_new", "drop_old"];
    for (queue, lane) in POLICIES.into_iter().flat_map(|queue| POLICIES.map(|lane| (queue, lane))) {
        let policies =
            format!("subscriber_queue_policy: {queue}\nsubscriber_lane_queue_policy: {lane}");
        let rest =
            "subscriber_send_window: 2000\nevent_batch_max_events: 8\npub_ingress_wait: true";
        let broker = start(&format!("{SHORT}{policies}\n{rest}"));
        let mut subscribers = POLICIES.map(|client| {
            let env = [SMALL_CLIENT[0], SMALL_CLIENT[1], ("FELIX_CLIENT_SUB_QUEUE_POLICY", client)];
            subscriber(&broker, &["s.*", "--json"], &env)
        });
        let publishers = ["s.a", "s.b"].map(|stream| {
            broker.client(["pub", stream, "--no-ack"]).stdin(lines(1000, 50)).spawn()
        });
        pause(&mut subscribers);
        publishers.into_iter().for_each(|publisher| drop(publisher.finish().success()));
        let missed = subscribers
            .map(|process| ["s.a", "s.b"].map(|stream| account(&process, stream, 1000).missed()));
        assert!([queue, lane] != ["block"; 2] || missed[0] == [0, 0], "{missed:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_subscriber_costs_others_nothing_and_gets_its_gap_on_waking() {
    for outlasts_its_connection in [false, true] {
        let broker = start("subscriber_queue_bytes: 1000000\nreplay_events: 10");
        let idle = if outlasts_its_connection { "2000" } else { "600000" };
        let env = [SMALL_CLIENT[1], ("FELIX_MAX_IDLE_TIMEOUT_MS", idle)];
        let mut frozen = subscriber(&broker, &["s", "--json"], &env);
        let client = connect(&broker).await;
        let mut healthy = client.subscribe("s").await.unwrap();
        frozen.signal(Signal::STOP);
        for round in 1..=50 {
            client.publish_batch("s", vec![vec![b'x'; 10_000]; 10]).no_ack().await.unwrap();
            assert_eq!(Timeline::read(&mut healthy, round * 10).await.missed(), 0);
        }
        let stats =
            stats_when(&client, |stats| !outlasts_its_connection || stats.subscriber_count == 1)
                .await;
        assert!(stats.event_bytes < 1_400_000, "{stats:?}");
        frozen.signal(Signal::CONT);
        assert!(account(&frozen, "s", 500).missed() > 300);
    }
}

#[test]
fn the_throughput_profile_loses_nothing_to_a_slow_subscriber() {
    let broker =
        setup(&profile("throughput")).env("FELIX_SUBSCRIBER_QUEUE_BYTES", "100000").start();
    let input = lines(20_000, 100);
    for flags in [&[][..], &["--no-ack"]] {
        let block = [SMALL_CLIENT[0], ("FELIX_CLIENT_SUB_QUEUE_POLICY", "block")];
        let mut subscribers =
            [SMALL_CLIENT, block].map(|env| subscriber(&broker, &["s", "--count", "20000"], &env));
        let publisher = broker.client(["pub", "s"]).args(flags).stdin(input.clone()).spawn();
        pause(&mut subscribers);
        publisher.finish().success();
        subscribers.into_iter().for_each(|process| assert!(process.finish().success() == input));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_latency_profile_loses_no_acked_publish_and_reports_each_refusal() {
    let broker = start(&profile("latency"));
    let client = connect_with(&broker, |config| {
        (config.client_sub_queue_capacity, config.client_sub_queue_bytes) = (1, 1024)
    })
    .await;
    let mut unread = client.subscribe("s").await.unwrap();
    let mut acks = Vec::new();
    for number in 0..200 {
        acks.push(
            client
                .publisher()
                .publish_batch_json("s", vec![number.to_string(); 8])
                .send()
                .await
                .unwrap(),
        );
    }
    let outcomes = futures_util::future::join_all(acks).await;
    let refused = |number: &usize| {
        matches!(outcomes[*number], Err(felix_fila::felix::PublishError::Refused(_)))
    };
    assert!(outcomes.iter().any(Result::is_ok) && (0..200).any(|number| refused(&number)));
    for number in (0..200).filter(|number| !refused(number)) {
        for _ in 0..8 {
            assert_eq!(next_event(&mut unread).await.into_payload(), number.to_string());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_single_unacked_publishes_arrives_whole() {
    for yaml in ["", "core_shards: 2"] {
        let broker = start(yaml);
        let client = connect(&broker).await;
        let mut subscription = client.subscribe("s").await.unwrap();
        for round in 1..=if yaml.is_empty() { 20 } else { 1 } {
            for _ in 0..10_000 {
                client.publish("s", "small").no_ack().await.unwrap();
            }
            assert_eq!(client.flush().await.unwrap().shed, 0);
            assert_eq!(Timeline::read(&mut subscription, round * 10_000).await.missed(), 0);
        }
    }
}

//! Which lane and which QUIC stream serve a subscription.

use std::collections::BTreeSet;

use felix_fila::felix::Policy;
use felix_fila_wire::felix::control::Role;
use felix_fila_wire::felix::delivery::Delivery;

use crate::support::*;

/// The lanes of 16 subscriptions that take turns on four connections, and of one more that is
/// made after the second has ended.
async fn lanes(yaml: &str) -> Vec<u64> {
    let broker = setup(yaml).env("FELIX_IO_RUNTIME_THREADS", "1").start();
    let client = connect_with(&broker, |config| config.event_conn_pool = 4).await;
    let (mut held, mut lanes) = (Vec::new(), Vec::new());
    for made in 0..17 {
        if made == 16 {
            held.remove(1);
            stats_when(&client, |stats| stats.subscriber_count == 15).await;
        }
        held.push(client.subscribe("s").await.unwrap());
        let stats = client.admin().stats().await.unwrap();
        lanes.push(stats.subscribers.iter().max_by_key(|row| row.id).unwrap().lane);
    }
    lanes
}

fn follows_connection(lanes: &[u64]) -> bool {
    lanes.windows(5).all(|run| run[0] == run[4])
}

fn used(lanes: &[u64]) -> usize {
    BTreeSet::from_iter(lanes).len()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_sharding_mode_picks_lanes_its_own_way() {
    let mode = async |mode| {
        lanes(&format!("subscriber_writer_lanes: 5\nsubscriber_lane_shard: {mode}")).await
    };
    let in_turn: Vec<_> = (0..17).map(|made| made % 5).collect();
    assert_eq!(mode("round_robin_pin").await, in_turn);
    let by_connection = mode("connection_id_hash").await;
    assert!(follows_connection(&by_connection) && used(&by_connection) > 1, "{by_connection:?}");
    let by_id = mode("subscriber_id_hash").await;
    assert!(!follows_connection(&by_id) && by_id != in_turn && used(&by_id) == 5, "{by_id:?}");
    // In turn while that keeps them level, and then the lane that lost one.
    assert_eq!(lanes("").await[12..], [0, 1, 2, 3, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn lanes_are_capped_and_can_be_one_to_a_connection() {
    assert_eq!(used(&lanes("subscriber_writer_lanes: 7\nmax_subscriber_writer_lanes: 3").await), 3);
    let single = lanes("subscriber_writer_lanes: 5\nsubscriber_single_writer_per_conn: true").await;
    assert!(follows_connection(&single), "{single:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_have_a_stream_each_or_share_a_pool() {
    for (yaml, expected) in [
        ("", vec![vec![0], vec![1], vec![2], vec![3]]),
        ("sub_stream_mode: hashed_pool\nsub_streams_per_conn: 2", vec![vec![0, 2], vec![1, 3]]),
    ] {
        let broker = start(yaml);
        let mut raw = Raw::connect(&broker, Role::Event).await;
        for id in 0..4 {
            raw.subscribe(id, "s", 0).await;
        }
        let mut carried = Vec::new();
        for ids in &expected {
            let (mut stream, mut selected) = (raw.deliveries().await, Vec::new());
            while selected.len() < ids.len() {
                if let Delivery::Select(id) = stream.next().await {
                    selected.push(id);
                }
            }
            selected.sort();
            carried.push(selected);
        }
        carried.sort();
        assert_eq!(carried, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_unread_subscriptions_do_not_hold_up_a_ninth() {
    for mode in ["per_subscriber", "hashed_pool\nsub_streams_per_conn: 1"] {
        let broker = start(&format!(
            "subscriber_writer_lanes: 1\nsubscriber_queue_capacity: 4\nsub_stream_mode: {mode}"
        ));
        let client = connect_with(&broker, |config| {
            (config.event_conn_pool, config.client_sub_queue_bytes) = (1, 100_000);
            // Far less than the eight leave unread, so QUIC's windows alone would stop all nine.
            (config.event_conn_recv_window, config.event_stream_recv_window) = (200_000, 200_000);
        })
        .await;
        let mut unread = Vec::new();
        for policy in [Policy::Block, Policy::DropNew].repeat(4) {
            unread.push(client.subscribe("s").policy(policy).await.unwrap());
        }
        let mut ninth = client.subscribe("s").await.unwrap();
        for seq in 1..=100 {
            client.publish("s", vec![0; 20_000]).await.unwrap();
            assert_eq!(next_event(&mut ninth).await.position().seq, seq);
        }
        assert!(Timeline::read(&mut unread[0], 100).await.missed() > 0);
    }
}

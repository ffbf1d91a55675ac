//! The effect of each client setting, and the SDK's ways to publish.

use std::time::SystemTime;

use felix_fila::felix::quinn::rustls::RootCertStore;
use felix_fila::felix::quinn::rustls::pki_types::{CertificateDer, pem::PemObject};
use felix_fila::felix::{Client, ClientConfig, Policy, Sharding, SubscribeError, quinn};
use futures_util::FutureExt;

use crate::ingress::blocked;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn the_cache_has_no_more_connections_than_either_side_has_threads() {
    for (threads, connections) in [("2", 2.0), ("5", 3.0)] {
        let broker = setup("").env("FELIX_IO_RUNTIME_THREADS", threads).start();
        let client = connect_with(&broker, |config| config.cache_streams_per_conn = 1).await;
        for key in 0..200 {
            client.cache().get(key.to_string()).await.unwrap();
        }
        assert_eq!(broker.metric("felix_cache_streams"), Some(connections));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 5)]
async fn pools_open_on_first_use_up_to_their_size() {
    let broker = setup("").env("FELIX_IO_RUNTIME_THREADS", "5").start();
    let client = connect_with(&broker, |config| {
        (config.publish_conn_pool, config.publish_streams_per_conn) = (2, 3);
        (config.cache_conn_pool, config.cache_streams_per_conn) = (4, 2);
        config.event_conn_pool = 3;
    })
    .await;
    let open = || {
        ["connections", "publish_streams", "cache_streams"]
            .map(|name| broker.metric(&format!("felix_{name}")).unwrap())
    };
    assert_eq!(open(), [1.0, 0.0, 0.0]);
    for name in (0..200).map(|number| number.to_string()) {
        client.publish(&name, "x").await.unwrap();
        client.cache().get(&name).await.unwrap();
        client.subscribe(&name).await.unwrap();
    }
    assert_eq!(open(), [9.0, 6.0, 8.0]);
    drop(client);
    until(async || open() == [0.0; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_stream_takes_one_worker_by_hash_and_all_in_turn() {
    for (sharding, streams) in [(Sharding::HashStream, 1.0), (Sharding::RoundRobin, 8.0)] {
        let broker = start("");
        let client = connect_with(&broker, |config| config.publish_sharding = sharding).await;
        for _ in 0..8 {
            client.publish("s", "x").await.unwrap();
        }
        assert_eq!(broker.metric("felix_publish_streams"), Some(streams));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shared_budget_is_held_until_the_ack() {
    let (broker, mut subscriber) =
        blocked("ack_on_commit: true\nack_wait_timeout_ms: 600000").await;
    let client = connect_with(&broker, |config| config.publish_inflight_bytes = 2500).await;
    let mut acks = Vec::new();
    for _ in 0..2 {
        acks.push(client.publish("s", vec![0; 1000]).send().await.unwrap());
    }
    // Both are in the broker, so acks are pipelined.
    stats_when(&client, |stats| stats.ingress_bytes > 2000).await;
    let mut elsewhere = Box::pin(client.publish("other", vec![0; 1000]).send());
    assert!(stays_pending(&mut elsewhere).await);
    subscriber.release().await;
    acks.push(elsewhere.await.unwrap());
    futures_util::future::try_join_all(acks).await.unwrap();
}

/// On one thread, the worker cannot run between calls that do not wait.
#[tokio::test]
async fn a_worker_queue_counts_batches_and_small_calls_share_one() {
    let broker = start("");
    for (size, expected) in [(50_000, 3), (10, 50)] {
        let client = connect_with(&broker, |config| config.publish_queue_depth = 3).await;
        let queue = |_: &_| {
            client.publish("s", vec![0; size]).no_ack().into_future().now_or_never().is_some()
        };
        assert_eq!((0..50).take_while(queue).count(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_had_to_wait_keep_their_order() {
    let broker = start("");
    let client = connect_with(&broker, |config| {
        (config.publish_inflight_bytes, config.publish_queue_depth, config.publish_chunk_bytes) =
            (5000, 1, 100);
    })
    .await;
    let mut subscription = client.subscribe("s").await.unwrap();
    let payloads: Vec<_> = (0..300).map(|number| vec![number as u8; number * 37 % 4000]).collect();
    let calls = payloads.iter().map(|payload| client.publish("s", payload.clone()).into_future());
    futures_util::future::try_join_all(calls).await.unwrap();
    for payload in payloads {
        assert_eq!(next_event(&mut subscription).await.into_payload(), payload);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_to_publish_delivers_the_same_bytes_and_headers() {
    let broker = start("");
    let client = connect(&broker).await;
    let (publisher, mut subscription) = (client.publisher(), client.subscribe("s").await.unwrap());
    for payload in [&b""[..], "\"é\"\n".as_bytes(), b"\xff\x00", &vec![9; 300_000]] {
        for (publish, events) in [
            (publisher.publish("s", payload.to_vec()), 1),
            (publisher.publish_json("s", payload.to_vec()), 1),
            (publisher.publish_batch("s", [payload; 2]), 2),
            (publisher.publish_batch_json("s", [payload; 2]), 2),
            (publisher.publish_batch("s", [payload; 0]), 0),
        ] {
            publish.header("k", "v").header("k", "é").await.unwrap();
            for _ in 0..events {
                let event = next_event(&mut subscription).await;
                assert_eq!(event.payload(), payload);
                assert_eq!(event.headers().iter().collect::<Vec<_>>(), [("k", "v"), ("k", "é")]);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_queued_is_sent_after_the_client_is_dropped() {
    let broker = start("");
    let mut subscription = connect(&broker).await.subscribe("s").await.unwrap();
    connect(&broker).await.publish("s", "last words").no_ack().await.unwrap();
    assert_eq!(next_event(&mut subscription).await.payload(), "last words");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unread_subscription_follows_its_policy() {
    let broker = start(&format!("{SINGLES}event_batch_max_bytes: 10000"));
    let client = connect_with(&broker, |config| config.client_sub_queue_capacity = 4).await;
    let by_key = connect_with(&broker, |config| {
        (config.client_sub_queue_bytes, config.client_sub_queue_policy) =
            (25_000, Some(Policy::DropOld));
    })
    .await;
    let subscriptions = [
        (client.subscribe("s").await, 6, "1-4 (5-10)"),
        (client.subscribe("s").policy(Policy::DropOld).await, 6, "(1-6) 7-10"),
        (by_key.subscribe("s").await, 7, "(1-7) 8-10"),
        (client.subscribe("s").policy(Policy::Block).await, 0, "1-10"),
    ];
    client.publish_batch("s", vec![vec![0; 10_000]; 10]).await.unwrap();
    for (subscription, dropped, expected) in subscriptions {
        let mut subscription = subscription.unwrap();
        until(async || subscription.dropped() == dropped).await;
        assert_eq!(Timeline::read(&mut subscription, 10).await.to_string(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_being_made_are_limited() {
    let broker = start("");
    let client = connect_with(&broker, |config| config.event_router_max_pending = 2).await;
    let mut broker = broker;
    broker.signal(felix_fila_harness::Signal::STOP);
    let mut pending: Vec<_> = (0..2).map(|_| client.subscribe("s").into_future()).collect();
    for subscribe in &mut pending {
        assert!(subscribe.now_or_never().is_none());
    }
    let refused = client.subscribe("s").await.unwrap_err();
    broker.signal(felix_fila_harness::Signal::CONT);
    assert!(refused.to_string().contains("event_router_max_pending"), "{refused}");
    let _made = futures_util::future::try_join_all(pending).await.unwrap();
    client.subscribe("s").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delivery_over_the_clients_limit_ends_only_its_subscription() {
    let broker = start("sub_stream_mode: hashed_pool\nsub_streams_per_conn: 1");
    let small = connect_with(&broker, |config| {
        (config.max_frame_bytes, config.event_conn_pool) = (1000, 1)
    })
    .await;
    let (mut big, mut other) =
        (small.subscribe("big").await.unwrap(), small.subscribe("other").await.unwrap());
    let client = connect(&broker).await;
    client.publish("big", vec![0; 2000]).await.unwrap();
    let Some(Err(SubscribeError::Refused(why))) = patiently(big.next()).await else {
        panic!("accepted")
    };
    assert!(why.to_string().contains("max_frame_bytes") && big.next().await.is_none());
    client.publish("other", "x").await.unwrap();
    assert_eq!(next_event(&mut other).await.payload(), "x");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_embedded_time_is_taken_off_by_those_who_expect_it() {
    let broker = start("");
    let (plain, timed) =
        (connect(&broker).await, connect_with(&broker, |c| c.bench_embed_ts = true).await);
    let (mut raw, mut stripped) =
        (plain.subscribe("s").await.unwrap(), timed.subscribe("s").await.unwrap());
    let before = SystemTime::now();
    timed.publish("s", "abc").await.unwrap();
    let event = next_event(&mut stripped).await;
    assert!(
        event.payload() == "abc"
            && (before..=SystemTime::now()).contains(&event.published_at().unwrap())
    );
    assert_eq!(next_event(&mut raw).await.payload().len(), 15);
    plain.publish("s", "long enough to hold a time").await.unwrap();
    assert_eq!(next_event(&mut stripped).await.published_at(), None);
    timed.publish("s", "def").await.unwrap();
    assert!(next_events(&mut stripped).await.payloads().eq([b"def"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_and_single_events_take_turns_and_miss_nothing() {
    let broker = start("");
    let client = connect(&broker).await;
    let mut subscription = client.subscribe("s").await.unwrap();
    client.publish_batch("s", ["a", "", "c"]).header("from", "ada").await.unwrap();
    let first = next_event(&mut subscription).await;
    let rest = next_events(&mut subscription).await;
    assert_eq!((rest.stream(), rest.position().seq), ("s", first.position().seq + 1));
    assert!(rest.len() == 2 && rest.payloads().eq([&b""[..], b"c"]));
    let last = rest.last().unwrap();
    assert_eq!(last.position().seq, first.position().seq + 2);
    assert_eq!((last.headers().get("from"), &last.payload()[..]), (Some("ada"), &b"c"[..]));

    assert!(subscription.next_batch().now_or_never().is_none());
    client.publish("s", "d").await.unwrap();
    assert_eq!(next_event(&mut subscription).await.payload(), "d");
    assert!(subscription.next_batch().now_or_never().is_none(), "a batch is never empty");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_from_quinn_and_yaml_connects() {
    let broker = start("");
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate(&broker)).unwrap()).unwrap();
    let quinn = quinn::ClientConfig::with_root_certificates(roots.into()).unwrap();
    let missing = ClientConfig::from_env_or_yaml(quinn.clone(), Some("missing.yml")).unwrap_err();
    assert!(missing.to_string().contains("missing.yml"), "{missing}");

    let config =
        ClientConfig::from_env_or_yaml(quinn, repository("deploy/felix-client.yml").to_str());
    let mut config = config.unwrap();
    let client = Client::connect(broker.addr().to_string(), config.clone()).await.unwrap();
    client.cache().put("k", "v").await.unwrap();
    config.event_conn_pool = 0;
    let invalid = Client::connect(broker.addr().to_string(), config).await.unwrap_err();
    assert!(invalid.to_string().contains("event_conn_pool"), "{invalid}");
}

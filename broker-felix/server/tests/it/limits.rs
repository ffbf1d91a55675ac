//! How many of each thing a broker takes, and that it lets go of them.

use std::time::Duration;

use felix_fila::felix::{Client, PublishError, RefusalKind, SubscribeError};
use felix_fila_wire::felix::control::Role;
use futures_util::StreamExt;
use futures_util::future::try_join_all;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_takes_its_subscriptions_and_refuses_the_next() {
    for (yaml, limit) in
        [("", 4096), ("sub_stream_mode: hashed_pool", 4096), ("max_subscriptions_per_conn: 3", 3)]
    {
        let broker = start(yaml);
        let client = connect_with(&broker, |config| config.event_conn_pool = 1).await;
        let mut all =
            try_join_all((0..limit).map(|_| client.subscribe("s").into_future())).await.unwrap();
        let Err(SubscribeError::Refused(why)) = client.subscribe("s").await else {
            panic!("one too many")
        };
        assert!(why.to_string().contains("max_subscriptions_per_conn"), "{why}");
        client.publish("s", "x").await.unwrap();
        for subscription in &mut all {
            assert_eq!(next_event(subscription).await.payload(), "x");
        }
        all.pop();
        client.subscribe("s").await.expect("the place of the one dropped");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_connections_all_get_an_event() {
    // At the usual pace, their pings alone are too much for a debug build on a busy machine.
    let broker = setup("").env("FELIX_KEEPALIVE_MS", "60000");
    let broker = broker.env("FELIX_MAX_IDLE_TIMEOUT_MS", "180000").start();
    let endpoint = Raw::endpoint();
    let subscribe = async |_| {
        let mut raw = Raw::dial(&broker, &endpoint, false, 1 << 20).await.hello(Role::Event).await;
        raw.subscribe(1, "s", 1000).await;
        raw
    };
    let all: Vec<_> =
        futures_util::stream::iter(0..1000).map(subscribe).buffered(16).collect().await;
    connect(&broker).await.publish("s", "x").await.unwrap();
    for raw in &all {
        assert_eq!(raw.deliveries().await.sizes(1).await, [1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_and_streams_past_their_limits_are_refused() {
    let broker = start("max_connections: 2\nmax_streams: 2\nstream_idle_timeout_ms: 600000");
    let client = connect_with(&broker, |config| config.publish_conn_pool = 1).await;
    for stream in ["a", "b"] {
        client.publish(stream, "x").await.unwrap();
    }
    let Err(PublishError::Refused(why)) = client.publish("c", "x").await else {
        panic!("one too many")
    };
    assert!(why.kind() == RefusalKind::LimitReached && why.to_string().contains("max_streams"));
    client.publish("c", "x").no_ack().await.unwrap();
    assert_eq!(client.flush().await.unwrap().shed, 1);

    let again = async || Client::connect(broker.addr().to_string(), trusting(&broker)).await;
    assert!(again().await.unwrap_err().to_string().contains("max_connections"));
    drop(client);
    until(async || again().await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_lived_streams_subscriptions_and_entries_are_let_go() {
    let broker = start("max_idle_streams: 10\nstream_idle_timeout_ms: 1");
    let client = connect(&broker).await;
    let brief = async |number: usize| {
        let name = format!("brief.{number}");
        let mut subscription = client.subscribe(&name).await.unwrap();
        client.publish(&name, vec![0; 1000]).await.unwrap();
        next_event(&mut subscription).await;
        client.cache().put(&name, vec![0; 1000]).ttl(Duration::from_millis(1)).await.unwrap();
    };
    futures_util::stream::iter(0..2000).for_each_concurrent(64, brief).await;
    // Each publish stream holds on to the last stream that it was used for.
    let stats =
        stats_when(&client, |stats| stats.stream_count <= 18 && stats.cache.entries == 0).await;
    assert_eq!((stats.subscriber_count, stats.cache.bytes, stats.ingress_bytes), (0, 0, 0));
    assert!(stats.stream_count >= 10 && stats.event_bytes < 18 * 2000, "{stats:?}");
}

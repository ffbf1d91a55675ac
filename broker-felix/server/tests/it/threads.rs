//! What is divided among several I/O threads.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[cfg(target_os = "linux")]
async fn each_thread_has_a_socket_and_a_second_broker_is_still_refused() {
    for (yaml, sockets) in [("", 3), ("quic_sockets: 1", 1)] {
        let broker = setup(yaml).env("FELIX_IO_RUNTIME_THREADS", "3").start();
        let local = format!(": 0100007F:{:04X} ", broker.addr().port());
        // The table is no snapshot, so one reading may miss a line or repeat it.
        let table = || std::fs::read_to_string("/proc/net/udp").unwrap();
        until(async || table().matches(&local).count() == sockets).await;
        let (client, mut subscriptions) = (connect(&broker).await, Vec::new());
        for _ in 0..8 {
            subscriptions.push(client.subscribe("s").await.unwrap());
        }
        client.publish("s", "x").await.unwrap();
        for subscription in &mut subscriptions {
            assert_eq!(next_event(subscription).await.payload(), "x");
        }
        let second = setup(yaml).env("FELIX_IO_RUNTIME_THREADS", "3");
        let error =
            second.env("FELIX_QUIC_BIND", broker.addr().to_string()).command().run().failure();
        assert!(error.contains("in use"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_divided_cache_keeps_its_cap_and_takes_the_largest_value() {
    let yaml = "cache_max_bytes: 100000\nmax_frame_bytes: 40000";
    let broker = setup(yaml).env("FELIX_IO_RUNTIME_THREADS", "4").start();
    let client = connect_with(&broker, |config| config.cache_conn_pool = 1).await;
    for key in (0..20).map(|key| key.to_string()) {
        client.cache().put(&key, vec![7; 39_900]).await.unwrap();
        assert_eq!(client.cache().get(&key).await.unwrap().unwrap().len(), 39_900);
    }
    let cache = client.admin().stats().await.unwrap().cache;
    assert!(cache.bytes <= 100_000, "{cache:?}");
    assert_eq!((cache.hits, cache.entries + cache.evicted), (20, 20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_outlives_changes_of_its_clients_address() {
    let broker = setup("").env("FELIX_IO_RUNTIME_THREADS", "4").start();
    let endpoint = Raw::endpoint();
    let raw = Raw::dial(&broker, &endpoint, false, 1 << 20).await;
    let raw = raw.hello(felix_fila_wire::felix::control::Role::Publish).await;
    let mut publishes = raw.open().await;
    for id in 1..=12 {
        endpoint.rebind(std::net::UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap();
        publishes.write(&publish_frame(id, "s", b"x")).await;
        assert_eq!(publishes.reply().await.unwrap().1, id);
    }
}

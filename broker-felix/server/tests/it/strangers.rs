//! Peers that never say who they are.

use std::collections::HashSet;
use std::sync::Arc;

use felix_fila_harness::{Broker, BrokerBuilder};
use felix_fila_quic as quic;
use felix_fila_tls::ClientTls;
use felix_fila_wire::felix::ALPN;
use futures_util::StreamExt;

use crate::support::*;

const STALLED: usize = 2000;
const SLOTS: f64 = 1024.0;
const HALF: f64 = SLOTS / 2.0;

/// With no idle timeout, only the bound on pending peers can get rid of a stranger. With no probes and keep-alives,
/// a debug build can afford so many.
fn broker() -> Guarded {
    let quiet = [("MAX_IDLE_TIMEOUT_MS", "0"), ("KEEPALIVE_MS", "0"), ("MTU_UPPER_BOUND", "1200")];
    let set = |setup: BrokerBuilder, (name, value)| setup.env(format!("FELIX_{name}"), value);
    Guarded::over(quiet.into_iter().fold(setup("max_connections: 10"), set))
}

/// The destination and the source connection id of a packet with a long header.
fn ids(packet: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (to, rest) = packet[6..].split_at(packet[5].into());
    (to.into(), rest[1..][..rest[0].into()].into())
}

fn client(broker: &Broker) -> quinn::ClientConfig {
    let tls = ClientTls { ca: Some(certificate(broker)), identity: None };
    let mut config = quic::client(tls.config(Some(ALPN)).unwrap()).unwrap();
    let mut transport = quinn::TransportConfig::default();
    transport.mtu_discovery_config(None).max_idle_timeout(None);
    config.transport_config(Arc::new(transport));
    config
}

async fn a_real_client_is_served(broker: &Guarded) {
    assert!(broker.metric("felix_handshakes").unwrap() <= SLOTS);
    let client = broker.enter(ROOT).await.unwrap();
    let mut subscription = client.subscribe("s").await.unwrap();
    client.publish("s", "x").await.unwrap();
    assert_eq!(next_event(&mut subscription).await.payload(), "x");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_that_never_say_hello_keep_nobody_out() {
    let broker = broker();
    let (endpoint, config) = (Raw::endpoint(), client(&broker));
    let dial = async |_| {
        endpoint.connect_with(config.clone(), broker.addr(), "localhost").unwrap().await.unwrap()
    };
    let silent: Vec<_> =
        futures_util::stream::iter(0..STALLED).map(dial).buffered(4).collect().await;
    a_real_client_is_served(&broker).await;
    assert!(patiently(silent[0].closed()).await.to_string().contains("handshake"));
    let stalled = || broker.metric("felix_refusals_total{reason=\"stalled\"}").unwrap();
    until(async || stalled() >= STALLED as f64 - SLOTS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn handshakes_that_stop_after_their_first_packet_keep_nobody_out() {
    let broker = broker();
    // Each client's first packet goes to `middle`, which passes it on and lets no answer back.
    let middle = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let outward = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (endpoint, config, to) = (Raw::endpoint(), client(&broker), middle.local_addr().unwrap());
    let (mut packet, mut seen) = (vec![0; 65536], HashSet::new());
    while seen.len() < STALLED {
        let _connecting = endpoint.connect_with(config.clone(), to, "localhost").unwrap();
        let (len, source) = loop {
            let len = patiently(middle.recv(&mut packet)).await.unwrap();
            let (destination, source) = ids(&packet);
            if seen.insert(destination) {
                break (len, source);
            }
        };
        outward.send_to(&packet[..len], broker.addr()).await.unwrap();
        // The broker's answer shows that it took the packet for a handshake.
        while {
            patiently(outward.recv(&mut packet)).await.unwrap();
            packet[0] & 0x80 == 0 || ids(&packet).0 != source
        } {}
    }
    a_real_client_is_served(&broker).await;
    // The rest were asked to prove their address, and hold nothing.
    assert!(broker.metric("felix_handshakes").unwrap() <= HALF);
}

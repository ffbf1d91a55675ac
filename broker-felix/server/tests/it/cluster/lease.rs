//! A broker serves only under a lease, and its successors wait for that to end.

use felix_fila::felix::{Client, Received};
use felix_fila_harness::{Broker, wait_until};
use felix_fila_wire::felix::error::Code;
use felix_fila_wire::felix::peer::{Peer, PeerHello, PeerStatus};
use felix_fila_wire::felix::{from_json, kind, put_json};

use crate::support::*;

fn wait_until_not_ready(broker: &Broker, reason: &str) {
    wait_until(reason, || {
        broker.listener("quic_bind").is_some()
            && matches!(broker.get("/ready"), (503, why) if why.contains(reason))
    });
}

/// Waits until any lease that the control plane gave has run out.
fn outlast_its_lease(broker: &Broker) {
    wait_until("an old view", || broker.metric("felix_cluster_view_age_seconds") >= Some(3.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_broker_has_stopped_before_its_successor_serves() {
    let fleet = Fleet::start(2, HTTP).await;
    let (lonely, name) = (fleet.plain(0).await, fleet.name(0, "s"));
    lonely.cache().put(&name, "old").await.unwrap();
    fleet.plane.set_cut(&fleet.id(0), true);
    outlast_its_lease(&fleet[0]);
    until(async || lonely.cache().get(&name).await == Ok(Some("old".into()))).await;

    fleet.plane.expire(&fleet.id(0));
    fleet.wait_for_view([1]);
    fleet.client(1).await.cache().put(&name, "new").await.unwrap();
    lonely.publish(&name, "x").no_ack().await.unwrap();
    let refusals = [
        lonely.cache().get(&name).await.unwrap_err().to_string(),
        lonely.flush().await.unwrap_err().to_string(),
        lonely.publish(&name, "x").await.unwrap_err().to_string(),
        lonely.subscribe(&name).await.unwrap_err().to_string(),
        lonely.subscribe("s.*").await.unwrap_err().to_string(),
    ];
    assert!(refusals.iter().all(|why| why.contains("has no lease")), "{refusals:?}");
    for line in [format!("POST /v1/streams/{name}"), format!("PUT /v1/cache/{name}")] {
        Web::of(&fleet[0]).send(&line, "x").fails(503, "has no lease");
    }
    wait_until_not_ready(&fleet[0], &format!("broker {} has a newer view", fleet.id(1)));
    assert_eq!(fleet[0].metric("felix_cluster_has_lease"), Some(0.0));
    assert!(fleet[0].metric("felix_cluster_lease_refusals_total") >= Some(7.0));
    assert_eq!(fleet[0].metric("felix_events_published_total"), Some(0.0));

    fleet.plane.set_cut(&fleet.id(0), false);
    until(async || lonely.cache().get(&name).await == Ok(None)).await;
    wait_until("the lease", || fleet[0].metric("felix_cluster_has_lease") == Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_brokers_that_are_cut_off_together_cannot_keep_each_other_serving() {
    for third_is_reachable in [true, false] {
        let mut fleet = Fleet::start(3, "").await;
        let names = [0, 1].map(|broker| fleet.name(broker, "s"));
        (0..2).for_each(|broker| fleet.plane.expire(&fleet.id(broker)));
        let third = fleet.id(2);
        if !third_is_reachable {
            fleet[2].kill();
        }
        for (broker, name) in names.iter().enumerate() {
            outlast_its_lease(&fleet[broker]);
            wait_until_not_ready(&fleet[broker], &third);
            let refusal = fleet.plain(broker).await.publish(name, "x").await.unwrap_err();
            assert!(refusal.to_string().contains("has no lease"), "{refusal}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newcomer_does_not_serve_beside_a_whole_cluster_that_is_cut_off() {
    let mut fleet = Fleet::start(2, "").await;
    (0..2).for_each(|broker| fleet.plane.set_cut(&fleet.id(broker), true));
    (0..2).for_each(|broker| outlast_its_lease(&fleet[broker]));
    (0..2).for_each(|broker| fleet.plane.expire(&fleet.id(broker)));
    let newcomer = fleet.setup().spawn();
    wait_until_not_ready(&newcomer, "was expired and still serves");
    fleet.push(newcomer);
    let refusal = fleet.plain(2).await.cache().put("k", "v").await.unwrap_err();
    assert!(refusal.to_string().contains("waits for others"), "{refusal}");

    (0..2).for_each(|broker| fleet.plane.set_cut(&fleet.id(broker), false));
    wait_until("all to join", || fleet.plane.view().brokers.len() == 3);
    fleet.iter_mut().for_each(Broker::wait_until_ready);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newcomer_waits_for_the_last_owner_and_tells_an_early_subscriber() {
    let mut fleet = Fleet::start(1, "").await;
    fleet.plane.set_cut(&fleet.id(0), true);
    let newcomer = fleet.setup().spawn();
    wait_until_not_ready(&newcomer, "waits for others");
    fleet.push(newcomer);
    let (client, name) = (fleet.plain(1).await, fleet.name(1, "s"));
    let mut subscription = client.subscribe(&name).await.unwrap();
    assert!(matches!(next(&mut subscription).await, Received::Gap(gap) if gap.missed().is_none()));
    assert!(client.publish(&name, "early").await.is_err());

    fleet.plane.set_cut(&fleet.id(0), false);
    fleet[1].wait_until_ready();
    client.publish(&name, "x").await.unwrap();
    assert_eq!(next_event(&mut subscription).await.payload(), "x");
}

#[tokio::test(flavor = "multi_thread")]
async fn brokers_outlive_their_control_plane_while_each_answers() {
    let yaml = "auth_enabled: true\nauth_bootstrap_apikey: root\nmax_connections: 8";
    let mut fleet = Fleet::start(1, yaml).await;
    // Neither its certificate nor its key is known to the first.
    let stranger = fleet.setup();
    std::fs::remove_file(stranger.data_dir().join("dev-identity.pem")).unwrap();
    fleet.push(stranger.start());
    let client = Client::connect(fleet.id(0), fleet.config().api_key("root")).await.unwrap();
    let name = fleet.name(0, "k");
    client.cache().put(&name, "v").await.unwrap();
    let mut crowd = Vec::new();
    while let Ok(one) = Client::connect(fleet.id(0), fleet.config().api_key("root")).await {
        crowd.push(one);
    }

    fleet.plane.set_down(true);
    for broker in fleet.iter_mut() {
        outlast_its_lease(broker);
        broker.wait_until_ready();
    }
    fleet[1].kill();
    wait_until_not_ready(&fleet[0], "does not confirm its view");
    assert!(client.cache().get(&name).await.is_err());
    fleet[1].restart();
    until(async || client.cache().get(&name).await == Ok(Some("v".into()))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_peer_ca_file_only_a_trusted_broker_confirms_a_view() {
    let mut fleet = Fleet::start(0, "").await;
    let (wary, stranger) = (fleet.setup(), fleet.setup());
    std::fs::remove_file(stranger.data_dir().join("dev-identity.pem")).unwrap();
    let wary = wary.env("FELIX_PEER_CA_FILE", fleet.certificate());
    fleet.extend([wary.start(), stranger.start()]);
    fleet.plane.set_down(true);
    wait_until_not_ready(&fleet[0], "(peer_ca_file)");
}

#[tokio::test(flavor = "multi_thread")]
async fn brokers_serve_under_a_control_plane_that_has_no_leases() {
    let mut fleet = Fleet::start(0, "").await;
    fleet.plane.set_renewals(Renewals::Unknown);
    (0..2).for_each(|_| fleet.add());
    let (client, name) = (fleet.client(1).await, fleet.name(0, "s"));
    client.publish(&name, "x").await.unwrap();
    fleet.plane.expire(&fleet.id(0));
    wait_until_not_ready(&fleet[0], "has a newer view");
    client.publish(&name, "x").at_least_once().await.unwrap();
    assert_eq!(fleet[1].metric("felix_events_published_total"), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_asks_as_a_broker_can_do_nothing_else() {
    let fleet = Fleet::start(1, "auth_enabled: true").await;
    let (mut raw, mut frames) = (Raw::silent(&fleet[0]).await, bytes::BytesMut::new());
    let hello = PeerHello::new(Peer { id: "anyone".into(), renews: None });
    (1..=2).for_each(|id| put_json(&mut frames, kind::CONTROL, id, &hello));
    put_json(&mut frames, kind::CONTROL, 3, &serde_json::json!({ "op": "stats" }));
    raw.control.write(&frames).await;
    for _ in 1..=2 {
        let status: PeerStatus = from_json(&raw.control.reply().await.unwrap().2).unwrap();
        assert_eq!(status.view.unwrap().version, 1);
    }
    assert_eq!(raw.control.failure().await.code, Code::Invalid);
    assert_eq!(fleet[0].metric("felix_connections"), Some(0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_welcome_reads_as_the_answer_to_a_broker() {
    let fleet = Fleet::start(1, "").await;
    let (mut raw, mut frame) = (Raw::silent(&fleet[0]).await, bytes::BytesMut::new());
    let mut hello = serde_json::json!(PeerHello::new(Peer { id: "a".into(), renews: None }));
    // What a broker without leases makes of it.
    hello.as_object_mut().unwrap().remove("peer");
    put_json(&mut frame, kind::CONTROL, 1, &hello);
    raw.control.write(&frame).await;
    let status: PeerStatus = from_json(&raw.control.reply().await.unwrap().2).unwrap();
    assert_eq!((status.view.unwrap().version, status.releasing), (1, false));
}

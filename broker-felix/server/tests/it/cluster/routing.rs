//! Who owns what, and how a client finds out.

use felix_fila::felix::{
    CacheError, ClusterClient, PublishError, ReconnectPolicy, RefusalKind, SubscribeError,
};
use felix_fila_harness::wait_until;
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::control::Role;
use felix_fila_wire::felix::error::{Code, Outcome};
use felix_fila_wire::felix::kind;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_seed_reaches_every_owner_and_a_pattern_spans_them() {
    let fleet = Fleet::start(3, "").await;
    let (publisher, reader) = (fleet.client(0).await, fleet.client(2).await);
    let mut all = reader.subscribe("s.*").await.unwrap();
    for broker in 0..3 {
        let name = fleet.name(broker, "s");
        let mut one = reader.subscribe(&name).await.unwrap();
        publisher.publish(&name, "x").await.unwrap();
        assert_eq!(next_event(&mut one).await, next_event(&mut all).await);
        publisher.cache().put(&name, "v").await.unwrap();
        assert_eq!(reader.cache().get(&name).await, Ok(Some("v".into())));

        let stats = fleet.client(broker).await.admin().stats().await.unwrap();
        assert_eq!((stats.published, stats.cache.entries, &stats.streams[0].name), (1, 1, &name));
        assert_eq!(fleet[broker].metric("felix_cluster_redirects_total"), Some(0.0));
    }
    let name = fleet.name(1, "cli");
    fleet[0].client(["pub", &name, "hello"]).run().success();
    let sub = fleet[2].client(["sub", "cli.>", "--from", "earliest", "--count", "1"]);
    assert_eq!(sub.run().success(), "hello\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_client_reports_redirects() {
    let fleet = Fleet::start(2, "").await;
    let (client, ours, theirs) = (fleet.plain(0).await, fleet.name(0, "s"), fleet.name(1, "s"));
    client.publish(&theirs, "x").no_ack().await.unwrap();
    let outcomes = (
        client.flush().await,
        client.publish(&theirs, "x").await,
        client.subscribe(&theirs).await,
        client.cache().get(&theirs).await,
    );
    let (
        Err(PublishError::Refused(flush)),
        Err(PublishError::Refused(publish)),
        Err(SubscribeError::Refused(subscribe)),
        Err(CacheError::Refused(get)),
    ) = outcomes
    else {
        panic!("{outcomes:?}");
    };
    for why in [flush, publish, subscribe, get] {
        assert_eq!((why.kind(), why.owner()), (RefusalKind::Redirected, Some(&*fleet.id(1))));
    }
    client.publish(&ours, "x").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_that_is_behind_learns_it_from_a_request() {
    let mut fleet = Fleet::start(0, "").await;
    fleet.plane.set_renewals(Renewals::Failed);
    for count in [1.0, 2.0] {
        let broker = fleet.setup().env("FELIX_CONTROLPLANE_SYNC_INTERVAL_MS", "3600000").spawn();
        let has_view = || broker.metric("felix_cluster_brokers") == Some(count);
        wait_until("a view", || broker.listener("quic_bind").is_some() && has_view());
        fleet.push(broker);
    }
    assert_eq!(fleet[0].metric("felix_cluster_brokers"), Some(1.0));
    fleet.client(1).await.publish(&fleet.name(0, "s"), "x").await.unwrap();
    fleet.wait_for_view([0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_is_behind_is_told_without_asking() {
    let mut fleet = Fleet::start(0, "").await;
    let slow = |fleet: &Fleet| fleet.setup().env("FELIX_CONTROLPLANE_SYNC_INTERVAL_MS", "3600000");
    let first = slow(&fleet).start();
    fleet.push(first);
    let behind = fleet.client(0).await;
    let second = slow(&fleet).start();
    fleet.push(second);
    fleet.client(1).await.cache().put(fleet.name(0, "k"), "v").await.unwrap();
    fleet.wait_for_view([0]);
    behind.publish(&fleet.name(1, "s"), "x").await.unwrap();
    assert_eq!(fleet[1].metric("felix_events_published_total"), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_gives_up_after_three_redirects() {
    let fleet = Fleet::start(3, "").await;
    fleet.plane.set_cut(&fleet.id(0), true);
    let orphans = Vec::from_iter(fleet.names(2, "s").take(100));
    fleet.plane.expire(&fleet.id(2));
    fleet.wait_for_view([1]);
    let name = fleet.names(0, "s").find(|name| orphans.contains(name)).unwrap();
    let client = fleet.client(1).await;
    let outcomes = (client.publish(&name, "x").await, client.cache().get(&name).await);
    assert!(matches!(outcomes, (Err(PublishError::Refused(_)), Err(CacheError::Refused(_)))));
    assert_eq!(fleet[0].metric("felix_cluster_redirects_total"), Some(8.0));
    fleet.plane.set_cut(&fleet.id(0), false);
    fleet.wait_for_view([0]);
    client.publish(&name, "x").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_redirect_and_a_new_view_publishes_wait_for_the_client_to_say_so() {
    let fleet = Fleet::start(2, "").await;
    let (name, raw) = (fleet.name(1, "s"), Raw::connect(&fleet[0], Role::Publish).await);
    let mut requests = raw.open().await;
    let mut use_view = bytes::BytesMut::new();
    ViewId { cluster: fleet.plane.view().id.cluster, version: 2 }.put(&mut use_view);
    requests.write(&[&use_view[..], &publish_frame(1, &name, b"first")].concat()).await;
    assert_eq!(requests.failure().await.owner, Some(fleet.id(1)));

    fleet.plane.expire(&fleet.id(1));
    fleet.wait_for_view([0]);
    requests.write(&publish_frame(2, &name, b"would overtake")).await;
    assert_eq!(requests.failure().await.outcome, Outcome::Redirect);
    requests.write(&[&use_view[..], &publish_frame(3, &name, b"first")].concat()).await;
    assert_eq!(requests.reply().await.unwrap().0, kind::ACK);

    use_view.clear();
    ViewId { cluster: fleet.plane.view().id.cluster, version: 5 }.put(&mut use_view);
    requests.write(&[&use_view[..], &publish_frame(4, &name, b"two views on")].concat()).await;
    assert_eq!(requests.failure().await.code, Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_given_addresses_of_the_kind_it_arrived_by() {
    let mut fleet = Fleet::start(2, "").await;
    let mut relays = Vec::new();
    for broker in fleet.iter_mut() {
        let relay = Relay::start(broker.addr()).await;
        broker.set_env("FELIX_EXTERNAL_ADDR", &relay.addr);
        broker.restart();
        relays.push(relay);
    }
    fleet[0].restart();
    let name = fleet.name(1, "s");
    fleet.client(0).await.publish(&name, "x").await.unwrap();
    assert_eq!(relays[1].take().up.len(), 0);

    let seeds = [&relays[0].addr];
    let outside = ClusterClient::connect(seeds, fleet.config(), ReconnectPolicy::default()).await;
    outside.unwrap().publish(&name, "x").await.unwrap();
    assert_ne!(relays[1].take().up.len(), 0);
}

//! What brokers share through the control plane, and how they do without it.

use felix_fila::felix::{AdminError, Client, ConnectError, RefusalKind, SubscribeError};
use felix_fila_auth::Key;
use felix_fila_harness::wait_until;

use crate::support::*;

async fn refusal(fleet: &Fleet, broker: usize, secret: &str) -> Option<RefusalKind> {
    match Client::connect(fleet.id(broker), fleet.config().api_key(secret)).await {
        Ok(_) => None,
        Err(ConnectError::Refused(why)) => Some(why.kind()),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_works_on_every_broker_until_it_is_revoked() {
    let fleet = Fleet::start(2, "auth_enabled: true").await;
    let (key, secret) = Key::mint("app", vec!["subscribe:s.*".parse().unwrap()], 0).unwrap();
    assert_eq!(refusal(&fleet, 0, secret.expose()).await, Some(RefusalKind::Unauthenticated));
    fleet.plane.edit(|view| view.keys.push(key));
    let mut subscriptions = Vec::new();
    for broker in 0..2 {
        until(async || refusal(&fleet, broker, secret.expose()).await.is_none()).await;
        let config = fleet.config().api_key(secret.expose());
        let client = Client::connect(fleet.id(broker), config).await.unwrap();
        assert!(matches!(client.subscribe("other.*").await, Err(SubscribeError::Refused(_))));
        subscriptions.push(client.subscribe("s.*").await.unwrap());
    }
    fleet.plane.edit(|view| view.keys.clear());
    for mut subscription in subscriptions {
        let ended = patiently(subscription.next()).await.unwrap().unwrap_err().to_string();
        assert!(ended.contains("revoked"), "{ended}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_set_on_one_broker_holds_on_all() {
    let fleet = Fleet::start(2, "").await;
    let (here, there) = (fleet.plain(0).await.admin(), fleet.plain(1).await);
    here.set_config("streams.s.*.replay", "2").await.unwrap();
    assert_eq!(here.get_config("streams.s.*.replay").await, Ok(Some("2".into())));
    assert_eq!(fleet.plane.view().store["felix.streams.s.*.replay"], "2");
    there.publish_batch(&fleet.name(1, "s"), ["x"; 5]).await.unwrap();
    stats_when(&there, |stats| stats.streams[0].retained == 2).await;

    for (key, value, words) in [("streams.s.replay", "x", "whole"), ("mine", "1", "fila config")] {
        let error = here.set_config(key, value).await.unwrap_err();
        assert!(matches!(&error, AdminError::Refused(_)), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(there.admin().delete_config("streams.s.*.replay").await, Ok(true));
    until(async || here.list_config("").await.unwrap().is_empty()).await;

    fleet.plane.set_down(true);
    let error = here.set_config("streams.s.replay", "1").await.unwrap_err().to_string();
    assert!(error.contains(&fleet.plane.url), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn brokers_serve_from_their_last_view_also_after_a_restart() {
    let mut fleet = Fleet::start(2, "").await;
    fleet.plain(0).await.admin().set_config("streams.>.replay", "7").await.unwrap();
    fleet.plane.set_down(true);
    fleet[0].restart();
    fleet[1].wait_until_ready();
    let client = fleet.client(0).await;
    for broker in 0..2 {
        client.publish(&fleet.name(broker, "s"), "x").await.unwrap();
        assert_eq!(fleet[broker].metric("felix_events_published_total"), Some(1.0));
    }
    assert_eq!(client.admin().get_config("streams.>.replay").await, Ok(Some("7".into())));
    assert!(fleet[0].metric("felix_cluster_sync_failures_total") > Some(0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_with_no_view_says_why_and_admits_nobody() {
    let mut fleet = Fleet::start(0, "").await;
    let setup = fleet.setup().env("FELIX_CONTROLPLANE_API_KEY", "wrong");
    std::fs::create_dir(setup.data_dir().join("cluster")).unwrap();
    std::fs::write(setup.data_dir().join("cluster/view.json"), r#"{"format":2,"view":0}"#).unwrap();
    fleet.push(setup.spawn());
    fleet[0].wait_for_stderr("(controlplane_api_key)");
    fleet[0].wait_for_stderr("it has format 2");
    assert_eq!(fleet[0].get("/ready").0, 503);
    assert_eq!(refusal(&fleet, 0, "any").await, Some(RefusalKind::Unavailable));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fila_node_that_is_down_is_passed_over() {
    let (fleet, down) = (Fleet::start(0, "").await, Plane::start().await);
    down.set_down(true);
    let urls = format!("{}, {}/", down.url, fleet.plane.url);
    let broker = fleet.setup().env("FELIX_CONTROLPLANE_URL", urls).start();
    assert_eq!(fleet.plane.view().brokers[0].addr, broker.addr().to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn with_auth_on_a_stale_view_admits_no_new_session() {
    let yaml = "auth_enabled: true\nauth_bootstrap_apikey: root\ncontrolplane_max_stale_ms: 3000";
    let mut fleet = Fleet::start(1, yaml).await;
    let early = Client::connect(fleet.id(0), fleet.config().api_key("root")).await.unwrap();
    fleet.plane.set_down(true);
    until(async || refusal(&fleet, 0, "root").await == Some(RefusalKind::Unavailable)).await;
    early.subscribe("s").await.unwrap();

    let addr = fleet.id(0);
    fleet[0].set_env("FELIX_QUIC_BIND", addr);
    fleet[0].respawn();
    fleet[0].wait_for_stderr("going by the last view");
    assert_eq!(refusal(&fleet, 0, "root").await, Some(RefusalKind::Unavailable));
    assert_eq!(fleet[0].get("/ready").0, 503);
    fleet.plane.set_down(false);
    wait_until("readiness", || fleet[0].get("/ready").0 == 200);
    assert_eq!(refusal(&fleet, 0, "root").await, None);
}

//! What each client does when its connection or its broker goes away.

use std::time::Duration;

use felix_fila::felix::{
    ClusterClient, ConnectError, PublishError, Received, ReconnectPolicy, SubscribeError,
};
use felix_fila_harness::{Broker, Signal};

use crate::ingress::blocked;
use crate::support::*;

async fn cluster(broker: &Broker, addr: String, policy: ReconnectPolicy) -> ClusterClient {
    ClusterClient::connect([addr], trusting(broker), policy).await.unwrap()
}

async fn persistent(broker: &Broker) -> ClusterClient {
    cluster(broker, broker.addr().to_string(), ReconnectPolicy::default().attempts(1000)).await
}

fn unknown_gap(received: Received) -> Option<String> {
    match received {
        Received::Gap(gap) if gap.missed().is_none() => gap.stream().map(String::from),
        other => panic!("expected a gap of unknown size, got {other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restart_subscribers_come_back_and_are_told() {
    let mut broker = start("");
    let client = persistent(&broker).await;
    let (mut exact, mut pattern) =
        (client.subscribe("a.b").await.unwrap(), client.subscribe("a.*").await.unwrap());
    for signal in [Signal::KILL, Signal::TERM] {
        client.cache().put("k", "v").await.unwrap();
        broker.signal(signal);
        broker.wait();
        broker.restart();
        assert_eq!(client.cache().get("k").await, Ok(None));
        assert_eq!(unknown_gap(next(&mut exact).await).as_deref(), Some("a.b"));
        assert_eq!(unknown_gap(next(&mut pattern).await), None);
        client.publish("a.b", "x").at_least_once().await.unwrap();
        for subscription in [&mut exact, &mut pattern] {
            assert_eq!(next_event(subscription).await.position().seq, 1);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_outage_a_subscription_resumes_where_it_was() {
    let broker = setup("replay_events: 5").env("FELIX_MAX_IDLE_TIMEOUT_MS", "3000").start();
    let relay = Relay::start(broker.addr()).await;
    let (far, near) = (
        cluster(&broker, relay.addr.clone(), ReconnectPolicy::default()).await,
        persistent(&broker).await,
    );
    let names =
        ["short", "long", "busy.*", "quiet.*"].map(|name| far.subscribe(name).into_future());
    let mut all = futures_util::future::try_join_all(names).await.unwrap();

    near.publish("busy.x", "seen").await.unwrap();
    assert_eq!(next_event(&mut all[2]).await.payload(), "seen");

    relay.set_cut(true);
    for (stream, events) in [("short", 3), ("long", 8), ("busy.x", 7), ("busy.y", 1)] {
        near.publish_batch(stream, vec!["x"; events]).await.unwrap();
    }
    stats_when(&near, |stats| stats.subscriber_count == 0).await;
    relay.set_cut(false);

    assert_eq!(Timeline::read(&mut all[0], 3).await.to_string(), "1-3");
    assert_eq!(Timeline::read(&mut all[1], 8).await.to_string(), "(1-3) 4-8");
    assert_eq!(Timeline::read(&mut all[2], 8).await.to_string(), "(2-3) 4-8");
    assert_eq!(next_event(&mut all[2]).await.stream(), "busy.y");
    stats_when(&near, |stats| stats.subscriber_count == 4).await;
    near.publish("quiet.x", "no gap before this").await.unwrap();
    assert_eq!(next_event(&mut all[3]).await.position().seq, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_at_least_once_publish_is_sent_again() {
    let (mut broker, _subscriber) =
        blocked("ack_on_commit: true\nack_wait_timeout_ms: 600000").await;
    let client = persistent(&broker).await;
    let once = client.publish("s", "once").send().await.unwrap();
    client.publish("s", "unacked").no_ack().await.unwrap();
    let again = client.publish("s", "again").at_least_once().send().await.unwrap();
    stats_when(&client, |stats| stats.ingress_bytes == 16 + 19 + 17).await;
    broker.restart();
    assert!(matches!(once.await, Err(PublishError::OutcomeUnknown(_))));
    assert_eq!(again.await.unwrap().position().unwrap().seq, 1);
    assert!(matches!(client.flush().await, Err(PublishError::OutcomeUnknown(_))));
    assert_eq!(client.flush().await.unwrap().shed, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_client_never_reconnects() {
    let mut broker = start("");
    let client = connect(&broker).await;
    let mut subscription = client.subscribe("other").await.unwrap();
    client.publish("s", "x").await.unwrap();
    broker.terminate();
    broker.restart();
    let lost = ConnectError::Lost("the broker is shutting down".into());
    assert_eq!(patiently(subscription.next()).await, Some(Err(SubscribeError::Connect(lost))));
    assert_eq!(subscription.next().await, None);
    until(async || {
        matches!(client.publish("s", "x").await, Err(PublishError::Connect(ConnectError::Lost(_))))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_gives_up_after_its_attempts_or_its_deadline() {
    let policy = ReconnectPolicy::default().backoff(Duration::from_millis(1));
    for policy in [policy.attempts(2), policy.deadline(Duration::from_secs(2))] {
        let mut broker = start("");
        let mut subscription =
            cluster(&broker, broker.addr().to_string(), policy).await.subscribe("s").await.unwrap();
        broker.terminate();
        let ended = patiently(subscription.next()).await;
        assert!(matches!(ended, Some(Err(SubscribeError::Connect(_)))), "{ended:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seed_that_is_down_is_passed_over_and_closing_ends_everything() {
    let (mut down, broker) = (start(""), start(""));
    down.kill();
    let seeds = format!("{}, localhost:{}", down.addr(), broker.addr().port());
    let client = cluster(&broker, seeds, ReconnectPolicy::default()).await;
    let mut subscription = client.subscribe("s").await.unwrap();
    client.close().await;
    assert_eq!(patiently(subscription.next()).await, None);
    assert_eq!(client.publish("s", "x").await, Err(PublishError::Connect(ConnectError::Closed)));
}

//! Requests and their replies, over QUIC and HTTP.

use std::time::Duration;

use felix_fila::felix::{Client, PublishError, Received, RefusalKind, ReplyError};
use felix_fila_auth::Key;
use felix_fila_harness::{Signal, wait_until};

use crate::support::*;

/// Answers each request on `pattern` with its own payload.
async fn echo(client: &Client, pattern: &str) {
    let (client, mut requests) = (client.clone(), client.subscribe(pattern).await.unwrap());
    tokio::spawn(async move {
        while let Some(Ok(received)) = requests.next().await {
            if let Received::Event(request) = received {
                _ = client.reply(&request, request.payload().clone()).await;
            }
        }
    });
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: Result<T, PublishError>) {
    assert!(
        matches!(&outcome, Err(PublishError::Refused(it)) if it.kind() == RefusalKind::Denied),
        "{outcome:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_gets_its_own_reply_or_fails_at_once() {
    let broker = start("");
    let client = connect(&broker).await;
    let (before, unheard, after) = tokio::join!(
        client.publish("echo", "").into_future(),
        client.request("echo", "").into_future(),
        client.publish("echo", "").into_future()
    );
    assert!(before.and(after).is_ok() && matches!(unheard, Err(ReplyError::NoResponders(_))));
    echo(&client, "echo").await;
    let requests = (0..500).map(|n| client.request("echo", n.to_string()).into_future());
    for (n, reply) in futures_util::future::join_all(requests).await.into_iter().enumerate() {
        assert_eq!(reply.unwrap().payload(), &n.to_string());
    }
    assert_eq!(
        (broker.metric("felix_streams"), broker.metric("felix_inboxes")),
        (Some(1.0), Some(1.0))
    );

    let (mut silent, wait) = (client.subscribe("silent").await.unwrap(), Duration::from_millis(50));
    client.publish("silent", "").await.unwrap();
    let refusal = client.reply(&next_event(&mut silent).await, "").await.unwrap_err().to_string();
    assert!(refusal.contains("not a request"), "{refusal}");
    assert_eq!(client.request("silent", "").timeout(wait).await, Err(ReplyError::TimedOut(wait)));
    client.close().await;
    wait_until("no inbox", || broker.metric("felix_inboxes") == Some(0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_is_its_owners_across_a_cluster() {
    let fleet = Fleet::start(2, &format!("{HTTP}{NATS}auth_enabled: true")).await;
    let mint = |grants: [&str; 2]| {
        Key::mint("app", grants.map(|it| it.parse().unwrap()).into(), 0).unwrap()
    };
    let ((asker, asking), (service, serving)) =
        (mint(["publish:s.*", "cache:x"]), mint(["subscribe:*", "publish:s.*"]));
    let mut relay = Plane::key("broker:*");
    relay.grants.extend(["publish:*", "subscribe:*"].map(|it| it.parse().unwrap()));
    fleet.plane.edit(|view| view.keys.extend([asker, service, relay]));
    let connect = async |secret: &str| {
        let config = fleet.config().api_key(secret);
        felix_fila::felix::ClusterClient::connect([fleet.id(0)], config, Default::default())
            .await
            .unwrap()
    };
    let (asker, service) = (connect(asking.expose()).await, connect(serving.expose()).await);
    let mut requests = service.subscribe(">").await.unwrap();
    for owner in 0..2 {
        let (name, web) = (fleet.name(owner, "s"), Web::of(&fleet[owner]).key(serving.expose()));
        let answer = async {
            let request = next_event(&mut requests).await;
            let (address, proof) =
                (request.reply_to().unwrap(), request.headers().get("Felix-Reply-Proof").unwrap());
            assert!(service.subscribe(address).await.is_err());
            assert_denied(service.publish(address, "no proof").await);
            assert_denied(
                service
                    .publish(&format!("{address}0"), "")
                    .header("Felix-Reply-Proof", proof)
                    .await,
            );
            assert_denied(service.publish(&name, "").header("Felix-Reply-To", address).await);
            assert_denied(service.publish(&name, "").header("Felix-Reply-To", "other").await);
            assert_denied(asker.publish(address, "").header("Felix-Reply-Proof", "1").await);
            web.publish(&format!("{address}?header=Felix-Reply-Proof={proof}"), "by HTTP");
        };
        let (reply, ()) = tokio::join!(asker.request(&name, "").into_future(), answer);
        assert_eq!(reply.unwrap().payload(), "by HTTP");

        // Both of these reach the inbox's broker under its own key.
        let [mut own, mut other] =
            [&asking, &serving].map(|key| Nats::with_key(&fleet[1 - owner], key.expose()));
        let inbox = fleet.name(owner, "_INBOX");
        own.tell(&format!("SUB {inbox}.* 1|PUB {name} {inbox}.1 0|"));
        other.is_refused(&format!("SUB {inbox}.* 1"), "another key");
        service.reply(&next_event(&mut requests).await, "ok").await.unwrap();
        assert_eq!(own.next(), format!("MSG {inbox}.1 1 2|ok"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_go_on_after_the_loss_of_any_broker() {
    for victim in 0..2 {
        let mut fleet = Fleet::start(2, "").await;
        let (client, name) = (fleet.client(0).await, fleet.name(0, "s"));
        echo(&client, &name).await;
        client.request(&name, "").await.unwrap();
        fleet[victim].kill();
        fleet.plane.expire(&fleet.id(victim));
        until(async || client.request(&name, "").timeout(Duration::from_secs(1)).await.is_ok())
            .await;
    }
}

#[test]
fn the_command_line_asks_and_answers() {
    let broker = start("");
    let request = |payload| broker.client(["request", "shout", payload, "-H", "k=v"]).run();
    assert!(request("").failure().contains("no responder"));
    let script = r#"read word; [ "$word" != bad ] && echo "$word $FELIX_STREAM $FELIX_HEADERS" | cut -d, -f1"#;
    let mut replier =
        broker.client(["reply", "*", "--group", "g", "--", "sh", "-c", script]).spawn();
    replier.wait_for_stderr("subscribed");
    assert!(request("hi").success().starts_with("hi shout {"));
    assert!(request("bad").failure().contains("exit status: 1"));
    replier.signal(Signal::TERM);
    assert!(replier.wait().success());
}

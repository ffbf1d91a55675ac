//! What keys mean to a client that is already connected, and what the logs say of it.

use felix_fila::felix::{ConnectError, PublishError, RefusalKind, SubscribeError, Subscription};
use felix_fila_harness::wait_until;

use crate::support::*;

async fn end(subscription: &mut Subscription) -> SubscribeError {
    let error = patiently(subscription.next()).await.unwrap().unwrap_err();
    assert!(patiently(subscription.next()).await.is_none());
    error
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_key_loses_its_subscriptions_and_connections() {
    let broker = Guarded::start("");
    let [doomed, spared] = [(); 2].map(|()| broker.mint(&["subscribe:s", "publish:s", "cache:k"]));
    let plain = broker.enter(doomed.secret()).await.unwrap();
    let cluster = broker.reconnecting(broker.config(doomed.secret())).await;
    let other = broker.enter(spared.secret()).await.unwrap();
    plain.publish("s", "before").await.unwrap();
    plain.cache().put("k", "v").await.unwrap();
    let mut subscriptions = Vec::new();
    for client in [&plain, &cluster, &other] {
        subscriptions.push(client.subscribe("s").await.unwrap());
    }
    let command = subscriber(&broker, &["s", "--api-key", doomed.secret()], &[]);

    broker.revoke(&doomed);
    assert!(plain.publish("s", "refused").await.is_err());
    assert!(plain.cache().get("k").await.is_err());
    assert!(end(&mut subscriptions[0]).await.to_string().contains("has been revoked"));
    let SubscribeError::Connect(ConnectError::Refused(why)) = end(&mut subscriptions[1]).await
    else {
        panic!("a client that reconnects is refused")
    };
    assert_eq!(why.kind(), RefusalKind::Unauthenticated);
    assert!(command.finish().failure().contains("revoked"));

    other.publish("s", "after").await.unwrap();
    assert_eq!(next_event(&mut subscriptions[2]).await.payload(), "after");
    assert_eq!(broker.metric("felix_subscribers"), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_narrowed_key_loses_only_the_subscriptions_that_it_no_longer_covers() {
    for yaml in ["", "sub_stream_mode: hashed_pool\nsub_streams_per_conn: 1"] {
        let broker = Guarded::start(yaml);
        let key = broker.mint(&["subscribe:a.>", "publish:*"]);
        let mut config = broker.config(key.secret());
        config.event_conn_pool = 1;
        let client = broker.reconnecting(config).await;
        let mut wide = client.subscribe("a.*").await.unwrap();
        let mut narrow = client.subscribe("a.b").await.unwrap();
        assert!(client.subscribe("*.b").await.is_err() && client.subscribe(">").await.is_err());

        broker.auth(&format!("grant {} subscribe:a.b cache:k --remove subscribe:a.>", key.id));
        let SubscribeError::Refused(why) = end(&mut wide).await else { panic!("it is refused") };
        assert!(why.kind() == RefusalKind::Denied && why.to_string().ends_with("subscribe:a.*"));
        client.publish("a.b", "x").await.unwrap();
        assert_eq!(next_event(&mut narrow).await.payload(), "x");
        client.cache().get("k").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_unacked_publish_fails_the_next_flush_and_nothing_else() {
    let broker = Guarded::start("");
    let mut config = broker.config(broker.mint(&["publish:ours", "subscribe:*"]).secret());
    (config.publish_conn_pool, config.publish_streams_per_conn) = (1, 1);
    let client = broker.reconnecting(config).await;
    let mut all = client.subscribe(">").await.unwrap();
    for stream in ["theirs", "ours"] {
        client.publish(stream, "x").no_ack().await.unwrap();
    }
    let Err(PublishError::Refused(why)) = client.flush().await else { panic!("it is reported") };
    assert!(why.kind() == RefusalKind::Denied && why.to_string().ends_with("publish:theirs"));
    assert_eq!(next_event(&mut all).await.stream(), "ours");
    assert_eq!(client.flush().await.unwrap().shed, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_name_for_a_stream_rule_gets_round_no_grant() {
    let broker = Guarded::start("");
    let root = broker.enter(ROOT).await.unwrap().admin();
    root.set_config("streams.a.replay", "1").await.unwrap();
    root.set_config("size", "1").await.unwrap();
    let short = broker.enter(broker.mint(&["config:s*"]).secret()).await.unwrap().admin();
    assert!(short.set_config("streams.a.replay", "2").await.is_err());
    assert!(short.get_config("streams.a.replay").await.is_err());
    assert_eq!(short.list_config("s").await.unwrap().len(), 1);
    assert_eq!(root.list_config("s").await.unwrap().len(), 2);
    let full = broker.enter(broker.mint(&["config:felix.streams.*"]).secret()).await.unwrap();
    assert_eq!(full.admin().list_config("streams.").await.unwrap().len(), 1);
}

#[test]
fn the_command_line_takes_a_key_from_a_flag_a_variable_or_a_file() {
    let broker = Guarded::start("");
    std::fs::write(broker.setup().dir().join("secret"), format!("\u{feff}{ROOT}\r\n")).unwrap();
    let stats = || broker.client(["stats"]);
    for command in [
        stats().args(["--api-key", ROOT]).env("FELIX_API_KEY", "wrong"),
        stats().args(["--api-key-file", "secret"]),
        stats().env("FELIX_API_KEY", ROOT),
        stats().env("FELIX_API_KEY_FILE", "secret"),
    ] {
        command.run().success();
    }
    for (command, words) in [
        (stats(), "give a key with FELIX_API_KEY or --api-key"),
        (stats().args(["--api-key", "wrong"]), "the API key is wrong"),
        (stats().args(["--api-key-file", "missing"]), "cannot read missing"),
        (stats().env("FELIX_CERT", "a.crt"), "FELIX_CERT_KEY"),
    ] {
        let error = command.run().failure();
        assert!(error.contains(words) && error.lines().count() == 1, "{error}");
    }
}

#[test]
fn changes_and_refusals_are_logged_by_key_id_and_no_secret_is_shown() {
    let broker = Guarded::start("");
    let key = broker.mint(&["config:a"]);
    let with = |secret, words: &str| broker.client(words.split(' ')).env("FELIX_API_KEY", secret);
    with(key.secret(), "config set a private-value").run().success();
    with(key.secret(), "config delete a").run().success();
    let mut shown = with(key.secret(), "cache get x\nforged").run().failure();
    let mistyped = format!("{}x", key.secret());
    shown += &with(&mistyped, "stats").run().failure();
    for words in [
        ["changed", "set_config"],
        ["changed", "delete_config"],
        ["refused", "cache_get"],
        ["refused", "authenticate"],
    ] {
        wait_until(words[1], || broker.has_logged(&[words[0], words[1], &key.id]));
    }
    shown += &(broker.stderr() + &broker.auth("list") + &broker.auth("list --json"));
    shown += &with(key.secret(), "stats --help").run().success();
    shown += &broker.setup().command().args(["--print-config"]).run().success();
    shown += &std::fs::read_to_string(broker.setup().dir().join("keys.json")).unwrap();
    for hidden in [&key.secret()[21..], ROOT, "private-value", "\nforged"] {
        assert!(!shown.contains(hidden), "{hidden:?} is in {shown}");
    }
}

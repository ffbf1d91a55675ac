//! What `/metrics` shows to whom.

use felix_fila::fila::{Client, QueueSettings, Throttle, TopicSettings};
use felix_fila_harness::{Broker, http_request, metric, wait_for};
use felix_fila_tls::testing::Authority;

use crate::auth_keys::{ROOT, guarded, with_key};
use crate::sdk_support::{HOUR, eventually, next};

fn scrape(broker: &Broker, key: Option<&str>) -> (u16, String) {
    let header = key.map(|key| format!("Authorization: Bearer {key}"));
    let addr = broker.listener("http.listen_addr").unwrap();
    http_request(addr, "GET /metrics", header.as_deref().as_slice(), "").unwrap()
}

/// `secret-a` has two messages and a dead letter, and `secret-b` three and a throttle.
async fn busy() -> (Broker, Client) {
    let broker = guarded().start();
    let root = with_key(&broker, ROOT).await;
    let throttle = Throttle::named("secret-limit").limit(1, HOUR);
    let settings =
        [QueueSettings::new().max_attempts(1), QueueSettings::new().throttles([throttle])];
    for (queue, settings) in ["secret-a", "secret-b"].into_iter().zip(settings) {
        root.admin().create_queue(queue, settings).await.unwrap();
        for _ in 0..3 {
            root.enqueue(queue, "").await.unwrap();
        }
    }
    let mut consumer = root.consume("secret-a").limit(1).await.unwrap();
    next(&mut consumer).await.nack().await.unwrap();
    eventually(async || root.admin().peek("secret-a.dlq").await.unwrap().pop()).await;
    (broker, root)
}

async fn key(root: &Client, grants: &[&str]) -> String {
    root.admin().create_key("reader", grants.iter().copied()).await.unwrap().secret().into()
}

#[tokio::test]
async fn without_the_grant_every_metric_comes_summed() {
    let (broker, root) = busy().await;
    let types = |page: &str| -> Vec<String> {
        page.lines().filter(|line| line.starts_with("# TYPE")).map(String::from).collect()
    };
    let age = |page: &str, queue: &str| {
        metric(page, &format!("fila_queue_oldest_age_seconds{{queue=\"{queue}\"}}")).unwrap()
    };
    let admin = key(&root, &["admin:*", "consume:*", "throttle:*"]).await;
    for reader in [None, Some(&*admin)] {
        let before = scrape(&broker, Some(ROOT)).1;
        let (status, page) = scrape(&broker, reader);
        let after = scrape(&broker, Some(ROOT)).1;
        assert!(status == 200 && !page.contains("secret"), "{page}");
        assert_eq!(types(&page), types(&before));
        for (series, value) in [
            (r#"fila_queue_depth{queue="*"}"#, 5.0),
            (r#"fila_queue_depth{queue="*.dlq"}"#, 1.0),
            (r#"fila_messages_enqueued_total{queue="*"}"#, 6.0),
            (r#"fila_delivery_latency_seconds_count{queue="*"}"#, 1.0),
            (r#"fila_throttle_waiting{throttle="*"}"#, 0.0),
            ("fila_cluster_nodes", 1.0),
        ] {
            assert_eq!(metric(&page, series), Some(value), "{series} in {page}");
        }
        assert!((age(&before, "secret-a")..=age(&after, "secret-a")).contains(&age(&page, "*")));
    }
}

#[tokio::test]
async fn a_summed_counter_does_not_fall_when_a_queue_goes() {
    let (broker, root) = busy().await;
    root.admin().delete_queue("secret-a").await.unwrap();
    let page = wait_for("the queue's series to go", || {
        Some(scrape(&broker, None).1).filter(|page| metric(page, "fila_queue_depth") == Some(3.0))
    });
    assert_eq!(metric(&page, "fila_messages_enqueued_total"), Some(6.0));
    assert_eq!(metric(&page, "fila_delivery_latency_seconds_count"), Some(1.0));
}

#[tokio::test]
async fn a_grant_shows_the_series_that_it_covers() {
    let (broker, root) = busy().await;
    let names = ["secret-a", "secret-a.dlq", "secret-b", "secret-limit", "*"];
    for (grant, expected) in [
        ("metrics:*", [true, true, true, true, false]),
        ("metrics:secret-a", [true, true, false, false, false]),
        ("metrics:*-limit", [false, false, false, true, false]),
    ] {
        let page = scrape(&broker, Some(&key(&root, &[grant]).await)).1;
        assert_eq!(names.map(|name| page.contains(&format!("=\"{name}\""))), expected, "{grant}");
        assert_eq!(metric(&page, "fila_cluster_nodes"), Some(1.0));
    }

    let key = root.admin().create_key("prometheus", ["metrics:*"]).await.unwrap();
    with_key(&broker, key.secret()).await.admin().list_queues().await.unwrap_err();
    root.admin().revoke_key(&key.id).await.unwrap();
    assert_eq!(scrape(&broker, Some(key.secret())).0, 401);
}

#[tokio::test]
async fn a_bindings_series_needs_the_grants_of_its_topic_and_its_queue() {
    let (broker, root) = busy().await;
    root.admin().create_topic("secret-t", TopicSettings::new()).await.unwrap();
    root.topic("secret-t").publish("").await.unwrap();
    root.admin().bind("secret-t", "secret-a").await.unwrap();
    let records = r#"fila_topic_records{topic="secret-t"}"#;
    let has_binding = |page: &str| page.contains("fila_binding_lag{");
    wait_for("the binding's series", || has_binding(&scrape(&broker, Some(ROOT)).1).then_some(()));
    for (grants, sees_topic, sees_binding) in [
        (&["metrics:secret-t", "metrics:secret-a"][..], true, true),
        (&["metrics:secret-t"], true, false),
        (&["metrics:secret-a"], false, false),
    ] {
        let page = scrape(&broker, Some(&key(&root, grants).await)).1;
        assert_eq!(metric(&page, records), sees_topic.then_some(1.0), "{grants:?}");
        assert_eq!(page.contains("secret-t"), sees_topic, "{grants:?}");
        assert_eq!(has_binding(&page), sees_binding, "{grants:?}");
    }
    let totals = scrape(&broker, None).1;
    assert!(has_binding(&totals) && !totals.contains("secret"), "{totals}");
    assert_eq!(metric(&totals, r#"fila_topic_published_total{topic="*"}"#), Some(1.0));
}

#[test]
fn plaintext_is_no_way_around_tls_or_a_client_certificate() {
    for (has_keys, status_with_key) in [("true", 400), ("false", 200)] {
        let setup = guarded().env("FILA_AUTH_ENABLED", has_keys);
        let authority = Authority::new(setup.dir(), "ca");
        let issued = authority.issue("both", &["127.0.0.1"]);
        let broker = setup
            .env("FILA_TLS_CERT_FILE", issued.cert)
            .env("FILA_TLS_KEY_FILE", issued.key)
            .env("FILA_TLS_CLIENT_CA_FILE", authority.ca)
            .start();
        let create = "queue create secret --ca ca.pem --cert both.crt --cert-key both.key";
        broker.client(create.split(' ')).env("FILA_API_KEY", ROOT).run().success();
        wait_for("the queue's series", || broker.metric(r#"fila_queue_depth{queue="*"}"#));
        let (status, page) = scrape(&broker, Some(ROOT));
        assert!(status == status_with_key && !page.contains("secret"), "{status} {page}");
    }
}

#[test]
fn a_node_without_a_quorum_can_still_be_scraped_with_a_key() {
    let node = guarded()
        .env("FILA_CLUSTER_LISTEN_ADDR", "127.0.0.1:0")
        .env("FILA_CLUSTER_PEERS", "1=127.0.0.1:1,2=127.0.0.1:2,3=127.0.0.1:3")
        .spawn();
    wait_for("its listener", || node.listener("http.listen_addr"));
    let has_leader = wait_for("the node to open", || {
        let (status, page) = scrape(&node, Some("a-key-that-it-has-not-heard-of"));
        assert_eq!(status, 200);
        metric(&page, "fila_cluster_has_leader")
    });
    assert_eq!(has_leader, 0.0);
}

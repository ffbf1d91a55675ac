//! Publishing to topics, and reading them.

use std::time::{Duration, SystemTime};

use felix_fila::fila::{
    AdminError, Origin, PublishError, QueueSettings, ReadError, Received, TopicSettings,
};

use crate::auth_keys::{ROOT, guarded, with_key};
use crate::sdk_support::{HOUR, Proxy, QUEUE, connect, patiently};
use crate::storage_support::{default, named, payload, small};
use crate::topic_support::*;

#[tokio::test]
async fn a_record_keeps_all_that_it_was_given_through_a_crash() {
    let (mut broker, client) = start(default(), TopicSettings::new()).await;
    let (topic, before) = (client.topic(TOPIC), SystemTime::now() - Duration::from_secs(1));
    topic.publish("first").await.unwrap();
    let full = || topic.publish(&b"\xff"[..]).stream("a.b").key("k").header("h", "v");
    let published = full().idempotency_key("once").await.unwrap();
    assert_eq!((published.position, published.seq, published.duplicate), (2, 1, false));

    broker.kill();
    broker.restart();
    let again = full().idempotency_key("once").await.unwrap();
    assert_eq!((again.position, again.seq, again.duplicate), (2, 1, true));
    let mut reader = topic.read().await.unwrap();
    let mut next = async || match patiently(reader.next()).await.unwrap() {
        Received::Record(record) => record,
        gap => panic!("{gap:?}"),
    };
    let (bare, record) = (next().await, next().await);
    assert_eq!((bare.stream(), bare.key(), bare.position(), bare.seq()), (TOPIC, None, 1, 1));
    assert_eq!((record.stream(), record.key()), ("a.b", Some("k")));
    assert_eq!((record.headers().get("h"), &record.payload()[..]), (Some("v"), &b"\xff"[..]));
    assert!((before..SystemTime::now()).contains(&record.time()));
    // The reader is waiting by now.
    let (live, _) = tokio::join!(next(), full().into_future());
    assert_eq!((live.position(), live.seq()), (3, 2));
    assert_eq!(broker.metric(r#"fila_topic_records{topic="orders"}"#), Some(3.0));
}

#[tokio::test]
async fn a_read_starts_where_it_is_told_and_takes_the_streams_that_it_names() {
    let (mut broker, client) = start(small(), TopicSettings::new()).await;
    publish(&client, 0..900).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let time = SystemTime::now();
    // The node's clock counts whole milliseconds from its start.
    tokio::time::sleep(Duration::from_millis(5)).await;
    publish(&client, 900..906).await;
    for _ in 0..2 {
        let read = || client.topic(TOPIC).read();
        assert_eq!(stored(read()).await, "0-905");
        assert_eq!(stored(read().from(Origin::Position(500))).await, "499-905");
        assert_eq!(stored(read().from(Origin::Time(time))).await, "900-905");
        assert_eq!(stored(read().from(Origin::Latest)).await, "");
        assert_eq!(stored(read().stream("orders.1").last(3)).await, "898 901 904");
        assert_eq!(stored(read().stream("*.2").from(Origin::Position(900))).await, "899 902 905");
        assert_eq!(stored(read().stream("orders.0")).await.split(' ').count(), 302);
        assert_eq!(stored(read().stream("nothing").last(3)).await, "");
        broker.kill();
        broker.restart();
    }
}

#[tokio::test]
async fn resends_over_a_broken_connection_add_nothing() {
    let (broker, direct) = start(default(), TopicSettings::new()).await;
    let (proxy, addr) = Proxy::start(&broker).await;
    let client = connect(addr, felix_fila_harness::PATIENCE).await;
    proxy.cut_after.store(20_000, std::sync::atomic::Ordering::SeqCst);
    proxy.cut();
    publish(&client, 0..500).await;
    assert!(proxy.connections.load(std::sync::atomic::Ordering::SeqCst) > 5);
    assert_eq!(stored(direct.topic(TOPIC).read()).await, "0-499");
}

#[tokio::test]
async fn the_size_limit_frees_the_disk_and_a_late_reader_gets_a_gap() {
    let (broker, client) = start(small(), TopicSettings::new().max_bytes(100_000)).await;
    publish(&client, 0..4000).await;
    let report = report_when(&client, |topic| topic.bytes <= 100_000).await;
    assert!(report.bytes > 50_000, "{report:?}");
    let (read, gone) = (|| client.topic(TOPIC).read(), report.first_position - 1);
    assert_eq!(stored(read().from(Origin::Position(1))).await, format!("({gone}) {gone}-3999"));
    assert_eq!(stored(read()).await, format!("{gone}-3999"));
    let size = |path: std::path::PathBuf| path.metadata().map_or(0, |file| file.len());
    let files = || [".log", ".cold"].map(|kind| named(&broker.setup().data_dir(), kind)).concat();
    let is_freed = || files().into_iter().map(size).sum::<u64>() < 1 << 20;
    felix_fila_harness::wait_until("a smaller directory", is_freed);
}

#[tokio::test]
async fn old_records_go_and_their_stream_counts_on() {
    let (_broker, client) = start(default(), TopicSettings::new()).await;
    publish(&client, 0..30).await;
    let admin = client.admin();
    admin
        .update_topic(TOPIC, TopicSettings::new().retention(Duration::from_millis(1)))
        .await
        .unwrap();
    report_when(&client, |topic| topic.records == 0).await;
    admin.update_topic(TOPIC, TopicSettings::new().retention(HOUR)).await.unwrap();
    let published = client.topic(TOPIC).publish(payload(30)).stream("orders.0").await.unwrap();
    assert_eq!((published.position, published.seq), (31, 11));
    assert_eq!(stored(client.topic(TOPIC).read().from(Origin::Position(1))).await, "(30) 30");
}

#[tokio::test]
async fn a_topic_that_is_made_again_reuses_no_position() {
    let (_broker, client) = start(default(), TopicSettings::new()).await;
    let (admin, topic) = (client.admin(), client.topic(TOPIC));
    publish(&client, 0..3).await;
    let old = admin.inspect_topic(TOPIC).await.unwrap();
    let mut waiting = topic.read().from(Origin::Latest).await.unwrap();
    admin.delete_topic(TOPIC).await.unwrap();
    assert!(matches!(patiently(waiting.next()).await, Err(ReadError::TopicNotFound(_))));
    assert!(matches!(topic.publish("").await, Err(PublishError::TopicNotFound(_))));

    let new = admin.create_topic(TOPIC, TopicSettings::new()).await.unwrap();
    assert!(new.epoch > old.epoch && new.first_position >= old.next_position);
    publish(&client, 3..9).await;
    assert_eq!(stored(topic.read().from(Origin::Position(old.next_position))).await, "(?) 3-8");
}

#[tokio::test]
async fn names_and_claims_are_not_shared() {
    let (_broker, client) = start(default(), TopicSettings::new().streams(["orders.>"])).await;
    let (admin, none) = (client.admin(), TopicSettings::new);
    let taken = [
        admin.create_topic(QUEUE, none()).await.map(drop),
        admin.create_queue(TOPIC, QueueSettings::new()).await.map(drop),
        admin.create_topic("other", none().streams(["*.eu"])).await.map(drop),
    ];
    for result in taken {
        assert!(matches!(result, Err(AdminError::AlreadyExists(_))), "{result:?}");
    }
    let errors = [
        (client.enqueue(TOPIC, "").await.unwrap_err().to_string(), "topic"),
        (client.topic(QUEUE).publish("").await.unwrap_err().to_string(), "queue"),
        (admin.delete_queue(TOPIC).await.unwrap_err().to_string(), "topic"),
        (client.topic(TOPIC).publish("").stream("x").await.unwrap_err().to_string(), "orders.>"),
        (client.topic(TOPIC).read().stream("x.*").await.unwrap_err().to_string(), "orders.>"),
    ];
    for (error, words) in errors {
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(admin.list_queues().await.unwrap().len(), 1);
    assert_eq!(admin.list_topics().await.unwrap()[0].streams, ["orders.>"]);
}

#[tokio::test]
async fn a_claimed_stream_needs_the_grant_that_felix_would_ask_for() {
    let broker = guarded().start();
    let admin = with_key(&broker, ROOT).await.admin();
    admin.create_topic(TOPIC, TopicSettings::new().streams(["orders.>"])).await.unwrap();
    let grants = ["produce:orders", "consume:orders", "publish:orders.0", "subscribe:orders.0"];
    let key = admin.create_key("tenant", grants).await.unwrap();
    let topic = with_key(&broker, key.secret()).await.topic(TOPIC);

    let send = |n: u64| topic.publish(payload(n)).stream(format!("orders.{n}")).send();
    let (theirs, ours) = (send(1), send(0));
    assert!(matches!(theirs.await, Err(PublishError::Denied(_))));
    assert_eq!(ours.await.unwrap().position, 1);
    assert_eq!(stored(topic.read().stream("orders.0")).await, "0");
    for read in [topic.read(), topic.read().stream("orders.*")] {
        assert!(matches!(read.await, Err(ReadError::Denied(_))));
    }
}

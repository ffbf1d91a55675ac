//! Streams that a topic claims.

use std::ops::Range;

use felix_fila::felix::{ClusterClient, Received, Subscription};
use felix_fila::fila::{self, TopicSettings};

use crate::support::*;

/// Publishes number `n` to `orders.{n % 4}`, with all in flight at once.
async fn publish(client: &ClusterClient, numbers: Range<u64>) {
    let mut acks = Vec::new();
    for n in numbers {
        let (stream, payload) = (format!("orders.{}", n % 4), format!("{n:0200}"));
        acks.push(client.publish(&stream, payload).at_least_once().send().await.unwrap());
    }
    for ack in acks {
        ack.await.unwrap();
    }
}

/// Checks that the next events are just `numbers`, each in its place in its stream.
async fn expect(subscription: &mut Subscription, numbers: impl Iterator<Item = u64>) {
    let (mut expected, mut seen, mut last) = (Vec::from_iter(numbers), Vec::new(), [None; 4]);
    for _ in 0..expected.len() {
        let event = next_event(subscription).await;
        let n: u64 = str::from_utf8(event.payload()).unwrap().parse().unwrap();
        assert_eq!(
            (event.stream(), event.position().seq),
            (&*format!("orders.{}", n % 4), n / 4 + 1)
        );
        assert!(last[n as usize % 4].replace(n) < Some(n));
        seen.push(n);
    }
    [&mut expected, &mut seen].into_iter().for_each(|numbers| numbers.sort_unstable());
    assert_eq!(seen, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn both_brokers_see_the_same_records_in_the_same_places() {
    let joined = Joined::start(1, "").await;
    let (client, topic) = (joined.client(0).await, joined.fila.topic("orders"));
    let mut subscription = client.subscribe("orders.a").await.unwrap();
    client.publish("orders.a", "bare").await.unwrap();
    let keyed = || client.publish("orders.a", "keyed").header("Felix-Key", "acme");
    for _ in 0..2 {
        keyed().header("Felix-Idempotency-Key", "once").await.unwrap();
    }
    topic.publish("from fila").stream("orders.a").header("h", "v").await.unwrap();

    let epoch = joined.fila.admin().inspect_topic("orders").await.unwrap().epoch;
    let mut reader = topic.read().await.unwrap();
    for (seq, key) in [(1, Some("orders.a")), (2, Some("acme")), (3, None)] {
        let event = next_event(&mut subscription).await;
        let Ok(fila::Received::Record(record)) = patiently(reader.next()).await else { panic!() };
        assert_eq!((record.seq(), record.key(), record.payload()), (seq, key, event.payload()));
        assert_eq!((event.position().seq, event.headers()), (seq, record.headers()));
        assert!(event.position().epoch >= epoch);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_repeated_when_any_broker_dies() {
    for victim in 0..2 {
        let mut joined = Joined::start(2, "").await;
        let client = joined.client(0).await;
        let mut pattern = client.subscribe("orders.*").await.unwrap();
        let mut named = Vec::new();
        for n in 0..4 {
            named.push(client.subscribe(&format!("orders.{n}")).await.unwrap());
        }
        let publisher = joined.client(1).await;
        let publishing = tokio::spawn(async move { publish(&publisher, 0..20_000).await });
        next_event(&mut client.subscribe("orders.0").from_earliest().await.unwrap()).await;
        joined.brokers[victim].kill();
        publishing.await.unwrap();

        expect(&mut pattern, 0..20_000).await;
        for (n, subscription) in (0..).zip(&mut named) {
            expect(subscription, (n..20_000).step_by(4)).await;
        }
        assert_eq!(joined.fila.admin().inspect_topic("orders").await.unwrap().records, 20_000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_that_was_away_resumes_from_its_position() {
    let joined = Joined::start(1, "replay_events: 1").await;
    let client = joined.client(0).await;
    let mut pattern = client.subscribe("orders.*").await.unwrap();
    let mut named = client.subscribe("orders.1").await.unwrap();
    publish(&client, 0..4).await;
    expect(&mut pattern, 0..4).await;
    let (cursor, mut position) =
        (pattern.cursor().unwrap(), next_event(&mut named).await.position());
    drop((pattern, named));

    publish(&client, 4..400).await;
    expect(&mut client.subscribe("orders.*").resume(cursor).await.unwrap(), 4..400).await;
    position.seq += 1;
    let mut named = client.subscribe("orders.1").from(position).await.unwrap();
    expect(&mut named, (5..400).step_by(4)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_is_after_the_whole_of_the_last_batch() {
    let joined = Joined::start(1, "").await;
    let client = joined.client(0).await;
    let mut pattern = client.subscribe("orders.*").await.unwrap();
    for batch in [["a", "b", "c"], ["d", "e", "f"]] {
        client.publish_batch("orders.0", batch).await.unwrap();
    }
    let mut read = vec![next_event(&mut pattern).await];
    read.extend(next_events(&mut pattern).await);
    let mut resumed = client.subscribe("orders.*").resume(pattern.cursor().unwrap()).await.unwrap();
    client.publish("orders.0", "g").await.unwrap();
    while read.len() < 7 {
        read.push(next_event(&mut resumed).await);
    }
    assert!(read.iter().map(|event| event.payload()).eq(["a", "b", "c", "d", "e", "f", "g"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_record_is_read_once_and_a_slow_subscriber_misses_nothing() {
    let joined = Joined::start(1, "").await;
    let (client, mut subscriptions) = (joined.client(0).await, Vec::new());
    for _ in 0..5 {
        subscriptions.push(client.subscribe("orders.>").await.unwrap());
    }
    publish(&client, 0..100).await;
    for subscription in &mut subscriptions {
        expect(subscription, 0..100).await;
    }
    assert_eq!(joined.metric("felix_topic_read_live_total"), 100.0);
    assert_eq!(joined.metric("felix_topic_read_behind_total"), 0.0);

    // More than the slow one's credit and all that the broker keeps.
    subscriptions.truncate(2);
    let (mut slow, mut quick) = (subscriptions.remove(0), subscriptions.remove(0));
    for _ in 0..100 {
        client.publish("orders.big", vec![0; 1 << 20]).await.unwrap();
        next_event(&mut quick).await;
    }
    assert_eq!(Timeline::read(&mut slow, 100).await.to_string(), "1-100");
    assert!(joined.metric("felix_topic_read_behind_total") > 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_resumes_on_any_broker_by_name_or_by_pattern() {
    let mut joined = Joined::start(2, "").await;
    let [here, there] = [0, 1].map(|broker| Web::of(&joined.brokers[broker]));
    let (mut named, mut pattern) = (here.subscribe("orders.a").0, here.subscribe("*.a").0);
    let once = there.with("Felix-Idempotency-Key", "once");
    assert_eq!(
        once.publish("orders.a", "1")["seq"],
        here.with("Felix-Idempotency-Key", "once").publish("orders.a", "1")["seq"]
    );
    let ids = [("orders.a", named.read(1)), ("*.a", pattern.read(1))];
    assert!(joined.brokers[0].terminate().success());
    for (stream, payload) in [("orders.a", "2"), ("orders.b", "x"), ("orders.a", "3")] {
        there.publish(stream, payload);
    }
    for (name, (read, id)) in ids {
        assert_eq!(read, "1");
        // The pattern's other streams were in the memory of the broker that has gone.
        let mut events = there.resume(name, &id);
        let mut durable = std::iter::from_fn(|| events.event()).filter(|it| it.kind == "message");
        assert_eq!([(); 2].map(|()| durable.next().unwrap().data["payload"].take()), ["2", "3"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_gets_a_new_epoch_when_it_becomes_or_stops_being_durable() {
    let joined = Joined::start(1, "").await;
    let (client, admin) = (joined.client(0).await, joined.fila.admin());
    let mut subscriptions =
        [client.subscribe("s.a").await.unwrap(), client.subscribe("s.*").await.unwrap()];
    let mut epochs = [0; 2];
    for (round, claim) in ["orders.>", "s.>", "orders.>"].into_iter().enumerate() {
        admin.update_topic("orders", TopicSettings::new().streams([claim])).await.unwrap();
        client.publish("s.a", round.to_string()).await.unwrap();
        for (subscription, epoch) in subscriptions.iter_mut().zip(&mut epochs) {
            let (mut gaps, mut received) = (0, next(subscription).await);
            while let Received::Gap(_) = received {
                (gaps, received) = (gaps + 1, next(subscription).await);
            }
            let Received::Event(event) = received else { unreachable!() };
            assert_eq!((&event.payload()[..], gaps > 0), (round.to_string().as_bytes(), round > 0));
            assert_ne!(std::mem::replace(epoch, event.position().epoch), *epoch);
        }
    }
    assert_eq!(admin.inspect_topic("orders").await.unwrap().records, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_is_refused_while_fila_cannot_commit_it() {
    let mut joined = Joined::start(1, "").await;
    let client = joined.client(0).await;
    let mut subscription = client.subscribe("orders.0").await.unwrap();
    publish(&client, 0..1).await;
    joined.node.kill();
    Web::of(&joined.brokers[0]).send("POST /v1/streams/orders.0", "x").fails(503, "");
    joined.node.restart();
    // The broker goes by its last failure to connect for a moment more.
    until(async || match client.publish("orders.0", format!("{:0200}", 4)).await {
        Err(felix_fila::felix::PublishError::Refused(_)) => false,
        published => published.map(|_| true).unwrap(),
    })
    .await;
    expect(&mut subscription, [0, 4].into_iter()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filas_size_limit_applies_in_both_directions() {
    let joined = Joined::start(1, "max_frame_bytes: 1000").await;
    let mut events = Web::of(&joined.brokers[0]).subscribe("orders.a").0;
    joined.fila.topic("orders").publish("x".repeat(5000)).stream("orders.a").await.unwrap();
    assert_eq!(events.read(1).0.len(), 5000);

    let joined = Joined::start(1, "").await;
    Web::of(&joined.brokers[0])
        .send("POST /v1/streams/orders.a", vec![0; 9 << 20])
        .fails(400, "8 MiB");
}

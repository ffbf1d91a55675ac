//! Subscribers that share their events.

use std::collections::BTreeSet;

use felix_fila::felix::{Client, Received, Subscription};
use felix_fila_harness::wait_until;
use futures_util::StreamExt;

use crate::support::*;

async fn member(client: &Client, pattern: &str) -> Subscription {
    client.subscribe(pattern).group("g").await.unwrap()
}

/// Drains them all together, and gives the payloads that each got. None may get a gap.
async fn drain<const N: usize>(members: [Subscription; N]) -> Vec<Vec<u64>> {
    let number = |received| match received {
        Ok(Received::Event(event)) => {
            str::from_utf8(event.payload()).unwrap().parse::<u64>().unwrap()
        }
        other => panic!("{other:?}"),
    };
    members.iter().for_each(Subscription::drain);
    patiently(futures_util::future::join_all(members.map(|it| it.map(number).collect()))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_event_goes_to_one_member_and_to_every_other_subscriber() {
    let (fleet, durable) = (Fleet::start(2, "").await, Joined::start(2, "").await);
    let streams = [fleet.name(0, "s"), fleet.name(1, "s")];
    for (client, pattern, streams) in [
        (fleet.client(0).await, "s.*", [&*streams[0], &streams[1]]),
        (fleet.client(0).await, &streams[1], [&*streams[1]; 2]),
        (durable.client(0).await, "orders.*", ["orders.a", "orders.b"]),
        (durable.client(1).await, "orders.c", ["orders.c"; 2]),
    ] {
        let mut members = [member(&client, pattern).await, member(&client, pattern).await];
        let (mut plain, mut other) = (
            client.subscribe(pattern).await.unwrap(),
            client.subscribe(pattern).group("h").await.unwrap(),
        );
        for (half, stream) in (0..).zip(streams) {
            client
                .publish_batch(stream, (half * 50..half * 50 + 50).map(|n| n.to_string()))
                .await
                .unwrap();
        }
        let mut seen = BTreeSet::new();
        for _ in 0..50 {
            for subscription in &mut members {
                assert!(seen.insert(next_event(subscription).await.into_payload()));
                next_event(&mut plain).await;
                next_event(&mut other).await;
            }
        }
        assert!(drain(members).await.concat().is_empty());
    }
    wait_until("no groups", || durable.metric("felix_groups") == 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_stalls_holds_up_nobody_and_a_drain_loses_nothing() {
    let broker = start("");
    let client = connect(&broker).await;
    let (stalled, mut quick) = (member(&client, "s").await, member(&client, "s").await);
    for n in 0..40 {
        client
            .publish_batch("s", (n * 100..n * 100 + 100).map(|n| format!("{n:01000}")))
            .await
            .unwrap();
    }
    for _ in 0..3000 {
        next_event(&mut quick).await;
    }
    let rest = drain([stalled, quick]).await;
    assert_eq!((rest[0].is_empty(), BTreeSet::from_iter(rest.concat()).len()), (false, 1000));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_no_member_could_take_or_one_was_lost_with_is_a_gap() {
    let broker = start("subscriber_queue_bytes: 100000\nsubscriber_pacing_ms_per_minute: 0");
    let (client, doomed) = (connect(&broker).await, connect(&broker).await);
    let (mut heir, mut tidy, _lost) =
        (member(&client, "s").await, member(&client, "s").await, member(&doomed, "s").await);
    client.publish_batch("s", ["x"; 3]).await.unwrap();
    next_event(&mut tidy).await;
    drop(tidy);
    stats_when(&client, |stats| stats.subscriber_count == 2 && stats.delivered == 3).await;
    doomed.close().await;
    next_event(&mut heir).await;
    assert!(matches!(next(&mut heir).await, Received::Gap(gap) if gap.missed().is_none()));

    for _ in 0..200 {
        client.publish("s", vec![0; 20_000]).await.unwrap();
    }
    heir.drain();
    let sizes = heir.map(|it| match it.unwrap() {
        Received::Event(_) => (1, 0),
        Received::Gap(gap) => (0, gap.missed().unwrap()),
    });
    let (got, missed) =
        patiently(sizes.fold((0, 0), async |sum, it| (sum.0 + it.0, sum.1 + it.1))).await;
    assert!(missed > 0 && got + missed == 200, "{got} and {missed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn joining_needs_a_grant_by_any_front_end() {
    let broker = Guarded::start(HTTP);
    let key = broker.mint(&["subscribe:s", "publish:s", "group:g"]);
    let (client, web) =
        (broker.enter(key.secret()).await.unwrap(), Web::of(&broker).key(key.secret()));
    assert!(client.subscribe("s").group("h").await.unwrap_err().to_string().contains("group:h"));
    assert!(client.subscribe("s").group("g").from_earliest().await.is_err());
    web.send("GET /v1/streams/s?group=h", "").fails(403, "group:h");
    let (mut page, command) = (
        web.subscribe("s?group=g").0,
        subscriber(&broker, &["s", "--group", "g"], &[("FELIX_API_KEY", key.secret())]),
    );
    client.publish_batch("s", ["one", "two"]).await.unwrap();
    assert_eq!(page.read(1).0, "one");
    command.wait_for_stdout("two");
}

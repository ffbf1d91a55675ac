//! What clients see when brokers come and go.

use std::collections::HashMap;

use felix_fila::felix::{ClusterClient, Received, ReconnectPolicy, Subscription};
use felix_fila_harness::Signal;

use super::after_unknown_gap;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn subscribers_of_a_killed_broker_receive_again_after_a_gap() {
    let mut fleet = Fleet::start(3, "").await;
    let (client, moved, stays) = (fleet.client(0).await, fleet.name(0, "a"), fleet.name(1, "b"));
    let mut exact = client.subscribe(&moved).await.unwrap();
    let mut pattern = client.subscribe("a.*").await.unwrap();
    let mut unaffected = client.subscribe(&stays).await.unwrap();
    client.publish(&moved, "before").await.unwrap();
    let before = next_event(&mut exact).await.position();
    next_event(&mut pattern).await;

    fleet[0].kill();
    let waiting = client.publish(&moved, "after").at_least_once().send().await.unwrap();
    client.publish(&stays, "meanwhile").await.unwrap();
    fleet.plane.expire(&fleet.id(0));
    waiting.await.unwrap();
    for subscription in [&mut exact, &mut pattern] {
        let event = after_unknown_gap(subscription).await;
        assert_eq!((event.payload(), event.position().seq), (&"after".into(), 1));
        assert!(event.position().epoch > before.epoch);
    }
    client.publish(&stays, "later").await.unwrap();
    assert_eq!(Timeline::read(&mut unaffected, 2).await.to_string(), "1-2");
    client.admin().stats().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_broker_tells_of_an_expiry_that_the_first_cannot_know_of() {
    let fleet = Fleet::start(2, "").await;
    let (reader, name) = (fleet.client(0).await, fleet.name(0, "s"));
    let mut subscription = reader.subscribe(&name).await.unwrap();
    reader.cache().put(&name, "old").await.unwrap();
    fleet.plane.expire(&fleet.id(0));
    fleet.wait_for_view([1]);
    let writer = fleet.client(1).await;
    writer.publish(&name, "x").await.unwrap();
    writer.cache().put(&name, "new").await.unwrap();
    assert_eq!(after_unknown_gap(&mut subscription).await.payload(), "x");
    assert_eq!(reader.cache().get(&name).await, Ok(Some("new".into())));

    fleet.plane.set_cut(&fleet.id(0), false);
    until(async || reader.cache().get(&name).await == Ok(None)).await;
    reader.publish(&name, "y").await.unwrap();
    assert_eq!(after_unknown_gap(&mut subscription).await.payload(), "y");
}

#[tokio::test(flavor = "multi_thread")]
async fn ownership_that_comes_back_brings_no_old_value_or_epoch() {
    for (misses_both_views, renewals) in
        [(false, Renewals::Answered), (true, Renewals::Answered), (true, Renewals::Unknown)]
    {
        let mut fleet = Fleet::start(1, "ack_on_commit: true").await;
        fleet.plane.set_renewals(renewals);
        let client = fleet.plain(0).await;
        let mut epochs = HashMap::new();
        for name in fleet.names(0, "s").take(40) {
            client.cache().put(&name, "old").await.unwrap();
            let receipt = client.publish(&name, "x").await.unwrap();
            epochs.insert(name, receipt.position().unwrap().epoch);
        }
        fleet.plane.set_cut(&fleet.id(0), misses_both_views);
        let newcomer = fleet.setup().spawn();
        newcomer.wait_for_stderr("the cluster has changed");
        fleet.push(newcomer);
        let (stayed, went) = (fleet.name(0, "s"), fleet.name(1, "s"));
        fleet.wait_for_view((!misses_both_views).then_some(0));
        fleet[1].terminate();
        fleet.plane.set_cut(&fleet.id(0), false);

        until(async || client.cache().get(&went).await == Ok(None)).await;
        let epoch = async |name| client.publish(name, "x").await.unwrap().position().unwrap().epoch;
        assert!(epoch(&went).await > epochs[&went]);
        let cannot_tell_what_it_missed = renewals == Renewals::Unknown;
        assert_eq!(epoch(&stayed).await > epochs[&stayed], cannot_tell_what_it_missed);
        assert_eq!(
            client.cache().get(&stayed).await.unwrap().is_none(),
            cannot_tell_what_it_missed
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_that_another_broker_misses_costs_that_one_nothing() {
    let mut fleet = Fleet::start(2, "").await;
    let (client, name) = (fleet.plain(0).await, fleet.name(0, "s"));
    client.cache().put(&name, "kept").await.unwrap();
    let mut subscription = client.subscribe(&name).await.unwrap();
    let addr = fleet.id(1);
    fleet.plane.set_cut(&fleet.id(0), true);
    fleet[1].terminate();
    fleet[1].set_env("FELIX_QUIC_BIND", addr);
    fleet[1].respawn();
    fleet[1].wait_for_stderr("the cluster has changed");
    fleet.plane.set_cut(&fleet.id(0), false);
    fleet[1].wait_until_ready();
    fleet[0].wait_until_ready();
    assert_eq!(client.cache().get(&name).await, Ok(Some("kept".into())));
    client.publish(&name, "x").await.unwrap();
    assert_eq!(Timeline::read(&mut subscription, 1).await.missed(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_takes_in_a_broker_that_joins() {
    let mut fleet = Fleet::start(1, "").await;
    let client = fleet.client(0).await;
    let mut pattern = client.subscribe("s.>").await.unwrap();
    fleet.add();
    stats_when(&fleet.plain(1).await, |stats| stats.subscriber_count == 1).await;
    client.publish(&fleet.name(1, "s"), "x").await.unwrap();
    assert_eq!(after_unknown_gap(&mut pattern).await.payload(), "x");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_reads_a_broker_once_that_was_expired_and_is_back() {
    let fleet = Fleet::start(2, "").await;
    let (client, name) = (fleet.client(0).await, fleet.name(0, "s"));
    let mut pattern = client.subscribe("s.>").await.unwrap();
    client.cache().put(&name, "old").await.unwrap();
    // The value goes each time that the client has heard of a new owner.
    for is_back in [false, true] {
        match is_back {
            false => fleet.plane.expire(&fleet.id(0)),
            true => fleet.plane.set_cut(&fleet.id(0), false),
        }
        until(async || client.cache().get(&name).await == Ok(None)).await;
        client.cache().put(&name, "old").await.unwrap();
    }
    let mut positions = Vec::new();
    while positions.len() < 50 {
        client.publish(&name, "x").await.unwrap();
        let soon = std::time::Duration::from_millis(20);
        while let Ok(received) = tokio::time::timeout(soon, next(&mut pattern)).await {
            if let Received::Event(event) = received {
                positions.push((event.position().epoch, event.position().seq));
            }
        }
    }
    assert!(positions.is_sorted_by(|one, next| one < next), "{positions:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn seeds_are_asked_again_when_every_known_broker_is_gone() {
    let mut fleet = Fleet::start(2, "").await;
    fleet[0].terminate();
    fleet.wait_for_view([1]);
    let seeds = [fleet.id(0), fleet.id(1)];
    let client = ClusterClient::connect(seeds, fleet.config(), ReconnectPolicy::default()).await;
    let mut subscription = client.unwrap().subscribe("s").await.unwrap();
    fleet[1].signal(Signal::STOP);
    fleet.plane.expire(&fleet.id(1));
    fleet[0].restart();
    fleet.plain(0).await.publish("s", "x").await.unwrap();
    assert_eq!(after_unknown_gap(&mut subscription).await.payload(), "x");
}

/// The epoch of the event `end`. Numbers must rise, and any that is skipped must lie behind a gap.
async fn read_in_order(mut subscription: Subscription) -> u64 {
    let (mut last, mut after_gap) = (0u64, false);
    loop {
        match next(&mut subscription).await {
            Received::Gap(_) => after_gap = true,
            Received::Event(event) if event.payload() == "end" => return event.position().epoch,
            Received::Event(event) => {
                let number = str::from_utf8(event.payload()).unwrap().parse().unwrap();
                assert!(number == last + 1 || (after_gap && number > last), "{last}, {number}");
                (last, after_gap) = (number, false);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_publishes_all_succeed_in_order_while_brokers_join_and_leave() {
    let mut fleet = Fleet::start(2, "").await;
    let (client, names) =
        (fleet.client(0).await, Vec::from_iter((0..24).map(|n| format!("s.{n}"))));
    let mut readers = Vec::new();
    for name in &names {
        let mut subscription = client.subscribe(name).await.unwrap();
        client.publish(name, "0").await.unwrap();
        let first = next_event(&mut subscription).await.position().epoch;
        readers.push((first, tokio::spawn(read_in_order(subscription))));
    }
    let churn = tokio::task::spawn_blocking(move || {
        fleet.add();
        assert!(fleet[0].terminate().success() && fleet[1].terminate().success());
        fleet
    });
    let (mut number, mut pending) = (0u64, std::collections::VecDeque::new());
    while !churn.is_finished() {
        number += 1;
        for name in &names {
            pending.push_back(client.publish(name, number.to_string()).send().await.unwrap());
        }
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        while pending.len() > 200 {
            pending.pop_front().unwrap().await.unwrap();
        }
    }
    futures_util::future::try_join_all(pending).await.unwrap();
    let _fleet = churn.await.unwrap();
    for (name, (first, reader)) in names.iter().zip(readers) {
        client.publish(name, (number + 1).to_string()).await.unwrap();
        client.publish(name, "end").await.unwrap();
        assert!(reader.await.unwrap() > first, "every stream has moved");
    }
}

//! Where subscriptions start, and what the hub forgets.

use std::task::{Context, Waker};

use felix_core::{Hub, HubError, Item, Limits, Progress, WriteLimits};
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::{Gap, Start};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;

use crate::roomy;

/// Publishes `count` events of `size` bytes, and returns the stream's epoch.
fn publish(hub: &Hub, name: &str, count: usize, size: usize) -> u64 {
    let (none, payload) = (Headers::default(), vec![0; size]);
    let rest = Records::encode(std::iter::repeat_n((&none, &payload[..]), count));
    let (stream, mut progress) = (hub.stream(name).unwrap(), Progress { rest, ack: None });
    while progress.rest.count() > 0 {
        assert!(
            stream.poll_pass(&mut Context::from_waker(Waker::noop()), &mut progress).is_ready()
        );
    }
    stream.epoch()
}

/// Subscribes for a moment, and spells out what is there: ranges, and gaps in brackets.
fn peek(hub: &Hub, pattern: &str, from: Origin) -> (Start, String) {
    let (subscriber, start) = hub.subscribe(Pattern::parse(pattern).unwrap(), from).unwrap();
    subscriber.grant(u64::MAX);
    let mut items = Vec::new();
    subscriber.take(WriteLimits { batches: usize::MAX, bytes: usize::MAX }, &mut items);
    hub.unsubscribe(&subscriber);
    let spell = |item| match item {
        Item::Gap(Gap::Counted { first, count, .. }) => format!("({}+{count})", first.seq),
        Item::Gap(Gap::Unknown) => "(?)".into(),
        Item::<felix_core::Frame>::Events(frame) => {
            format!("{}..{}", frame.events().first.seq, frame.events().end().seq)
        }
    };
    (start, items.into_iter().map(spell).collect::<Vec<_>>().join(" "))
}

fn at(epoch: u64, seq: u64) -> Origin {
    Origin::Position(Position::new(epoch, seq))
}

#[test]
fn a_subscription_starts_where_it_asks() {
    let hub = Hub::new(roomy(), 100);
    let epoch = publish(&hub, "s", 16, 1);
    for (from, after_gap, expected) in [
        (Origin::Latest, false, ""),
        (Origin::Earliest, false, "7..9 9..13 13..17"),
        (at(epoch, 15), false, "15..17"),
        (at(epoch, 17), false, ""),
        (at(epoch, 3), false, "(3+4) 7..9 9..13 13..17"),
        (at(epoch - 1, 99), true, "(1+6) 7..9 9..13 13..17"),
    ] {
        let (start, got) = peek(&hub, "s", from);
        assert_eq!((start.after_gap, got.as_str()), (after_gap, expected), "{from:?}");
    }
    let refused = hub.subscribe(Pattern::parse("s").unwrap(), at(epoch, 18));
    assert_eq!(refused.unwrap_err(), HubError::FuturePosition { asked: 18, next: 17 });
}

#[test]
fn a_pattern_resumes_without_a_gap_only_if_it_missed_nothing() {
    let hub = Hub::new(roomy(), 100);
    publish(&hub, "a.x", 3, 1);
    let resumes_cleanly = |meanwhile: &dyn Fn()| {
        let from = Origin::Position(peek(&hub, "a.*", Origin::Latest).0.position);
        meanwhile();
        !peek(&hub, "a.*", from).0.after_gap
    };
    assert!(resumes_cleanly(&|| _ = publish(&hub, "b.x", 1, 1)));
    assert!(!resumes_cleanly(&|| _ = publish(&hub, "a.y", 1, 1)));
    // The same number of events again, but they are other events.
    assert!(!resumes_cleanly(&|| {
        [0, 10].into_iter().for_each(|now| hub.sweep(now));
        publish(&hub, "a.x", 4, 1);
    }));
}

#[test]
fn only_surplus_idle_streams_are_forgotten() {
    let hub = Hub::new(Limits { max_idle_streams: 1, ..roomy() }, 0);
    let _subscribed = hub.subscribe(Pattern::parse("watched.*").unwrap(), Origin::Latest);
    let _admitted = hub.stream("held");
    ["old", "recent", "busy", "watched.x"]
        .into_iter()
        .for_each(|name| _ = publish(&hub, name, 1, 1));
    hub.sweep(0);
    publish(&hub, "recent", 1, 1);
    hub.sweep(5);
    publish(&hub, "busy", 1, 1);
    hub.sweep(20);
    let mut names: Vec<_> = hub.stats(9).streams.into_iter().map(|stream| stream.name).collect();
    names.sort();
    assert_eq!(names, ["busy", "held", "recent", "watched.x"]);
}

#[test]
fn rings_keep_within_their_bytes_and_the_quietest_makes_room() {
    let limits = Limits { replay_bytes: 25_000, replay_total_bytes: 45_000, ..roomy() };
    let hub = Hub::new(Limits { batch_events: 1, max_idle_streams: 9, ..limits }, 0);
    let kept = |name| peek(&hub, name, Origin::Earliest).1;
    publish(&hub, "a", 5, 10_000);
    publish(&hub, "b", 5, 10_000);
    publish(&hub, "c", 5, 10_000);
    assert_eq!([kept("a"), kept("b"), kept("c")], ["4..5 5..6", "4..5 5..6", ""]);
    hub.sweep(0);
    publish(&hub, "b", 1, 10_000);
    hub.sweep(1);
    publish(&hub, "c", 1, 10_000);
    assert_eq!([kept("a"), kept("b"), kept("c")], ["", "5..6 6..7", "6..7"]);
}

#[test]
fn stalled_subscribers_together_keep_within_the_total() {
    let hub = Hub::new(Limits { subscriber_total_bytes: 1 << 20, replay_events: 0, ..roomy() }, 0);
    for name in ["a", "b", "c", "d"] {
        hub.subscribe(Pattern::parse(name).unwrap(), Origin::Latest).unwrap();
        publish(&hub, name, 1000, 10_000);
    }
    let held = hub.stats(0).event_bytes;
    assert!((1 << 20..2 << 20).contains(&held), "{held} bytes are held");
}

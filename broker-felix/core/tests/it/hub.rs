//! Where subscriptions start, and what the hub forgets.

use std::task::{Context, Waker};
use std::time::Duration;

use felix_core::{Hub, HubError, Item, Limits, Progress, Rule, Step, Subscriber, WriteLimits};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::{Events, Gap, Start};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::{Policy, Position};
use felix_fila_wire::headers::Headers;

use crate::roomy;

/// Publishes `count` events of `size` bytes, and returns the stream's epoch.
fn publish(hub: &Hub, name: &str, count: usize, size: usize) -> u64 {
    let (none, payload) = (Headers::default(), vec![0; size]);
    let rest = Records::encode(std::iter::repeat_n((&none, &payload[..]), count));
    let (stream, cx) = (hub.stream(name).unwrap(), &mut Context::from_waker(Waker::noop()));
    let mut progress = Progress { rest, ack: None, paced_until: Duration::ZERO };
    while progress.rest.count() > 0 {
        assert_eq!(stream.poll_pass(cx, &mut progress, Duration::ZERO), Step::Ready);
    }
    stream.epoch()
}

/// Subscribes for a moment, and spells out what is there: ranges, and gaps in brackets.
fn peek(hub: &Hub, pattern: &str, from: Origin) -> (Start, String) {
    let (subscriber, start) = hub.subscribe(Pattern::parse(pattern).unwrap(), from).unwrap();
    let taken = take(&subscriber);
    hub.unsubscribe(&subscriber);
    (start, taken)
}

fn take(subscriber: &Subscriber) -> String {
    subscriber.grant(u64::MAX);
    let (mut items, all) = (Vec::new(), WriteLimits { batches: usize::MAX, bytes: usize::MAX });
    subscriber.take(all, &mut items, Duration::ZERO);
    let spell = |item| match item {
        Item::Gap(Gap::Counted { first, count, .. }) => format!("({}+{count})", first.seq),
        Item::Gap(Gap::Unknown) => "(?)".into(),
        Item::<felix_core::Frame>::Events(frame) => {
            format!("{}..{}", frame.events().first.seq, frame.events().end().seq)
        }
    };
    items.into_iter().map(spell).collect::<Vec<_>>().join(" ")
}

/// As [`peek`], with `?` first if it starts after a gap.
fn seen(hub: &Hub, pattern: &str, from: Origin) -> String {
    let (start, taken) = peek(hub, pattern, from);
    format!("{} {taken}", if start.after_gap { "?" } else { "" }).trim().into()
}

/// A hub in which the streams `kept.*` have a rule to replay their last two events.
fn with_rule(limits: Limits) -> Hub {
    let hub = Hub::new(limits, 100);
    hub.set_rules([(Pattern::parse("kept.*").unwrap(), Rule::Replay(2))].into_iter().collect());
    hub
}

fn idle(hub: &Hub) {
    [0, 10].into_iter().for_each(|now| hub.sweep(now));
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
fn a_pattern_resumes_each_stream_after_what_its_client_has_counted() {
    let hub = Hub::new(roomy(), 100);
    publish(&hub, "a.x", 3, 1);
    let (subscriber, start) =
        hub.subscribe(Pattern::parse("a.*").unwrap(), Origin::Latest).unwrap();
    for (name, count) in [("a.y", 2), ("a.x", 1), ("b.x", 1)] {
        publish(&hub, name, count, 1);
    }
    assert_eq!(take(&subscriber), "1..3 4..5");
    publish(&hub, "a.z", 12, 1);
    let new = "(1+2) 3..5 5..9 9..13";
    // The old subscription has not ended yet, and then it has.
    for _ in 0..2 {
        for (tally, expected) in
            [(0, "4..5 1..3"), (1, "4..5 2..3"), (2, "4..5"), (3, ""), (4, "?")]
        {
            let got = seen(&hub, "a.*", at(start.position.epoch, tally));
            assert_eq!(got, format!("{expected} {new}").trim(), "after {tally}");
        }
        assert_eq!(seen(&hub, "a.>", at(start.position.epoch, 0)), "?");
        hub.unsubscribe(&subscriber);
    }
    assert_eq!(seen(&hub, "a.*", at(99, 7)), format!("? 1..4 4..5 1..3 {new}"), "an earlier life");
    assert_eq!(seen(&hub, "a.*", at(0, 7)), "?");
}

#[test]
fn a_pattern_resumes_after_a_gap_only_if_a_forgotten_stream_had_events_for_it() {
    for (stream, others, expected) in
        [("b.x", 0, "1..2"), ("a.y", 0, "? 1..2"), ("b.x", 20_000, "? 1..2")]
    {
        let hub = Hub::new(roomy(), 100);
        publish(&hub, "a.x", 3, 1);
        let from = Origin::Position(peek(&hub, "a.*", Origin::Latest).0.position);
        publish(&hub, stream, 1, 1);
        (0..others).for_each(|number| _ = publish(&hub, &format!("c.{number}"), 1, 1));
        idle(&hub);
        publish(&hub, "a.x", 1, 1);
        assert_eq!(seen(&hub, "a.*", from), expected, "{stream} and {others} others");
    }
}

#[test]
fn a_pattern_further_back_than_is_remembered_gets_a_gap_and_no_repeat() {
    let hub = Hub::new(Limits { resume_bytes: 2000, replay_events: 1, ..roomy() }, 100);
    let positions = [(); 20].map(|()| peek(&hub, "a.*", Origin::Latest).0.position);
    publish(&hub, "a.x", 1, 1);
    assert_eq!(seen(&hub, "a.*", Origin::Position(positions[19])), "1..2");
    assert_eq!(seen(&hub, "a.*", Origin::Position(positions[0])), "?");

    let (subscriber, start) =
        hub.subscribe(Pattern::parse("b.*").unwrap(), Origin::Latest).unwrap();
    for _ in 0..20_000 {
        ["b.x", "b.y"].into_iter().for_each(|name| _ = publish(&hub, name, 1, 1));
        take(&subscriber);
    }
    let resume = |tally| peek(&hub, "b.*", at(start.position.epoch, tally));
    assert!(resume(0).0.after_gap && resume(0).1.ends_with("20000..20001"));
    assert!(!resume(10_000).0.after_gap && resume(10_000).1.starts_with("(5001+14999)"));
    subscriber.confirm(u64::MAX, Duration::ZERO);
    assert!(resume(10_000).0.after_gap && !resume(39_990).0.after_gap);
}

#[test]
fn a_stream_with_a_replay_rule_is_forgotten_only_for_room_and_then_leaves_a_gap() {
    let hub = with_rule(Limits { max_streams: 4, ..roomy() });
    publish(&hub, "kept.a", 1, 1);
    hub.sweep(0);
    ["kept.b", "kept.c", "other"].into_iter().for_each(|name| _ = publish(&hub, name, 1, 1));
    [5, 20].into_iter().for_each(|now| hub.sweep(now));
    assert_eq!(hub.stats(0).stream_count, 3);
    assert_eq!(seen(&hub, ">", Origin::Earliest), "1..2 1..2 1..2");

    hub.sweep(21);
    publish(&hub, "kept.d", 1, 1);
    [22, 40].into_iter().for_each(|now| hub.sweep(now));
    for (pattern, expected) in [
        ("kept.*", "? 1..2 1..2 1..2"),
        ("*.a", "?"),
        ("other.*", ""),
        ("kept.b", "1..2"),
        ("kept.a", "?"),
    ] {
        assert_eq!(seen(&hub, pattern, Origin::Earliest), expected, "{pattern}");
    }
    assert_eq!(seen(&hub, "kept.*", Origin::Latest), "");
    publish(&hub, "kept.a", 2, 1);
    assert_eq!(seen(&hub, "kept.a", Origin::Earliest), "1..3", "its ring is whole again");
}

#[test]
fn a_ring_with_a_rule_is_emptied_last_and_then_leaves_a_gap() {
    let hub = with_rule(Limits { replay_total_bytes: 45_000, max_idle_streams: 9, ..roomy() });
    publish(&hub, "kept.a", 2, 10_000);
    publish(&hub, "other", 2, 10_000);
    idle(&hub);
    assert_eq!(seen(&hub, ">", Origin::Earliest), "1..3");

    publish(&hub, "kept.b", 2, 10_000);
    publish(&hub, "kept.c", 1, 10_000);
    assert_eq!(seen(&hub, "kept.c", Origin::Earliest), "(1+1)", "there was no room for it");
    [20, 21].into_iter().for_each(|now| hub.sweep(now));
    assert_eq!(seen(&hub, "kept.a", Origin::Earliest), "(1+2)");
    assert_eq!(seen(&hub, "kept.*", Origin::Earliest), "? 1..3");
    publish(&hub, "kept.a", 1, 1);
    assert_eq!(seen(&hub, "kept.a", Origin::Earliest), "(2+1) 3..4");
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

#[test]
fn large_events_for_stalled_subscribers_stay_bounded_and_become_gaps() {
    const MIB: usize = 1 << 20;
    let hub =
        Hub::new(Limits { subscriber_total_bytes: 8 * MIB, replay_events: 0, ..roomy() }, 100);
    let subscribe =
        |name: &str| hub.subscribe(Pattern::parse(name).unwrap(), Origin::Latest).unwrap().0;
    let stalled = Vec::from_iter((0..30).map(|number| subscribe(&number.to_string())));
    (0..30).for_each(|number| _ = publish(&hub, &number.to_string(), 1, 4 * MIB));
    assert!(hub.is_overrun() && hub.stats(0).event_bytes <= 72 * MIB as u64);
    let keeping_up = subscribe("small");
    publish(&hub, "small", 1, 100);
    assert_eq!(take(&keeping_up), "1..2");

    for _ in 0..2 {
        stalled.iter().for_each(|subscriber| subscriber.shed_if_stalled());
    }
    assert_eq!(hub.stats(0).event_bytes, 0);
    assert!(stalled.iter().all(|subscriber| take(subscriber) == "(1+1)"));
}

#[test]
fn pushed_events_are_cut_into_frames_of_the_usual_size() {
    let subscriber = Hub::new(crate::roomy(), 0).detached(Pattern::parse("a").unwrap());
    let none = Default::default();
    let (first, records) = (Position::new(1, 1), Records::encode([(&none, &b""[..]); 10]));
    let events =
        Events { stream: "a".into(), first, policy: Policy::DropNew, records, place: None };
    subscriber.push(Item::Events(events), Default::default());
    let shape = |item| match item {
        Item::<felix_core::Frame>::Events(it) => {
            (it.events().first.seq, it.events().records.count())
        }
        Item::Gap(gap) => panic!("{gap:?}"),
    };
    assert_eq!(
        Vec::from_iter(subscriber.take_back().into_iter().map(shape)),
        [(1, 4), (5, 4), (9, 2)]
    );
}

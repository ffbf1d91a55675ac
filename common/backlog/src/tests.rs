use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;

use super::*;

fn backlog(batches: usize, batch_events: usize) -> Backlog<Events> {
    let limits = Limits::queue(batches, usize::MAX, batch_events, usize::MAX);
    Backlog::new(Limits { min_bytes: 0, ..limits })
}

fn event(stream: &str, seq: u64) -> Events {
    let records = Records::encode([(&Headers::default(), &b"x"[..])]);
    Events {
        stream: stream.into(),
        first: Position::new(1, seq),
        policy: Policy::Block,
        records,
        place: None,
    }
}

fn drain(mut backlog: Backlog<Events>) -> String {
    let words = std::iter::from_fn(|| backlog.pop()).map(|item| match item {
        Item::Events(events) => format!("{}{}", events.stream, events.first.seq),
        Item::Gap(Gap::Counted { stream, first, count }) => {
            format!("({stream}{}+{count})", first.seq)
        }
        Item::Gap(Gap::Unknown) => "(?)".into(),
    });
    let text = words.collect::<Vec<_>>().join(" ");
    assert_eq!((backlog.batches, backlog.bytes, backlog.cost, backlog.gaps), (0, 0, 0, 0));
    text
}

#[test]
fn each_policy_keeps_what_its_name_says() {
    for (policy, dropped, expected) in [
        (Policy::Block, 0, "a1 a2 a3 a4 a5 a6 a7"),
        (Policy::DropNew, 3, "a1 a2 a3 a4 (a5+3)"),
        (Policy::DropOld, 4, "(a1+4) a5 a6 a7"),
    ] {
        let mut backlog = backlog(2, 2);
        assert_eq!((1..=7).map(|seq| backlog.offer(event("a", seq), policy)).sum::<u64>(), dropped);
        assert_eq!(drain(backlog), expected);
    }
}

#[test]
fn a_lossy_stream_never_evicts_a_lossless_one() {
    let mut backlog = backlog(1, 8);
    backlog.offer(event("a", 1), Policy::Block);
    backlog.offer(event("b", 1), Policy::DropOld);
    assert_eq!(drain(backlog), "a1 (b1+1)");
}

#[test]
fn bytes_fill_it_before_batches_do() {
    let mut backlog = backlog(100, 100);
    backlog.set_max_bytes(2 * weight(&event("a", 1)));
    for seq in 1..=3 {
        backlog.offer(event("a", seq), Policy::DropNew);
    }
    assert_eq!(drain(backlog), "a1 a2 (a3+1)");
}

#[test]
fn under_drop_new_each_place_holds_a_batchs_bytes_of_small_events() {
    let place = 3 * weight(&event("a", 1));
    for (batches, policy, expected) in [
        (1, Policy::DropNew, "a1 a2 a3 (a4+4)"),
        (2, Policy::DropNew, "a1 a2 a3 a4 a5 a6 (a7+1)"),
        (2, Policy::DropOld, "(a1+5) a6 a7"),
    ] {
        let mut backlog = Backlog::new(Limits::queue(batches, usize::MAX, 1, place));
        (1..=7).for_each(|seq| _ = backlog.offer(event("a", seq), policy));
        assert_eq!(drain(backlog), expected);
    }
}

#[test]
fn a_stream_under_drop_old_evicts_one_batch_of_those_that_bytes_let_in() {
    let mut backlog = Backlog::new(Limits::queue(1, usize::MAX, 1, 9 * weight(&event("a", 1))));
    (1..=4).for_each(|seq| _ = backlog.offer(event("a", seq), Policy::DropNew));
    backlog.offer(event("b", 1), Policy::DropOld);
    assert_eq!(drain(backlog), "(a1+1) a2 a3 a4 b1");
}

#[test]
fn a_wait_that_is_abandoned_costs_no_more_than_it_was_given() {
    let (seconds, mut budget) = (Duration::from_secs, WaitBudget::new(Duration::from_secs(10)));
    assert_eq!(budget.wait(seconds(0), seconds(4)), Some(seconds(4)));
    assert_eq!(budget.wait(seconds(30), seconds(99)), Some(seconds(36)));
    assert_eq!(budget.wait(seconds(64), seconds(99)), None);
    assert_eq!(budget.wait(seconds(65), seconds(99)), Some(seconds(69)));
}

#[test]
fn too_many_gaps_of_a_pattern_become_one() {
    let mut backlog = backlog(1, 1);
    for stream in 0..3 * MAX_GAPS {
        backlog.offer(event(&format!("s{stream}."), 1), Policy::DropNew);
    }
    assert_eq!(drain(backlog), "s0.1 (?)");
}

#[test]
fn one_streams_gaps_are_always_counted() {
    let mut backlog = backlog(usize::MAX, 1);
    for seq in (1..4 * MAX_GAPS as u64).step_by(2) {
        backlog.offer(event("a", seq), Policy::DropNew);
        backlog.push_gap((&event("a", seq + 1)).into());
    }
    assert!(!drain(backlog).contains('?'));
}

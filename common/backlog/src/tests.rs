use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::headers::Headers;

use super::*;

fn backlog(batches: usize, batch_events: usize) -> Backlog<Events> {
    Backlog::new(Limits { batches, bytes: usize::MAX, batch_events, batch_bytes: usize::MAX })
}

fn event(stream: &str, seq: u64) -> Events {
    let records = Records::encode([(&Headers::default(), &b"x"[..])]);
    Events { stream: stream.into(), first: Position::new(1, seq), policy: Policy::Block, records }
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

//! A leader whose clock may be far ahead.

use super::world::*;
use crate::{Admission::*, *};

const DAY: Millis = 86_400_000;

fn once() -> Candidate<Region> {
    Candidate { fingerprint: Some([1; 16]), ..message("a") }
}

/// A queue that keeps its one message for an hour, and starts again a day later by its clock.
fn in_doubt() -> World {
    let mut world = World::new(Policy { retention: Some(3_600_000), ..Policy::default() });
    world.enqueue([once()]);
    world.now.wall += DAY;
    world.restart_in_doubt(Some(START));
    world.consume(1, wants(9), &[]);
    world.wait(60_000);
    world
}

#[test]
fn in_doubt_nothing_is_deleted_or_forgotten_and_what_looks_expired_is_withheld() {
    let mut world = in_doubt();
    assert_eq!(world.enqueue([once(), message("a")]), [Duplicate(1), Added(2)]);
    assert_eq!(seqs(&world.work(9)), [2]);
    assert!(world.ledger.message(1).is_some());

    world.leader.trust_time(&world.ledger, world.now);
    world.wait(20_000);
    assert!(world.inbox.is_empty() && world.ledger.message(1).is_none());
    assert_eq!(world.enqueue([once()]), [Added(3)]);
}

#[test]
fn a_corrected_clock_finds_old_messages_whole_and_new_delays_as_they_were_asked_for() {
    let mut world = in_doubt();
    world.enqueue([Candidate { delay: Some(5000), ..message("a") }]);
    world.now.wall -= DAY;
    let (serial, commands) = (world.ledger.image().serial + 1, vec![Command::Rewind(300_000)]);
    assert!(world.ledger.apply(Batch { serial, time: world.now.wall, commands }));
    world.restart();
    world.consume(2, wants(9), &[]);
    world.wait(4999);
    assert_eq!(seqs(&world.work(9)), [1]);
    world.wait(2);
    assert_eq!(seqs(&world.work(9)), [2]);
}

#[test]
fn a_message_from_between_two_wrong_clocks_does_not_come_out_old() {
    let mut world = in_doubt();
    world.enqueue([message("a")]);
    world.now.wall += DAY;
    world.restart_in_doubt(Some(START));
    world.enqueue([message("a")]);
    world.now.wall -= 2 * DAY;
    let (serial, commands) = (world.ledger.image().serial + 1, vec![Command::Rewind(300_000)]);
    assert!(world.ledger.apply(Batch { serial, time: world.now.wall, commands }));
    world.restart();
    world.consume(2, wants(9), &[]);
    world.wait(20_000);
    assert!((1..=3).all(|seq| world.ledger.message(seq).is_some()));
}

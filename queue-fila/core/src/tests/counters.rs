//! What the leader counts.

use super::world::*;
use crate::*;

#[test]
fn each_fate_is_counted_once_and_a_stale_token_never() {
    let retry = Retry { max_attempts: Some(1), ..Policy::default().retry };
    let mut world = World::new(Policy { retry, visibility_timeout: 100, ..Policy::default() });
    world.fill(message("a"), 4);
    world.consume(1, Consumer { limit: Some(4), ..wants(4) }, &[]);
    let [acked, nacked, released, late] = std::array::from_fn(|_| world.take());
    world.settle(&acked, Action::Ack);
    world.settle(&acked, Action::Ack);
    world.settle(&nacked, nack());
    world.settle(&released, Action::Release);
    world.wait(200);
    world.settle(&late, nack());
    world.leader.start(1, Bulk::Redrive(None, Some(1)));
    world.settle_down();
    let main = Counters {
        enqueued: 4,
        acked: 1,
        nacked: 1,
        expired: 1,
        dead_lettered: 2,
        redriven: 1,
        ..Counters::default()
    };
    assert_eq!(world.leader.outputs().counters, [main, Counters::default()]);
}

#[test]
fn a_held_message_is_counted_once_however_many_windows_it_waits() {
    for by in [None, by_region()] {
        let throttles = vec![rule("t", 3, 100, by)];
        let mut world = World::new(Policy { throttles, ..Policy::default() });
        world.fill(regional("a", "eu"), 10);
        world.consume(1, wants(16), &[]);
        assert_eq!(world.leader.outputs().limited["t"], 7);
        world.fill(regional("a", "eu"), 2);
        assert_eq!(world.work_for(1000).len(), 12);
        assert_eq!(world.leader.outputs().limited["t"], 9);
        assert!(world.leader.outputs().wasted.is_empty());
    }
}

#[test]
fn tokens_are_wasted_by_a_slow_commit_and_by_a_consumer_that_leaves() {
    let throttles = vec![rule("t", 100, 1000, None)];
    let mut world = World::new(Policy { throttles, ..Policy::default() });
    world.fill(message("a"), 5);
    world.leader.consume(&world.ledger, 1, wants(2), &[], world.now);
    assert!(!world.propose() && world.grant() && world.propose() && world.apply());
    world.pass(500_000);
    world.settle_down();
    assert_eq!(world.leader.outputs().wasted["t"], 2);

    world.leader.consume(&world.ledger, 2, wants(3), &[], world.now);
    world.propose();
    world.leader.cancel(&world.ledger, 2, &[], world.now);
    world.settle_down();
    assert_eq!(world.leader.outputs().wasted["t"], 5);
}

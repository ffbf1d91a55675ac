//! Leases, their tokens, and consumers that come and go.

use super::world::*;
use crate::*;

fn eager() -> Policy {
    Policy { retry: Retry { max_attempts: None, backoff: 0, max_backoff: 0 }, ..Policy::default() }
}

fn attempts(world: &World, seq: Seq) -> u32 {
    world.ledger.message(seq).unwrap().attempts
}

#[test]
fn a_lease_rides_in_the_batch_of_its_enqueue_and_is_released_only_once_applied() {
    let mut world = World::new(Policy::default());
    world.consume(1, wants(1), &[]);
    world.leader.enqueue(&world.ledger, None, [Ok(message("a"))], world.now).unwrap();
    world.propose();
    assert!(matches!(world.log[0].commands[..], [Command::Enqueue(1, _), Command::Lease(1, _)]));
    assert!(world.leader.outputs().deliveries.is_empty());
    world.settle_down();
    assert_eq!(world.take().seq, 1);
}

#[test]
fn an_old_token_changes_nothing_and_an_ack_of_a_deleted_message_succeeds() {
    let mut world = World::new(eager());
    world.enqueue([message("a")]);
    world.consume(1, wants(2), &[]);
    let old = world.take();
    world.wait(30_000);
    let new = world.take();
    assert_eq!((new.seq, new.message.attempts), (1, 1));
    for action in [Action::Ack, nack(), Action::Extend(1), Action::Release] {
        assert!(!world.settle(&old, action));
    }
    assert!(world.settle(&new, Action::Ack) && world.settle(&old, Action::Ack));
    assert!(!world.settle(&new, nack()));
    assert!(
        !world.settle(&Delivery { seq: 2, ..new }, Action::Ack),
        "no such message was ever made"
    );
}

#[test]
fn a_stuck_consumer_gets_no_more_when_its_leases_run_out() {
    let mut world = World::new(eager());
    world.fill(message("a"), 5);
    world.consume(1, wants(1), &[]);
    let stuck = world.take();
    world.wait(300_000);
    assert!(world.inbox.is_empty());
    world.settle(&stuck, Action::Ack);
    let dropped = world.take();
    world.settle(&dropped, Action::Abandon);
    world.wait(29_999);
    assert!(world.inbox.is_empty());
    world.wait(1);
    assert_eq!((world.inbox.len(), attempts(&world, dropped.seq)), (1, 2));
}

#[test]
fn an_extended_lease_ends_later() {
    let mut world = World::new(eager());
    world.enqueue([message("a")]);
    world.consume(1, Consumer { lease: Some(100), ..wants(2) }, &[]);
    let first = world.take();
    world.wait(99);
    assert!(world.settle(&first, Action::Extend(500)));
    world.wait(499);
    assert!(world.inbox.is_empty());
    world.wait(1);
    assert_eq!(world.take().seq, 1);
}

#[test]
fn a_consumer_that_is_back_within_the_grace_keeps_what_it_lists() {
    let mut world = World::new(eager());
    world.fill(message("a"), 2);
    world.consume(1, wants(2), &[]);
    let (kept, _never_arrived) = (world.take(), world.take());
    world.leader.disconnect(&world.ledger, 1, world.now);
    world.wait(4999);
    assert_eq!(world.consume(1, wants(3), &[kept.lease.token, 7]), [7]);
    let again = world.take();
    assert_eq!((again.seq, again.message.attempts), (2, 0));
    world.wait(10_000);
    assert!(world.settle(&kept, Action::Ack));
}

#[test]
fn leases_fail_when_the_grace_ends_unless_they_are_detached() {
    let mut world = World::new(eager());
    world.fill(message("a"), 2);
    world.consume(1, wants(1), &[]);
    world.consume(2, Consumer { kind: LeaseKind::Detached, ..wants(1) }, &[]);
    [1, 2].into_iter().for_each(|id| world.leader.disconnect(&world.ledger, id, world.now));
    world.wait(5000);
    assert_eq!((attempts(&world, 1), attempts(&world, 2)), (1, 0));
    assert!(!world.leader.knows(1) && !world.leader.knows(2));
    world.wait(25_000);
    assert_eq!(attempts(&world, 2), 1);
}

#[test]
fn a_restart_keeps_leases_at_full_length_and_charges_nothing_for_those_it_cost() {
    let mut world = World::new(eager());
    world.fill(message("a"), 2);
    world.consume(1, wants(1), &[]);
    world.consume(2, wants(1), &[]);
    let (kept, _lost) = (world.take(), world.take());
    world.wait(29_000);
    world.restart();
    assert_eq!(world.consume(1, wants(2), &[kept.lease.token]), []);
    world.wait(5000);
    let again = world.take();
    assert_eq!((again.seq, again.message.attempts), (2, 0));
    world.wait(24_000);
    assert!(world.settle(&kept, Action::Ack));
}

#[test]
fn cancelling_returns_what_was_not_kept_at_no_cost() {
    let mut world = World::new(eager());
    world.fill(message("a"), 3);
    world.consume(1, wants(2), &[]);
    let kept = world.take();
    world.leader.cancel(&world.ledger, 1, &[kept.lease.token], world.now);
    world.settle_down();
    assert_eq!((attempts(&world, 2), world.obstacles()), (0, vec![(Obstacle::NoConsumer, 2)]));
    assert!(world.settle(&kept, Action::Ack) && !world.leader.knows(1));
}

#[test]
fn the_leases_of_a_large_consumer_fail_a_slice_at_a_time() {
    let mut world = World::new(Policy::default());
    world.fill(message("a"), 3000);
    world.consume(1, wants(3000), &[]);
    world.leader.disconnect(&world.ledger, 1, world.now);
    world.pass(5_000_000);
    assert!(world.propose());
    assert_eq!(world.log[0].commands.len(), 1024);
    world.settle_down();
    assert!(world.ledger.image().leases.is_empty() && !world.leader.knows(1));
}

#[test]
fn a_lease_ends_although_its_node_keeps_restarting() {
    let mut world = World::new(Policy::default());
    world.fill(message("a"), 1);
    world.consume(1, Consumer { lease: Some(60_000), kind: LeaseKind::Detached, ..wants(1) }, &[]);
    let (first, mut seconds) = (world.take(), 0);
    while world.ledger.image().leases.contains_key(&first.seq) {
        assert!(seconds < 100, "it is still leased");
        world.restart();
        world.wait(10_000);
        seconds += 10;
    }
    assert!(seconds >= 60, "it ended after {seconds} s");
}

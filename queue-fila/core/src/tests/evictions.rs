//! Takes without a session, late acks, retention, and purges that spare nothing.

use super::world::*;
use crate::*;

fn at_once(max_attempts: Option<u32>) -> Policy {
    Policy { retry: Retry { max_attempts, backoff: 0, max_backoff: 0 }, ..Policy::default() }
}

fn taking(count: u32, lease: Millis) -> Consumer {
    Consumer {
        kind: LeaseKind::Detached,
        limit: Some(count.into()),
        lease: Some(lease),
        ..wants(count)
    }
}

fn left(world: &World) -> Vec<Seq> {
    Side::BOTH
        .iter()
        .flat_map(|side| world.ledger.messages(*side).iter())
        .map(|(seq, _)| seq)
        .collect()
}

#[test]
fn a_detached_consumer_takes_once_and_is_forgotten_when_it_cancels() {
    let mut world = World::new(at_once(None));
    world.consume(1, taking(10, 1000), &[]);
    world.fill(message("a"), 2);
    world.fill(message("a"), 1);
    let taken = [world.take(), world.take()];
    assert!(world.inbox.is_empty());
    world.leader.cancel(&world.ledger, 1, &[taken[0].lease.token], world.now);
    world.settle_down();
    assert!(!world.leader.knows(1));
    assert_eq!(world.report(Side::Main).in_flight, 1);
    world.wait(1000);
    let attempts = [1, 2, 3].map(|seq| world.ledger.message(seq).unwrap().attempts);
    assert_eq!(attempts, [1, 0, 0]);
}

#[test]
fn a_message_remembers_its_first_lease() {
    let mut world = World::new(at_once(None));
    world.fill(message("a"), 1);
    world.wait(70);
    for id in 1..=3 {
        world.consume(id, taking(1, 10), &[]);
        let Delivery { lease, message, .. } = world.take();
        assert_eq!(message.first_leased_at().unwrap_or(lease.given_at()), START + 70);
        world.wait(20);
        world.restart();
    }
}

#[test]
fn a_late_discard_deletes_only_what_nobody_has() {
    let mut world = World::new(at_once(Some(2)));
    world.fill(message("a"), 3);
    world.consume(1, taking(2, 10), &[]);
    let (first, second) = (world.take(), world.take());
    world.wait(20);
    world.consume(2, taking(1, 10), &[]);
    assert_eq!(world.take().seq, first.seq);
    assert!(!world.settle(&first, Action::Discard), "it is leased again");
    assert!(!world.settle(&second, Action::Ack));
    assert!(world.settle(&second, Action::Discard));
    assert!(!world.settle(&Delivery { seq: 3, ..second }, Action::Discard), "it was never leased");
    world.wait(20);
    assert!(!world.settle(&first, Action::Discard), "it is a dead letter");
    assert_eq!(left(&world), [3, 1]);
}

#[test]
fn retention_deletes_by_age_whatever_a_message_is_doing() {
    let mut world = World::new(Policy { retention: Some(100), ..Policy::default() });
    world.enqueue([message("a"), Candidate { delay: Some(5000), ..message("a") }]);
    world.consume(1, wants(1), &[]);
    world.wait(50);
    world.fill(message("a"), 1);
    world.wait(49);
    assert_eq!(left(&world), [1, 2, 3]);
    world.wait(1);
    assert_eq!(left(&world), [3]);
    assert_eq!(world.inbox.len(), 1, "the consumer is still at work on the first");

    world.set_policy(Policy { retention: Some(1000), ..Policy::default() });
    world.wait(900);
    assert_eq!(left(&world), [3]);
    world.set_policy(Policy { retention: Some(500), ..Policy::default() });
    world.wait(0);
    assert_eq!(left(&world), [0; 0]);
    let first = world.take();
    assert!(world.settle(&first, Action::Ack));
}

#[test]
fn purging_all_takes_leased_messages_and_those_on_their_way_back() {
    let mut world = World::new(at_once(None));
    world.fill(message("a"), 3);
    world.consume(1, taking(2, 1000), &[]);
    let Delivery { seq, lease, .. } = world.take();
    assert!(world.leader.settle(&world.ledger, seq, lease.token, nack(), world.now));
    world.leader.start(7, Bulk::PurgeAll(Side::Main));
    world.settle_down();
    assert_eq!(world.leader.outputs().finished, [(7, 3)]);
    assert!(left(&world).is_empty() && world.leader.members().is_empty());
}

//! Leases under the rules of an SQS receive.

use super::world::*;
use crate::*;

fn at_once(max_attempts: Option<u32>) -> Policy {
    Policy { retry: Retry { max_attempts, backoff: 0, max_backoff: 0 }, ..Policy::default() }
}

fn grouped(name: &str) -> Candidate<Region> {
    Candidate { group: Some(name.as_bytes()[0].into()), ..message(name) }
}

impl World {
    /// A short poll, for leases of a second.
    fn poll(&mut self, kind: LeaseKind, count: u32) -> Vec<Delivery> {
        let (id, limit) = (self.ledger.image().serial + 1000, Some(count.into()));
        self.consume(id, Consumer { kind, limit, lease: Some(1000), ..wants(count) }, &[]);
        let taken: Vec<Delivery> = self.inbox.drain(..).collect();
        let keep: Vec<Token> = taken.iter().map(|one| one.lease.token).collect();
        self.leader.cancel(&self.ledger, id, &keep, self.now);
        taken
    }

    fn receive(&mut self, count: u32) -> Vec<Delivery> {
        self.poll(LeaseKind::Receive(0), count)
    }
}

#[test]
fn a_receive_fills_up_from_one_group_and_holds_it_until_all_are_settled() {
    let mut world = World::new(at_once(None));
    world.enqueue(["a", "b", "a", "a", "b", "a"].map(grouped));
    let first = world.receive(3);
    assert_eq!(seqs(&first), [1, 3, 4]);
    assert_eq!(seqs(&world.poll(LeaseKind::Detached, 10)), [2], "others get one of a group");
    world.restart();
    assert!(world.settle(&first[0], Action::Ack) && world.settle(&first[2], nack()));
    assert_eq!(world.receive(10), []);
    assert!(world.settle(&first[1], Action::Hide(0)));
    assert_eq!(seqs(&world.receive(10)), [3, 4, 6]);
    world.wait(1001);
    assert_eq!(seqs(&world.receive(10)), [2, 5, 3, 4, 6]);
}

#[test]
fn a_group_goes_along_only_as_far_as_delays_caps_and_throttles_allow() {
    let delayed = Candidate { delay: Some(500), ..grouped("a") };
    let capped = Policy { max_in_flight_per_key: Some(2), ..at_once(None) };
    let throttled = |by| Policy { throttles: vec![rule("t", 2, 500, by)], ..at_once(None) };
    for (policy, third) in [
        (at_once(None), delayed),
        (capped, grouped("a")),
        (throttled(None), grouped("a")),
        (throttled(Some(Selector::Key)), grouped("a")),
    ] {
        let mut world = World::new(policy);
        world.enqueue([grouped("a"), grouped("a"), third, grouped("a")]);
        let first = world.receive(10);
        assert_eq!(seqs(&first), [1, 2]);
        first.iter().for_each(|one| assert!(world.settle(one, Action::Ack)));
        world.wait(2000);
        assert_eq!(seqs(&world.receive(10))[0], 3);
    }
}

#[test]
fn a_repeated_receive_renews_the_same_leases_also_under_a_new_leader() {
    let mut world = World::new(at_once(None));
    world.enqueue(["a", "a", "b"].map(grouped));
    let tokens = |some: Vec<Delivery>| some.iter().map(|it| it.lease.token).collect::<Vec<_>>();
    let first = tokens(world.poll(LeaseKind::Receive(7), 2));
    for restarts in [false, true, false] {
        if restarts {
            world.restart();
        }
        world.wait(900);
        assert_eq!(tokens(world.poll(LeaseKind::Receive(7), 10)), first);
    }
    assert_eq!(seqs(&world.poll(LeaseKind::Receive(8), 10)), [3]);
    world.wait(1001);
    assert!(tokens(world.poll(LeaseKind::Receive(7), 10)).iter().all(|it| !first.contains(it)));
}

#[test]
fn a_late_token_hides_a_message_and_ends_a_receive_but_no_other_lease() {
    let mut world = World::new(at_once(None));
    world.fill(message("a"), 1);
    let late = world.receive(1).remove(0);
    world.wait(1001);
    assert!(!world.settle(&late, Action::Extend(500)));
    assert!(world.settle(&late, Action::Hide(500)));
    world.wait(499);
    assert_eq!(world.receive(1), []);
    world.wait(2);
    assert_eq!(world.receive(1).len(), 1);

    assert!(world.settle(&late, Action::Hide(0)));
    let native = world.poll(LeaseKind::Detached, 1).remove(0);
    assert!(world.settle(&late, Action::Hide(0)) && !world.settle(&late, Action::Discard));
    assert_eq!(world.receive(1), []);
    assert!(world.settle(&native, Action::Ack));
    assert!(!world.settle(&late, Action::Hide(500)));
}

#[test]
fn after_its_last_receive_a_message_dies_only_when_its_turn_comes_again() {
    let mut world = World::new(at_once(Some(1)));
    world.fill(message("a"), 2);
    let taken = world.receive(2);
    world.wait(5000);
    assert!(world.settle(&taken[0], Action::Discard));
    assert!(world.ledger.messages(Side::Dead).is_empty());
    assert_eq!(world.poll(LeaseKind::Detached, 1), []);
    let cause = world.ledger.message(2).and_then(Message::cause).unwrap();
    assert_eq!((cause.reason, cause.attempts), (Reason::LeaseExpired, 1));
}

#[test]
fn forgotten_idempotency_keys_are_new_again() {
    let mut world = World::new(Policy::default());
    let keyed = |number: u16| {
        let fingerprint = std::array::from_fn(|at| number.to_le_bytes()[at % 2]);
        Candidate { fingerprint: Some(fingerprint), ..message("a") }
    };
    world.enqueue((0..5000).map(keyed));
    world.leader.start(1, Bulk::Forget);
    world.enqueue([keyed(5000)]);
    let admissions = world.enqueue([0, 4999, 5000].map(keyed));
    assert_eq!(
        admissions,
        [Admission::Added(5002), Admission::Added(5003), Admission::Duplicate(5001)]
    );
}

//! From enqueue to deletion: repeats, caps, delays, retries, dead letters and ordering.

use super::world::*;
use crate::{Admission::*, *};

fn in_group(group: u64) -> Candidate<Region> {
    Candidate { group: Some(group), ..message("a") }
}

fn once(fingerprint: u8) -> Candidate<Region> {
    Candidate { fingerprint: Some([fingerprint; 16]), ..message("a") }
}

#[test]
fn a_repeated_request_gets_its_first_answer_whether_or_not_that_is_applied() {
    let mut world = World::new(Policy::default());
    let send = |world: &mut World, number, oldest| {
        let messages = [Ok(message("a")), Err(Refusal::Script), Ok(message("b"))];
        world.leader.enqueue(
            &world.ledger,
            Some(Sequence { producer: 9, number, oldest }),
            messages,
            world.now,
        )
    };
    let first = Ok(vec![Added(1), Refused(Refusal::Script), Added(2)]);
    assert_eq!(send(&mut world, 2, 1), Err(Misordered::Gap));
    assert_eq!(send(&mut world, 1, 1), first);
    assert_eq!(send(&mut world, 1, 1), first);
    world.settle_down();
    world.restart();
    assert_eq!(send(&mut world, 1, 1), first);
    assert_eq!(send(&mut world, 3, 1), Err(Misordered::Gap));
    assert_eq!(send(&mut world, 3, 3).unwrap()[0], Added(3));
    world.settle_down();
    assert_eq!(send(&mut world, 2, 1), Err(Misordered::Stale));
    world.wait(16 * 60_000);
    assert!(world.ledger.image().producers.is_empty());
}

#[test]
fn an_idempotency_key_holds_for_its_window_even_after_the_ack() {
    let mut world = World::new(Policy { dedup_window: 1000, ..Policy::default() });
    world.consume(1, wants(9), &[]);
    assert_eq!(world.enqueue([once(1), once(2), once(1)]), [Added(1), Added(2), Duplicate(1)]);
    world.work(2);
    world.wait(999);
    world.restart();
    assert_eq!(world.enqueue([once(1)]), [Duplicate(1)]);
    world.wait(1);
    assert_eq!(world.enqueue([once(1)]), [Added(3)]);
    world.wait(20_000);
    assert!(world.ledger.image().seen.is_empty());
}

#[test]
fn backlog_caps_refuse_only_what_is_over_them() {
    let mut world = World::new(Policy {
        max_backlog: Some(3),
        max_backlog_per_key: Some(2),
        ..Policy::default()
    });
    assert_eq!(
        world.enqueue(["a", "a", "a", "b", "c"].map(message)),
        [Added(1), Added(2), Refused(Refusal::KeyFull), Added(3), Refused(Refusal::QueueFull)]
    );
}

#[test]
fn a_delay_holds_only_its_message_and_a_clock_step_is_noticed_within_the_recheck() {
    let mut world = World::new(Policy::default());
    world.consume(1, Consumer { lease: Some(1 << 30), ..wants(9) }, &[]);
    world.enqueue([Candidate { delay: Some(60_000), ..message("a") }, message("a")]);
    assert_eq!(seqs(&world.work(9)), [2]);
    assert_eq!(world.leader.idle_for(&world.ledger, 100_000), Some(100_000));
    world.wait(60_000);
    assert_eq!(world.obstacles(), [(Obstacle::Delay, 1)]);
    world.wait(1);
    assert_eq!(seqs(&world.work(9)), [1]);
    assert_eq!(world.leader.idle_for(&world.ledger, 100_000), None);
}

#[test]
fn a_ttl_buries_or_deletes() {
    for (delete_expired, dead) in [(false, 2), (true, 0)] {
        let mut world = World::new(Policy { ttl: Some(500), delete_expired, ..Policy::default() });
        world.enqueue([
            message("a"),
            Candidate { delay: Some(900), ..message("a") },
            Candidate { ttl: Some(9000), ..message("a") },
        ]);
        world.wait(501);
        assert_eq!((world.report(Side::Main).waiting, world.report(Side::Dead).waiting), (1, dead));
        let mut causes =
            world.ledger.messages(Side::Dead).iter().map(|(_, one)| one.cause().unwrap().reason);
        assert!(causes.all(|reason| reason == Reason::TtlExpired));
    }
}

#[test]
fn a_dead_letter_keeps_its_last_error_whatever_ended_it() {
    for (ttl, reason) in [(Some(500), Reason::TtlExpired), (None, Reason::LeaseExpired)] {
        let retry = Retry { max_attempts: Some(2), ..Policy::default().retry };
        let mut world = World::new(Policy { ttl, retry, ..Policy::default() });
        world.enqueue([message("a")]);
        world.consume(1, wants(1), &[]);
        let delivery = world.take();
        world.settle(&delivery, nack());
        world.restart();
        world.consume(1, wants(1), &[]);
        world.wait(40_000);
        let cause = world.ledger.message(1).unwrap().cause().unwrap();
        assert_eq!((cause.reason, cause.error.as_deref()), (reason, Some("boom")));
    }
}

#[test]
fn dead_letters_count_toward_the_caps_and_are_redriven_past_them_with_a_fresh_ttl() {
    let caps = Policy { max_backlog: Some(3), max_backlog_per_key: Some(2), ..Policy::default() };
    let mut world = World::new(Policy { ttl: Some(500), ..caps });
    world.enqueue(["a", "a"].map(message));
    world.wait(9000);
    let moved = Candidate { redriven: true, ..message("a") };
    assert_eq!(
        world.enqueue([message("a"), message("b"), message("b"), message("a"), moved]),
        [
            Refused(Refusal::KeyFull),
            Added(3),
            Refused(Refusal::QueueFull),
            Refused(Refusal::KeyFull),
            Added(4)
        ]
    );
    world.leader.start(1, Bulk::Redrive(None, None));
    world.wait(500);
    assert_eq!(world.report(Side::Main).waiting, 4);
    world.wait(1);
    assert_eq!(world.report(Side::Dead).waiting, 4);
}

#[test]
fn a_delay_must_end_before_the_ttl_and_the_retention() {
    let policy = Policy { ttl: Some(100), retention: Some(300), ..Policy::default() };
    assert_eq!(
        [policy.check_delay(99, None), policy.check_delay(299, Some(900))],
        [Ok(()), Ok(())]
    );
    let late =
        [(100, None, "queue's TTL"), (50, Some(50), "its TTL"), (300, Some(900), "retention")];
    for (delay, ttl, cause) in late {
        assert!(policy.check_delay(delay, ttl).unwrap_err().contains(cause));
    }
}

#[test]
fn a_message_that_always_fails_backs_off_and_dies_after_exactly_its_attempts() {
    let mut world = World::new(Policy::default());
    world.enqueue([message("a")]);
    world.consume(1, wants(1), &[]);
    for backoff in [1000, 2000, 4000, 8000] {
        let delivery = world.take();
        world.settle(&delivery, nack());
        world.wait(backoff * 3 / 4);
        assert!(world.inbox.is_empty());
        world.wait(backoff / 2 + 1);
    }
    let last = world.take();
    world.settle(&last, nack());
    let cause =
        Cause { reason: Reason::Nack, attempts: 5, at: world.now.wall, error: Some("boom".into()) };
    assert_eq!(world.ledger.message(1).unwrap().cause(), Some(&cause));

    world.leader.start(7, Bulk::Redrive(None, None));
    world.settle_down();
    assert_eq!(world.leader.outputs().finished, [(7, 1)]);
    let again = world.take();
    assert_eq!((again.seq, again.message.attempts, again.message.cause()), (1, 0, None));
}

#[test]
fn a_verdict_overrides_the_retry_policy_and_its_absence_does_not() {
    let retry = Retry { max_attempts: Some(1), backoff: 0, max_backoff: 0 };
    let mut world = World::new(Policy { ask_on_failure: true, retry, ..Policy::default() });
    world.enqueue([message("a")]);
    world.consume(1, wants(1), &[]);
    for verdict in [Some(Verdict::Retry(Some(50))), None] {
        let delivery = world.take();
        world.settle(&delivery, nack());
        let failure = world.leader.outputs().failures.pop().unwrap();
        world.leader.judge(&world.ledger, failure, verdict, world.now);
        world.wait(51);
    }
    assert_eq!(world.ledger.message(1).unwrap().cause().unwrap().attempts, 2);
}

#[test]
fn a_dead_letter_that_fails_stays_a_dead_letter() {
    let mut world = World::new(Policy { ttl: Some(1), ..Policy::default() });
    world.enqueue([message("a")]);
    world.wait(2);
    world.consume(1, Consumer { side: Side::Dead, ..wants(1) }, &[]);
    for _ in 0..10 {
        let delivery = world.take();
        world.settle(&delivery, Action::Nack { delay: Some(0), error: None });
    }
    assert_eq!(world.take().message.cause().unwrap().reason, Reason::TtlExpired);
}

#[test]
fn purge_and_redrive_go_by_key_and_count_and_leave_leases_alone() {
    let mut world = World::new(Policy::default());
    world.enqueue((0..6000).map(|n| Candidate { ttl: Some(1), ..message(["a", "b"][n % 2]) }));
    world.wait(2);
    world.consume(1, wants(1), &[]);
    for (id, bulk) in [
        Bulk::Redrive(Some(key("b")), Some(2000)),
        Bulk::Purge(Side::Dead, Some(key("a"))),
        Bulk::Purge(Side::Main, None),
    ]
    .into_iter()
    .enumerate()
    {
        world.leader.start(id as u64, bulk);
        world.settle_down();
    }
    assert_eq!(world.leader.outputs().finished, [(0, 2000), (1, 3000), (2, 1999)]);
    assert_eq!(world.ledger.largest_keys(Side::Dead, 10), [(key("b"), 1000, 0)]);
    assert_eq!(world.ledger.largest_keys(Side::Main, 10), [(key("b"), 0, 1)]);
}

#[test]
fn a_retry_holds_its_ordering_group_and_no_other() {
    let mut world = World::new(Policy::default());
    world.enqueue([1, 1, 2, 2].map(in_group));
    world.consume(1, wants(9), &[]);
    let first = world.take();
    world.settle(&first, Action::Nack { delay: Some(100), error: None });
    assert_eq!(seqs(&world.work(9)), [3, 4]);
    world.restart();
    world.consume(1, wants(9), &[]);
    assert_eq!(world.obstacles(), [(Obstacle::Ordering, 1), (Obstacle::Delay, 1)]);
    world.wait(101);
    assert_eq!(seqs(&world.work(9)), [1, 2]);
}

#[test]
fn a_backlog_cap_is_exact_and_cheap_while_the_ledger_is_ahead_of_the_leader() {
    let mut world = World::new(Policy { max_backlog_per_key: Some(40_000), ..Policy::default() });
    let many = |count| std::iter::repeat_n(message("a"), count);
    world.leader.enqueue(&world.ledger, None, many(20_000).map(Ok), world.now).unwrap();
    assert!(world.propose() && world.apply());
    let last = world.enqueue(many(20_001)).split_off(19_999);
    assert_eq!(last, [Admission::Added(40_000), Admission::Refused(Refusal::KeyFull)]);
}

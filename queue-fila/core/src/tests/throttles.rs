//! Limits, ceilings, and who gets the tokens.

use super::world::*;
use crate::*;

fn throttled(rules: impl Into<Vec<Rule>>) -> Policy {
    Policy { throttles: rules.into(), ..Policy::default() }
}

#[track_caller]
fn assert_within(deliveries: &[Delivery], count: usize, window: Millis) {
    assert!(deliveries.windows(count + 1).all(|run| run[count].at - run[0].at >= window));
}

fn draw(name: &str, count: u32) -> Draw {
    let shared = [Bucket { throttle: name.into(), key: "".into() }].into_iter().collect();
    let wants = vec![Want { class: Class::default(), cost: 1, count, unused: None }];
    Draw { shared, wants, lease: LEASE * 1000, ..Draw::default() }
}

#[test]
fn every_limit_holds_and_the_tightest_is_reached() {
    let limits = vec![Limit { count: 10, window: 100 }, Limit { count: 50, window: 1000 }];
    let mut world = World::new(throttled([Rule { limits, ..rule("t", 0, 0, None) }]));
    world.fill(message("a"), 1000);
    world.consume(1, wants(4), &[]);
    let done = world.work_for(10 * (1000 + LEASE));
    assert_within(&done, 10, 100);
    assert_within(&done, 50, 1000);
    assert_eq!(done.len(), 500);
    assert!(done.iter().all(|one| one.message.attempts == 0));
}

#[test]
fn a_full_bucket_holds_no_other_even_within_one_key() {
    let mut world = World::new(throttled([rule("t", 2, 60_000, by_region())]));
    world.fill(regional("a", "eu"), 1000);
    world.enqueue([regional("a", "us"), message("a"), message("b"), message("c")]);
    world.consume(1, wants(1), &[]);
    let mut done = seqs(&world.work(9));
    done.sort_unstable();
    assert_eq!(done, [1, 2, 1001, 1003, 1004], "those without the header share a bucket");
    assert_eq!(world.obstacles(), [(Obstacle::Throttle("t".into()), 999)]);
    assert_eq!(world.grantor.usage("t", world.now.mono), Usage { active: 3, at_limit: 2 });
}

#[test]
fn a_new_keyed_throttle_indexes_the_backlog_and_may_let_the_keyless_go() {
    let mut world = World::new(Policy::default());
    world.fill(regional("a", "eu"), 50);
    world.fill(message("a"), 50);
    world.set_policy(throttled([Rule { skip_missing: true, ..rule("t", 1, 60_000, by_region()) }]));
    assert_eq!(world.obstacles(), [(Obstacle::Indexing, 100)]);
    world.consume(1, wants(8), &[]);
    assert_eq!(world.work(100).len(), 51);
}

#[test]
fn a_delivery_draws_from_all_its_buckets_or_none() {
    let mut world = World::new(throttled([
        rule("all", 5, 60_000, None),
        rule("each", 1, 60_000, Some(Selector::Key)),
    ]));
    world.fill(message("a"), 100);
    world.consume(1, wants(50), &[]);
    world.enqueue(["b", "c", "d", "e", "f"].map(message));
    assert_eq!(seqs(&world.work(50)), [1, 101, 102, 103, 104]);
}

#[test]
fn weights_and_newcomers_hold_behind_a_shared_or_keyed_bucket() {
    for by in [None, by_region()] {
        let mut world = World::new(Policy { quantum: 10, ..throttled([rule("t", 5, 10, by)]) });
        world.fill(Candidate { weight: Some(3), ..regional("a", "eu") }, 2000);
        world.fill(regional("b", "eu"), 2000);
        world.consume(1, wants(16), &[]);
        let done = world.work_for(400 * (10 + LEASE));
        assert_eq!(done.len(), 2000);
        assert!((1470..=1530).contains(&count_of(&done, "a")), "{}", count_of(&done, "a"));
        world.enqueue([regional("new", "eu")]);
        assert_eq!(count_of(&world.work_for(2 * (10 + LEASE)), "new"), 1);
    }
}

#[test]
fn tenants_share_each_window_of_a_slow_throttle() {
    for (by, limit) in [(None, 20), (by_region(), 20), (None, 1), (by_region(), 1)] {
        let mut world = World::new(throttled([rule("t", limit, 5 * u64::from(limit), by)]));
        world.fill(regional("first", "eu"), 2000);
        world.consume(1, wants(256), &[]);
        let mut work = |second: usize, count: usize| {
            world.fill(Candidate { weight: Some(3), ..regional("second", "eu") }, second);
            let mut done = Vec::new();
            while done.len() < count {
                done.extend(world.work_for(1));
            }
            done
        };
        work(0, 60);
        let done = work(1000, 400);
        for part in done.chunks_exact(40) {
            let second = count_of(part, "second");
            assert!((20..=34).contains(&second), "{second} of 40 at a limit of {limit}");
        }
        assert!((236..=244).contains(&count_of(&done[80..400], "second")));
    }
}

#[test]
fn a_queue_that_was_denied_asks_again_once_the_tokens_that_are_out_have_been_settled() {
    let mut grantor = Grantor::new(1);
    grantor.declare("t".into(), terms(&rule("t", 5, 3_600_000, None)));
    let first = draw("t", 5);
    let stamp = grantor.draw(1, &first, 0).stamp;
    let wait = grantor.draw(2, &first, 1000).rooms[0].wait;
    assert!(wait < 4_000_000, "{wait}");
    assert!(grantor.draw(2, &first, 1000 + wait).rooms[0].wait > 3_000_000_000);

    let refunds = vec![Refund { buckets: first.shared.clone(), cost: 1, count: 3, stamp }];
    assert_eq!(grantor.draw(1, &Draw { refunds, ..first }, 5_000_000).granted, [3]);
}

#[test]
fn a_token_that_runs_out_during_a_slow_commit_is_replaced() {
    let mut world = World::new(throttled([rule("t", 1, 1000, None)]));
    world.fill(message("a"), 2);
    world.leader.consume(&world.ledger, 1, wants(1), &[], world.now);
    assert!(!world.propose() && world.grant() && world.propose() && world.apply());
    world.pass(500_000);
    world.land();
    assert!(world.inbox.is_empty());
    world.settle_down();
    let done = world.work_for(1100);
    assert_eq!(done.iter().map(|one| one.at - START).collect::<Vec<_>>(), [500, 1500 + LEASE]);
}

#[test]
fn raising_a_limit_takes_effect_at_once() {
    let mut world = World::new(throttled([rule("t", 1, 3_600_000, Some(Selector::Key))]));
    world.fill(message("a"), 9);
    world.consume(1, wants(9), &[]);
    world.set_policy(throttled([rule("t", 4, 3_600_000, Some(Selector::Key))]));
    assert_eq!(world.work_for(10).len(), 4);
}

#[test]
fn queues_that_share_a_bucket_take_turns_whoever_asks_first() {
    let mut grantor = Grantor::new(1);
    grantor.declare("t".into(), terms(&rule("t", 1, 80, None)));
    let mut granted = [0, 0];
    for now in (0..2_000_000).step_by(1000) {
        (0..2).for_each(|queue| {
            granted[queue] += grantor.draw(queue as u64, &draw("t", 1), now).granted[0]
        });
    }
    assert_eq!(granted, [11, 9], "after the first two, they alternate");
}

#[test]
fn a_new_grantor_waits_out_short_windows_and_counts_the_commits_of_long_ones() {
    let mut grantor = Grantor::new(2);
    grantor.inherit("short".into(), terms(&rule("short", 5, 1000, None)), 0);
    grantor.inherit("long".into(), terms(&rule("long", 5, 60_000, None)), 0);
    grantor.declare("new".into(), terms(&rule("new", 5, 1000, None)));
    let bucket = Bucket { throttle: "long".into(), key: "".into() };
    grantor.inherit_grant(&bucket, 3, -59_000, 0);

    let mut ask = |name, now| grantor.draw(1, &draw(name, 9), now);
    assert_eq!(
        [ask("short", 0), ask("new", 0)].map(|grant| (grant.granted[0], grant.to_commit)),
        [(0, vec![]), (5, vec![])]
    );
    assert_eq!(ask("long", 0).to_commit, [(bucket, 2)]);
    assert_eq!([1_019_999, 1_020_000].map(|now| ask("short", now).granted[0]), [0, 5]);
    assert_eq!(ask("long", 1_020_000).granted, [3]);
}

#[test]
fn an_empty_bucket_is_freed() {
    let mut grantor = Grantor::new(1);
    grantor.declare("t".into(), terms(&rule("t", 5, 1000, None)));
    grantor.draw(1, &draw("t", 1), 0);
    assert_eq!(grantor.sweep(1_000_000), Some(1_020_000));
    assert_eq!(grantor.sweep(1_020_000), None);
}

#[test]
fn a_purge_takes_the_messages_that_wait_for_an_answer_from_the_grantor() {
    let mut world = World::new(throttled([rule("t", 1, 60_000, None)]));
    world.fill(message("a"), 9);
    world.leader.consume(&world.ledger, 1, wants(5), &[], world.now);
    assert!(!world.propose() && world.leader.is_drawing(Side::Main));
    world.leader.start(7, Bulk::Purge(Side::Main, None));
    world.settle_down();
    assert_eq!(world.leader.outputs().finished, [(7, 9)]);
    assert!(world.inbox.is_empty() && world.ledger.messages(Side::Main).is_empty());
}

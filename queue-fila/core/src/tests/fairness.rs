//! Whose turn it is.

use super::world::*;
use crate::*;

fn weighted(name: &str, weight: u16) -> Candidate<Region> {
    Candidate { weight: Some(weight), ..message(name) }
}

#[test]
fn backlogged_keys_share_by_weight_oldest_first() {
    let mut world = World::new(Policy { quantum: 10, ..Policy::default() });
    for (name, weight) in [("a", 5), ("b", 3), ("c", 1)] {
        world.fill(weighted(name, weight), 1000);
    }
    world.consume(1, wants(7), &[]);
    let done = world.work(900);
    assert_eq!(["a", "b", "c"].map(|name| count_of(&done, name)), [500, 300, 100]);
    assert!(
        done.iter().filter(|one| one.message.key == key("b")).map(|one| one.seq).eq(1001..=1300)
    );
}

#[test]
fn a_weight_is_the_last_one_given_and_outlives_an_empty_spell_and_a_restart() {
    let mut world = World::new(Policy { quantum: 10, ..Policy::default() });
    world.enqueue([weighted("a", 9), weighted("a", 3)]);
    world.leader.start(1, Bulk::Purge(Side::Main, None));
    world.settle_down();
    world.fill(message("a"), 500);
    world.fill(message("b"), 500);
    world.restart();
    world.consume(1, wants(1), &[]);
    assert_eq!(count_of(&world.work(400), "a"), 300);
}

#[test]
fn a_newcomer_does_not_wait_out_the_turns_of_backlogged_keys() {
    let mut world = World::new(Policy::default());
    (0..20).for_each(|tenant| world.fill(message(&format!("old{tenant}")), 2000));
    world.consume(1, wants(1), &[]);
    world.work(10);
    world.enqueue([message("new")]);
    assert_eq!(count_of(&world.work(2), "new"), 1);

    (0..5).for_each(|tenant| world.fill(message(&format!("new{tenant}")), 20));
    let done = world.work(201);
    assert!((0..5).all(|tenant| count_of(&done, &format!("new{tenant}")) == 20));
}

#[test]
fn a_stream_of_new_keys_leaves_the_backlog_half() {
    let mut world = World::new(Policy::default());
    world.fill(message("old"), 1000);
    world.enqueue((0..1000).map(|tenant| message(&tenant.to_string())));
    world.consume(1, wants(1), &[]);
    assert_eq!(count_of(&world.work(1000), "old"), 500);
}

#[test]
fn a_key_that_stays_just_short_of_a_backlog_still_gets_only_its_share() {
    let mut world = World::new(Policy { quantum: 10, ..Policy::default() });
    (0..9).for_each(|tenant| world.fill(message(&format!("old{tenant}")), 500));
    world.fill(message("sly"), 5);
    world.consume(1, wants(1), &[]);
    let mut served = 0;
    for _ in 0..2000 {
        if count_of(&world.work(1), "sly") == 1 {
            served += 1;
            world.enqueue([message("sly")]);
        }
    }
    assert!((190..=240).contains(&served), "{served}");
}

/// Eight workers on jobs of 2 s, part of the way through these backlogs.
fn busy(weights: &[u16]) -> World {
    let mut world = World::new(Policy::default());
    for (tenant, weight) in weights.iter().enumerate() {
        world.fill(weighted(&format!("old{tenant}"), *weight), 4000);
    }
    world.consume(1, wants(8), &[]);
    world.work_slowly(60, 250);
    world
}

/// How many leases it takes until a new burst has all of its own.
fn leases_until_done(world: &mut World, burst: Candidate<Region>, size: usize) -> usize {
    let (key, mut left) = (burst.key.clone(), size);
    world.fill(burst, size);
    let leases = (1..).find(|_| {
        world.work_slowly(1, 250);
        left -= usize::from(world.inbox.back().unwrap().message.key == key);
        left == 0
    });
    leases.unwrap()
}

fn runs(done: &[Delivery]) -> Vec<usize> {
    done.chunk_by(|a, b| a.message.key == b.message.key).map(<[_]>::len).collect()
}

#[test]
fn behind_slow_jobs_a_burst_of_any_size_has_its_head_start_and_then_its_share() {
    for (others, size) in
        [1, 5].into_iter().flat_map(|n| [1, 31, 32, 33, 34, 200].map(|size| (n, size)))
    {
        let took = leases_until_done(&mut busy(&vec![1; others]), message("new"), size);
        let expected = 2 * size.min(32) + (others + 1) * size.saturating_sub(32);
        assert!(took.abs_diff(expected) <= others + 1, "{size} behind {others} took {took}");
    }
}

#[test]
fn a_heavy_burst_has_its_share_from_its_first_message() {
    assert!((43..=45).contains(&leases_until_done(&mut busy(&[1]), weighted("new", 10), 40)));
}

#[test]
fn a_newcomer_is_among_the_next_two_beside_a_heavy_key_or_other_head_starts() {
    let mut world = busy(&[1000]);
    assert!(leases_until_done(&mut world, message("new"), 1) <= 2);
    assert!(leases_until_done(&mut world, message("new"), 20) <= 40);
    (0..20).for_each(|tenant| world.fill(message(&format!("large{tenant}")), 100));
    world.work_slowly(100, 250);
    assert!(leases_until_done(&mut world, message("newer"), 1) <= 4);
}

#[test]
fn bursts_that_start_together_share_by_weight_at_once_and_a_small_one_overtakes_them() {
    for weights in [[1, 3], [3, 1], [1000, 1000], [1, 9]] {
        let mut world = World::new(Policy::default());
        world.fill(weighted("a", weights[0]), 200);
        world.fill(weighted("b", weights[1]), 200);
        world.fill(message("small"), 10);
        world.consume(1, wants(100), &[]);
        let done = world.work_slowly(130, 250);
        assert_eq!(count_of(&done[..20], "small"), 10);
        let share = 120 * usize::from(weights[0]) / usize::from(weights[0] + weights[1]);
        assert!(count_of(&done, "a").abs_diff(share) <= 3, "{weights:?}: {}", count_of(&done, "a"));
    }
}

#[test]
fn a_turn_is_the_quantum_when_jobs_are_fast_and_shrinks_as_they_slow_down() {
    let mut world = World::new(Policy::default());
    world.fill(weighted("a", 2), 20_000);
    world.fill(message("b"), 10_000);
    world.consume(1, wants(8), &[]);
    world.work(3000);
    assert_eq!(runs(&world.work(6500)), [2000, 1000, 2000, 1000, 500]);
    world.work_slowly(3000, 1);
    let rounds = runs(&world.work_slowly(1000, 1));
    assert!((15..=25).contains(&rounds.len()), "a second had the turns {rounds:?}");
    world.work_slowly(100, 250);
    assert!(runs(&world.work_slowly(100, 250)).into_iter().all(|run| run <= 2));
}

#[test]
fn a_key_that_had_a_long_turn_just_before_a_slowdown_does_not_wait_out_as_long_a_one() {
    let mut world = World::new(Policy::default());
    ["a", "b"].into_iter().for_each(|name| world.fill(message(name), 5000));
    world.consume(1, wants(1), &[]);
    world.work(3000);
    assert!(runs(&world.work_slowly(200, 2000)).into_iter().all(|run| run <= 40));
}

#[test]
fn one_small_burst_after_another_gets_only_its_share_in_the_long_run() {
    let mut world = busy(&[1; 9]);
    let leases: Vec<usize> =
        (0..40).map(|_| leases_until_done(&mut world, message("sly"), 20)).collect();
    assert!(leases[..6].iter().all(|took| *took <= 40), "{leases:?}");
    assert!((3960..=4040).contains(&leases[20..].iter().sum::<usize>()), "{leases:?}");
}

#[test]
fn weights_hold_where_each_key_has_one_message_ready_at_a_time() {
    let mut world = World::new(Policy::default());
    for (group, weight) in (0..).zip([3, 1, 1, 1, 1, 1, 1, 1]) {
        world.fill(Candidate { group: Some(group), ..weighted(&group.to_string(), weight) }, 4000);
    }
    world.consume(1, wants(1), &[]);
    world.work_slowly(3000, 250);
    assert!((1485..=1515).contains(&count_of(&world.work_slowly(5000, 250), "0")));
}

#[test]
fn a_raised_weight_shortens_the_wait_that_its_key_is_in() {
    let mut world = busy(&[1000, 1]);
    world.enqueue([weighted("old1", 1000)]);
    assert!((44..=48).contains(&count_of(&world.work_slowly(100, 250), "old1")));
}

#[test]
fn a_capped_or_paused_key_steps_aside_and_comes_back() {
    let paused_keys = [key("paused")].into();
    let mut world =
        World::new(Policy { max_in_flight_per_key: Some(2), paused_keys, ..Policy::default() });
    for name in ["paused", "a", "b"] {
        world.fill(message(name), 50);
    }
    world.consume(1, wants(100), &[]);
    assert_eq!(seqs(world.inbox.make_contiguous()), [51, 101, 52, 102]);
    assert_eq!(world.obstacles(), [(Obstacle::KeyPaused, 50), (Obstacle::InFlightCap, 96)]);
    world.work(1);
    assert_eq!(seqs(world.inbox.make_contiguous()), [101, 52, 102, 53]);

    world.set_policy(Policy { paused: true, ..Policy::default() });
    world.settle_down();
    assert_eq!(world.obstacles(), [(Obstacle::Paused, 145)]);
    world.set_policy(Policy::default());
    assert_eq!(world.work(usize::MAX).len(), 149);
}

#[test]
fn consumers_share_the_work_and_get_no_more_than_they_asked_for() {
    let mut world = World::new(Policy::default());
    world.consume(1, wants(3), &[]);
    world.consume(2, Consumer { limit: Some(2), ..wants(10) }, &[]);
    world.fill(message("a"), 10);
    let holders: Vec<_> = world.inbox.iter().map(|one| one.lease.holder).collect();
    assert_eq!(holders, [1, 2, 1, 2, 1]);
    assert_eq!(world.obstacles(), [(Obstacle::NoCredit, 5)]);
    assert_eq!(world.work(usize::MAX).iter().filter(|one| one.lease.holder == 2).count(), 2);
}

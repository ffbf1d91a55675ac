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
    assert!((190..=220).contains(&served), "{served}");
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
    assert_eq!(seqs(world.inbox.make_contiguous()), [51, 52, 101, 102]);
    assert_eq!(world.obstacles(), [(Obstacle::KeyPaused, 50), (Obstacle::InFlightCap, 96)]);
    world.work(1);
    assert_eq!(seqs(world.inbox.make_contiguous()), [52, 101, 102, 53]);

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

//! Following and steering one job, priorities, replacements and holds.

use super::world::*;
use crate::{JobState::*, *};

const KEEP: Millis = 60_000;

impl World {
    fn steer(&mut self, seq: Seq, steer: Steer) -> Result<(), Unsteerable> {
        let steered = self.leader.steer(&self.ledger, seq, steer, self.now);
        self.settle_down();
        steered
    }

    fn state(&self, seq: Seq) -> Option<JobState> {
        self.ledger.job(seq, self.now.wall).map(|job| job.state)
    }

    fn obstacles_of(&mut self, seq: Seq) -> Vec<Obstacle> {
        self.leader.obstacles_of(&self.ledger, seq, self.now)
    }
}

fn replacing(name: &str, key: u8) -> Candidate<Region> {
    job(name, JobFields { replace_key: Some([key; 16]), ..JobFields::default() })
}

#[test]
fn each_way_to_end_is_kept_for_the_queues_time() {
    let mut world =
        World::new(Policy { keep_results: KEEP, delete_expired: true, ..Policy::default() });
    world.fill(message("a"), 2);
    world.consume(1, Consumer { limit: Some(2), ..wants(2) }, &[]);
    let (first, second) = (world.take(), world.take());
    world.enqueue([message("a"), replacing("a", 1), replacing("a", 1)]);
    world.enqueue([Candidate { ttl: Some(5), ..message("a") }]);
    let result = Some(Box::default());
    assert!(world.settle(&first, Action::Complete { result, cost: None }));
    assert!(world.settle(&second, Action::Reject(Some("bad".into()))));
    assert_eq!(world.steer(3, Steer::Cancel(1)), Ok(()));
    world.wait(10);
    Side::BOTH.into_iter().for_each(|side| world.leader.start(0, Bulk::Purge(side, None)));
    world.settle_down();
    world.restart();

    let states = [1, 2, 3, 4, 5, 6].map(|seq| world.state(seq).unwrap());
    assert_eq!(states, [Succeeded, Dead, Cancelled, Replaced, Purged, Expired]);
    let job = |seq| world.ledger.job(seq, world.now.wall).unwrap();
    assert_eq!((job(1).attempt, job(1).result.is_some(), job(2).attempt), (1, true, 1));
    assert_eq!(world.ledger.job_numbers(Some(Dead), 2, 3), [2, 3, 4]);
    assert_eq!(world.ledger.live_bytes(), 65);
    world.wait(KEEP);
    assert_eq!(world.state(1), None);
    world.wait(KEEP);
    assert_eq!((world.ledger.live_bytes(), world.ledger.footprint()), (0, 0));
}

#[test]
fn without_a_time_only_a_job_that_asks_is_kept() {
    let mut world = World::new(Policy::default());
    world.enqueue([
        message("a"),
        job("a", JobFields { keep: KEEP, ..JobFields::default() }),
        message("a"),
    ]);
    assert_eq!(world.steer(3, Steer::Keep(KEEP)), Ok(()));
    world.consume(1, wants(3), &[]);
    world.work(3);
    assert_eq!([1, 2, 3].map(|seq| world.state(seq)), [None, Some(Succeeded), Some(Succeeded)]);
}

#[test]
fn the_earliest_outcomes_make_room_for_later_ones() {
    let mut ledger = Ledger::default();
    for seq in 1..=5 {
        let body = Body { at: seq, len: 1 << 28 };
        let new = Submission { key: Key::default(), weight: None, extra: None, seen: None, body };
        let end = Command::End(seq, Succeeded, KEEP / seq, None);
        let commands = vec![Command::Enqueue(seq, new), end];
        assert!(ledger.apply(Batch { serial: seq, time: START + seq, commands }));
    }
    assert_eq!(ledger.job_numbers(None, 0, 9), [2, 3, 4, 5]);
}

#[test]
fn a_running_job_that_is_cancelled_holds_its_group_until_its_lease_ends_and_is_not_retried() {
    for end in [Some(Action::Ack), Some(nack()), Some(Action::Release), None] {
        let mut world = World::new(Policy { visibility_timeout: 1000, ..Policy::default() });
        world.fill(Candidate { group: Some(1), ..message("a") }, 2);
        world.consume(1, wants(2), &[]);
        let running = world.take();
        assert!(world.settle(&running, Action::Progress(1000, 7)));
        assert_eq!(world.steer(1, Steer::Cancel(KEEP)), Ok(()));
        assert_eq!(world.leader.outputs().cancelled, [running.lease]);
        world.restart();
        world.consume(1, wants(2), &[running.lease.token]);
        assert!(!world.settle(&running, Action::Extend(5000)));
        assert_eq!((world.state(1), world.inbox.len()), (Some(Cancelled), 0));
        match end {
            Some(action) => assert!(!world.settle(&running, action)),
            None => world.wait(1001),
        }
        assert_eq!(seqs(&world.work(9)), [2]);
        assert!(
            !world.settle(&running, Action::Ack) && world.leader.is_cancelled(&world.ledger, 1)
        );
        let job = world.ledger.job(1, world.now.wall).unwrap();
        assert_eq!((job.state, job.message.job().unwrap().progress), (Cancelled, Some(7)));
    }
}

#[test]
fn a_cancel_that_comes_after_the_ack_loses() {
    let mut world = World::new(Policy::default());
    world.fill(message("a"), 1);
    world.consume(1, wants(1), &[]);
    let Delivery { seq, lease, .. } = world.take();
    assert!(world.leader.settle(&world.ledger, seq, lease.token, Action::Ack, world.now));
    assert_eq!(world.steer(seq, Steer::Cancel(KEEP)), Err(Unsteerable::Moving));
    assert_eq!(world.steer(seq, Steer::Cancel(KEEP)), Err(Unsteerable::Gone));
}

#[test]
fn a_job_is_rescheduled_within_its_life_and_redriven_once_dead() {
    let mut world = World::new(Policy { ttl: Some(5000), ..Policy::default() });
    world.enqueue([Candidate { at: Some(START + 4000), ..message("a") }]);
    assert_eq!(world.obstacles_of(1), [Obstacle::Delay, Obstacle::NoConsumer]);
    world.consume(1, wants(1), &[]);
    assert!(matches!(
        world.steer(1, Steer::Reschedule(START + 6000)),
        Err(Unsteerable::Outlived(_))
    ));
    assert_eq!(world.steer(1, Steer::Redrive), Err(Unsteerable::Is(Waiting)));
    assert_eq!(world.steer(1, Steer::Reschedule(START + 100)), Ok(()));
    world.wait(99);
    assert_eq!(world.state(1), Some(Delayed));
    world.wait(1);
    assert_eq!(world.steer(1, Steer::Reschedule(START)), Err(Unsteerable::Is(Running)));
    let running = world.take();
    assert!(world.settle(&running, Action::Reject(None)));
    assert_eq!(world.steer(1, Steer::Cancel(KEEP)), Err(Unsteerable::Is(Dead)));
    assert_eq!(world.steer(1, Steer::Redrive), Ok(()));
    assert_eq!(world.state(1), Some(Running));
}

#[test]
fn a_message_replaces_the_waiting_ones_of_its_key_even_at_the_cap() {
    let mut world = World::new(Policy { max_backlog: Some(3), ..Policy::default() });
    world.enqueue([replacing("a", 1)]);
    world.consume(1, wants(1), &[]);
    world.enqueue([replacing("a", 1), replacing("a", 2)]);
    world.restart();
    assert_eq!(world.enqueue([replacing("a", 1)]), [Admission::Added(4)]);
    assert_eq!(world.ledger.job_numbers(None, 0, 9), [1, 3, 4]);
}

#[test]
fn priorities_order_one_keys_messages_and_take_nothing_from_another() {
    let ranked = |priority| job("a", JobFields { priority, ..JobFields::default() });
    for throttles in [vec![], vec![rule("t", 5, 100, by_region())]] {
        let [plain, done] = [0, 1].map(|spread| {
            let mut world =
                World::new(Policy { throttles: throttles.clone(), ..Policy::default() });
            world.enqueue((0..200).map(|n| ranked(spread * (n % 5 - 2))));
            world.fill(message("b"), 200);
            world.consume(1, Consumer { limit: Some(200), ..wants(1) }, &[]);
            world.work_for(8000)
        });
        assert_eq!((done.len(), count_of(&done, "b")), (200, count_of(&plain, "b")));
        let own = done.iter().filter(|one| one.message.key == key("a"));
        assert!(own.map(|one| (-one.message.priority(), one.seq)).is_sorted());
    }
}

#[test]
fn backing_off_holds_one_key_through_a_restart_and_costs_no_attempt() {
    let mut world = World::new(Policy::default());
    world.enqueue(["a", "a", "b"].map(message));
    world.consume(1, wants(1), &[]);
    let first = world.take();
    assert!(world.settle(&first, Action::BackOff(500, None)));
    assert_eq!(seqs(&world.work(9)), [3]);
    world.restart();
    world.consume(1, wants(1), &[]);
    world.wait(500);
    assert_eq!(world.obstacles(), [(Obstacle::KeyHeld, 2)]);
    world.wait(1);
    let done = world.work(9);
    assert_eq!((seqs(&done), done[0].message.attempts), (vec![1, 2], 0));
}

#[test]
fn backing_off_holds_one_bucket_for_every_key() {
    let throttles = vec![rule("api", 100, 1000, by_region())];
    let mut world = World::new(Policy { throttles, ..Policy::default() });
    world.enqueue([regional("a", "eu"), regional("b", "eu"), regional("c", "us")]);
    world.consume(1, wants(1), &[]);
    let first = world.take();
    assert!(world.settle(&first, Action::BackOff(500, Some("api".into()))));
    assert_eq!(seqs(&world.work(9)), [3]);
    // The grantor holds it for a leader that has not heard of it.
    world.restart();
    world.consume(1, wants(1), &[]);
    assert_eq!(world.work_for(499), []);
    assert_eq!(world.work_for(10).len(), 2);
}

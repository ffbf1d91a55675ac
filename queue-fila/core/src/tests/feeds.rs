//! The records of a binding: none is refused, and a full queue only makes them wait.

use super::world::*;
use crate::*;

type Record = (Candidate<Region>, Option<String>);

fn sound(key: &str) -> Record {
    (message(key), None)
}

fn faulty(key: &str, why: &str) -> Record {
    (message(key), Some(why.into()))
}

fn feed(world: &mut World, records: &[Record]) -> usize {
    let taken = world.leader.feed(&world.ledger, records.iter().cloned(), world.now);
    world.settle_down();
    taken
}

/// Each dead letter's number and error.
fn dead(world: &World) -> Vec<(Seq, String)> {
    let error = |message: &Message| message.extra.as_ref()?.cause.as_ref()?.error.clone();
    world.ledger.messages(Side::Dead).iter().map(|(seq, it)| (seq, error(it).unwrap())).collect()
}

#[test]
fn a_record_that_the_hook_refused_becomes_a_dead_letter_in_its_place() {
    let mut world = World::new(Policy::default());
    world.consume(1, wants(9), &[]);
    assert_eq!(feed(&mut world, &[sound("a"), faulty("a", "on_enqueue failed"), sound("a")]), 3);
    assert_eq!(seqs(&world.work(9)), [1, 3]);
    world.restart();
    assert_eq!(dead(&world), [(2, "on_enqueue failed".into())]);
}

#[test]
fn a_record_without_its_ordering_value_holds_up_no_group() {
    let mut world = World::new(Policy::default());
    let ordered = (Candidate { group: Some(7), ..message("a") }, None);
    world.consume(1, wants(9), &[]);
    assert_eq!(feed(&mut world, &[ordered.clone(), faulty("a", "no value"), ordered]), 3);
    assert_eq!(world.inbox.len(), 1);
    assert_eq!(seqs(&world.work(9)), [1, 3]);
    assert_eq!(dead(&world), [(2, "no value".into())]);
}

#[test]
fn what_is_over_a_keys_cap_dies_and_takes_no_room_from_other_keys() {
    let policy = Policy { max_backlog: Some(4), max_backlog_per_key: Some(2), ..Policy::default() };
    let mut world = World::new(policy);
    assert_eq!(feed(&mut world, &["a", "a", "a", "a", "b"].map(sound)), 5);
    // The cap holds across batches, and even a full queue takes a dead letter.
    assert_eq!(feed(&mut world, &["b", "a", "b", "c"].map(sound)), 3);
    let (over, errors): (Vec<_>, Vec<_>) = dead(&world).into_iter().unzip();
    assert_eq!(over, [3, 4, 7, 8]);
    assert!(errors.iter().all(|error| error.contains("max_backlog_per_key")), "{errors:?}");

    world.consume(1, wants(9), &[]);
    assert_eq!(world.work(9).len(), 4);
    assert_eq!(feed(&mut world, &[sound("a")]), 1);
    assert_eq!(seqs(&world.work(9)), [9]);
}

#[test]
fn a_full_queue_stops_and_loses_nothing() {
    let mut world = World::new(Policy { max_backlog: Some(3), ..Policy::default() });
    let records: Vec<Record> = (0..10).map(|n| (regional("a", &n.to_string()), None)).collect();
    let mut taken = feed(&mut world, &records);
    assert_eq!((taken, feed(&mut world, &records[3..])), (3, 0));

    world.consume(1, wants(1), &[]);
    for seq in 1..=10 {
        assert_eq!(seqs(&world.work(1)), [seq]);
        assert_eq!(world.disk[&seq], records[seq as usize - 1].0.body);
        taken += feed(&mut world, &records[taken..]);
        assert_eq!(taken, records.len().min(seq as usize + 3));
    }
    assert_eq!(dead(&world), []);
}

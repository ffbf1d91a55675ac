//! Entries, votes and callbacks, with the real threads on real files.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use fila_log::disk::Barrier;
use fila_log::sim::{SimDisk, Stepper};
use fila_log::{Error, Group, Log, MAX_ENTRY_BYTES, Options, Vote};

use crate::model::{Command, Node, Queues, content, id, message, options, wait_until};

fn append(group: &Group, term: u64, indexes: std::ops::Range<u64>) {
    group.append(indexes.map(|i| (id(term, i), Bytes::from(vec![i as u8; 100]))), |r| r.unwrap());
}

fn indexes(group: &Group, range: std::ops::Range<u64>, max_bytes: usize) -> Vec<u64> {
    group.entries(range, max_bytes).unwrap().iter().map(|entry| entry.id.index).collect()
}

#[test]
fn entries_votes_truncations_and_removals_survive_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let (log, recovery) = Log::open(dir.path().join("new/data"), options(1024)).unwrap();
    assert!(recovery.groups.is_empty() && recovery.rebuilt.is_empty());
    let vote = Vote { term: 2, node: 3, committed: true };
    append(&log.group(1), 1, 0..20);
    append(&log.group(2), 1, 5..8);
    log.group(1).save_vote(vote, |result| result.unwrap());
    log.group(1).truncate_after(Some(9));
    append(&log.group(1), 2, 10..12);
    log.remove_group(2);
    let (incarnation, before) = (log.incarnation(), log.group(1).entries(0..99, 1 << 20).unwrap());
    drop(log);

    let (log, recovery) = Log::open(dir.path().join("new/data"), options(1024)).unwrap();
    assert!(recovery.trimmed.is_none() && recovery.rebuilt.is_empty());
    assert_eq!((log.groups(), log.incarnation()), (vec![1], incarnation));
    assert_eq!((log.group(1).vote(), log.group(1).last()), (Some(vote), Some(id(2, 11))));
    assert_eq!(log.group(1).entries(0..99, 1 << 20).unwrap(), before);
    assert_eq!(before.len(), 12);
}

#[test]
fn reads_are_clamped_to_what_is_there_and_to_the_byte_limit() {
    let (log, _) = Log::open_on(SimDisk::new(1).mount(), options(4096)).unwrap();
    let group = log.group(1);
    append(&group, 1, 0..10);
    assert_eq!(indexes(&group, 2..99, 250), [2, 3]);
    assert_eq!(indexes(&group, 2..99, 0), [2]);
    assert_eq!(indexes(&group, 3..3, 999), [0u64; 0]);

    group.purge(id(1, 7));
    group.purge(id(1, 2));
    assert_eq!((indexes(&group, 0..99, 999), group.purged()), (vec![8, 9], Some(id(1, 7))));
    group.purge(id(2, 20));
    assert_eq!((indexes(&group, 0..99, 999), group.last()), (vec![], Some(id(2, 20))));
    append(&group, 2, 21..23);
    group.truncate_after(Some(u64::MAX));
    assert_eq!(indexes(&group, 0..99, 999), [21, 22]);
    group.truncate_after(None);
    assert_eq!(group.last(), Some(id(2, 20)));
}

#[test]
fn one_sync_confirms_all_groups_and_until_then_memory_serves_them() {
    let syncs = Arc::new(AtomicU64::new(0));
    let counter = syncs.clone();
    let on_sync = Arc::new(move |_, _| _ = counter.fetch_add(1, Relaxed));
    let options = Options { on_sync: Some(on_sync), ..options(1 << 20) };
    let (log, _, stepper) = Stepper::open(&SimDisk::new(1), options).unwrap();
    let mut queues = Queues::default();
    queues.submit(&log, 0, &[Command::Enqueue(message(1, 50))]);
    let blob = queues.0[&0].messages[&message(1, 50)];
    let (done, confirmed) = mpsc::channel();
    for group in 1..=2000 {
        let done = done.clone();
        let entry = (id(1, 0), Bytes::from_static(b"entry"));
        log.group(group).append([entry], move |result| done.send((group, result.is_ok())).unwrap());
    }
    assert!(confirmed.try_recv().is_err());
    assert_eq!(log.cached(blob).unwrap(), content(message(1, 50)));
    assert_eq!(log.group(7).cached_entries(0..1, 0).unwrap()[0].data, "entry");

    stepper.commit();
    assert!(confirmed.try_iter().eq((1..=2000).map(|group| (group, true))));
    assert_eq!((syncs.load(Relaxed), log.usage().cache_bytes), (1, 0));
    assert_eq!((log.cached(blob), log.group(7).cached_entries(0..1, 0)), (None, None));
    assert_eq!(log.read(blob).unwrap(), content(message(1, 50)));
}

#[test]
fn a_batch_with_more_parts_than_one_write_takes_and_a_huge_entry_are_stored() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), options(1 << 20)).unwrap();
    append(&log.group(1), 1, 0..3000);
    let huge = Bytes::from(b"12345".repeat((32 << 20) / 5));
    log.group(1).append([(id(1, 3000), huge.clone())], |result| result.unwrap());
    let too_large = Bytes::from(vec![0; MAX_ENTRY_BYTES + 1]);
    let (done, refusal) = mpsc::channel();
    log.group(1).append([(id(1, 3001), too_large)], move |result| done.send(result).unwrap());
    assert!(refusal.recv().unwrap().unwrap_err().to_string().contains("over the limit"));
    log.close().unwrap();

    let (log, _) = Log::open(dir.path(), options(1 << 20)).unwrap();
    let entries = log.group(1).entries(0..9999, usize::MAX).unwrap();
    assert_eq!(entries.len(), 3001);
    assert!(entries[2999].data == vec![2999_u64 as u8; 100] && entries[3000].data == huge);
}

#[test]
fn a_failed_sync_fails_that_append_and_every_later_one() {
    let disk = SimDisk::new(1);
    let (log, _) = Log::open_on(disk.mount(), options(4096)).unwrap();
    disk.fail_at(Barrier::Append);
    let (done, outcomes) = mpsc::channel();
    for index in 0..3 {
        let done = done.clone();
        log.group(1).append([(id(1, index), Bytes::new())], move |r| done.send(r).unwrap());
        let error = outcomes.recv().unwrap().unwrap_err().to_string();
        assert!(error.contains("cannot sync") && error.contains("0000000002.log"), "{error}");
    }
    assert!(matches!(log.checkpoint(&mut Queues::default()), Err(Error::Stopped(_))));
    assert!(log.failure().is_some() && log.close().is_err());
}

#[test]
fn a_removed_group_and_a_closed_log_refuse_writes() {
    let (log, _) = Log::open_on(SimDisk::new(1).mount(), options(4096)).unwrap();
    let refusal = |group: Group| {
        let (done, outcome) = mpsc::channel();
        group.save_vote(Vote::default(), move |result| done.send(result).unwrap());
        outcome.recv().unwrap().unwrap_err().to_string()
    };
    log.remove_group(1);
    assert_eq!(refusal(log.group(1)), "group 1 was removed");
    assert!(log.groups().is_empty());
    log.close().unwrap();
    assert_eq!(refusal(log.group(2)), "the log has stopped: it was closed");
}

#[test]
fn a_removed_group_begins_again_after_a_checkpoint() {
    let mut node = Node::new(4096);
    for serial in 1..4 {
        node.commit(1, &[Command::Enqueue(message(serial, 100))]);
    }
    node.checkpoint();
    node.queues.0.remove(&1);
    node.log.remove_group(1);
    assert!(node.log.is_removed(1));
    node.checkpoint();
    assert!(!node.log.is_removed(1) && node.log.group(1).last().is_none());
    node.commit(1, &[Command::Enqueue(message(9, 100))]);
    node.assert_survives_power_loss();
}

#[test]
fn a_callback_may_drop_the_last_handle() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), options(4096)).unwrap();
    let (send, handle) = mpsc::channel::<Log>();
    log.group(1).save_vote(Vote::default(), move |_| drop(handle.recv()));
    send.send(log).unwrap();
    wait_until("the directory is free", || Log::open(dir.path(), options(4096)).is_ok());
}

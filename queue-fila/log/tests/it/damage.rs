//! Damage is mended or reported, and never served or skipped.

use std::collections::BTreeMap;

use fastrand::Rng;
use fila_log::disk::Barrier;
use fila_log::sim::SimDisk;
use fila_log::{Error, Log, Options, Vote};

use crate::model::{Command, Node, Queues, disk_with, find, id, message, options, wait_until};

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// A stopped node with a cold segment, a dense old segment, entries that only the manifest lists,
/// and several segments to replay.
pub(crate) fn sample() -> (Files, Queues) {
    let mut node = Node::new(4096);
    node.flow(0..40, 200, 5);
    node.flow(40..55, 400, 1);
    node.commit(2, &[Command::Enqueue(message(999, 300))]);
    let lagging = node.queues.0.remove(&2).unwrap();
    node.flow(55..70, 200, 5);
    assert!(node.checkpoint().moved_blobs > 0);
    node.queues.0.insert(2, lagging);
    node.flow(70..100, 200, 2);
    node.log.close().unwrap();
    (node.disk.files(), node.queues)
}

/// Opens the files and reads every message. True if all is as expected, false if damage was
/// reported in `name`. Anything else fails the test.
fn survives(files: &Files, expected: &Queues, name: &str) -> bool {
    let disk = disk_with(files);
    let opened = Log::open_on(disk.mount(), options(4096));
    if opened.is_err() {
        assert!(disk.files() == *files, "a refused directory was changed");
    }
    let outcome = opened.map_err(Into::into).and_then(|(log, mut recovery)| {
        let queues = Queues::recover(&log, &mut recovery)?;
        assert_eq!(queues, *expected, "after damage to {name}");
        queues.verify(&log)
    });
    let Err(error) = outcome.map_err(|error| error.to_string()) else { return true };
    assert!(error.contains(name) && error.contains("`fila repair`"), "{name}: {error}");
    false
}

fn is_segment(name: &str) -> bool {
    name.ends_with(".log") || name.ends_with(".cold")
}

#[test]
fn no_flipped_bit_changes_what_is_served() {
    let (files, queues) = sample();
    let mut rng = Rng::with_seed(1);
    let mut reported = 0;
    for (name, bytes) in files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        for round in 0..40 {
            let mut files = files.clone();
            let at = rng.usize(..if round < 10 { bytes.len().min(64) } else { bytes.len() });
            files.get_mut(name).unwrap()[at] ^= 1 << rng.u8(..8);
            let survived = survives(&files, &queues, name);
            assert!(survived || is_segment(name), "a bit at {at} of {name} lost something");
            reported += usize::from(!survived);
        }
    }
    assert!(reported > 100, "only {reported} flips hit something that is needed");
}

#[test]
fn a_missing_or_shortened_file_is_rebuilt_or_reported_at_the_start() {
    let (files, queues) = sample();
    let needed = |name: &str| {
        let ids = queues.0.values().flat_map(|queue| queue.messages.keys());
        ids.into_iter().any(|id| find(&files, *id).0 == name)
    };
    for name in files.keys() {
        for keep in [None, Some(0), Some(20)] {
            let mut damaged = files.clone();
            match keep {
                Some(len) => damaged.get_mut(name).unwrap().truncate(len),
                None => drop(damaged.remove(name)),
            }
            let survived = survives(&damaged, &queues, name);
            assert!(survived || is_segment(name), "{name} cut to {keep:?} lost something");
            let starts = Log::open_on(disk_with(&damaged).mount(), options(4096)).is_ok();
            assert!(!(starts && needed(name)), "started with {name} cut to {keep:?}");
        }
    }
}

#[test]
fn small_files_are_rebuilt_exactly_even_when_both_checkpoints_have_faults() {
    let (files, queues) = sample();
    let mut damaged = files.clone();
    damaged.get_mut("checkpoint.a").unwrap()[10] ^= 1;
    damaged.get_mut("checkpoint.b").unwrap()[5000] ^= 1;
    damaged.get_mut("fila.format").unwrap()[12] = b'3';
    damaged.remove("fila.marker");
    let node = Node::open(&disk_with(&damaged), options(4096)).unwrap();
    assert_eq!((node.recovery.rebuilt.len(), &node.queues), (4, &queues));
    node.disk.power_loss();
    for name in ["checkpoint.a", "checkpoint.b", "fila.format"] {
        assert!(node.disk.files()[name] == files[name], "{name} differs");
    }
}

#[test]
fn a_checkpoint_that_is_lost_in_both_copies_is_reported() {
    let (files, queues) = sample();
    let mut flipped = files.clone();
    let mut missing = files;
    for name in ["checkpoint.a", "checkpoint.b"] {
        flipped.get_mut(name).unwrap()[5000] ^= 1;
        missing.remove(name);
    }
    assert!(!survives(&flipped, &queues, "checkpoint.a"));
    assert!(!survives(&missing, &queues, "checkpoint.a"));
}

/// Three commits and a kill, with no marker after them.
fn killed() -> (Files, Queues) {
    let mut node = Node::new(16384);
    node.flow(0..3, 100, 1);
    node.disk.kill();
    (node.disk.files(), node.queues)
}

#[test]
fn after_a_kill_later_records_and_the_marker_still_expose_damage() {
    let (files, queues) = killed();
    let (name, at) = find(&files, message(1, 100));
    let (mut flipped, mut cut, mut missing) = (files.clone(), files.clone(), files);
    flipped.get_mut(&name).unwrap()[at] ^= 1;
    cut.get_mut(&name).unwrap().truncate(at);
    missing.remove(&name);
    for damaged in [flipped, cut, missing] {
        assert!(!survives(&damaged, &queues, &name));
    }
}

#[test]
fn a_fault_in_the_last_write_is_trimmed_and_the_log_goes_on() {
    let (mut files, _) = killed();
    let (name, at) = find(&files, message(2, 100));
    files.get_mut(&name).unwrap()[at] ^= 1;
    // Its header is copied only after its sync.
    let copies = files.get_mut(&name.replace(".log", ".headers")).unwrap();
    copies.truncate(copies.len() - 64);
    let mut node = Node::open(&disk_with(&files), options(16384)).unwrap();
    assert!(node.recovery.trimmed.as_ref().unwrap().file.ends_with(name));
    assert_eq!(node.log.group(1).last(), Some(id(1, 1)));
    node.flow(3..5, 100, 1);
    assert!(node.assert_survives_power_loss().recovery.trimmed.is_none());
}

#[test]
fn once_the_log_has_gone_idle_a_fault_in_the_last_write_is_damage() {
    let disk = SimDisk::new(1);
    let (log, _) = Log::open_on(disk.mount(), options(1 << 16)).unwrap();
    let mut queues = Queues::default();
    queues.submit(&log, 1, &[Command::Enqueue(message(1, 100))]);
    log.flush().unwrap();
    wait_until("the marker covers the write", || {
        let mut files = disk.files();
        let (name, at) = find(&files, message(1, 100));
        files.get_mut(&name).unwrap()[at] ^= 1;
        matches!(Log::open_on(disk_with(&files).mount(), options(4096)), Err(Error::Damaged { .. }))
    });
}

#[test]
fn what_a_failed_sync_left_in_the_page_cache_is_written_again() {
    for seed in 0..20 {
        let disk = SimDisk::new(seed);
        let mut node = Node::open(&disk, options(4096)).unwrap();
        disk.fail_at(Barrier::Append);
        node.queues.submit(&node.log, 1, &[Command::Enqueue(message(1, 2000))]);
        assert!(node.log.flush().is_err());
        disk.kill();
        let restarted = Node::open(&disk, options(4096)).unwrap();
        assert_eq!(restarted.assert_survives_power_loss().queues, node.queues);
    }
}

#[test]
fn compaction_reports_a_damaged_blob_and_does_not_launder_it() {
    let mut node = Node::new(4096);
    node.flow(0..60, 200, 5);
    let (name, at) = find(&node.disk.files(), message(5, 200));
    let mut bytes = node.disk.files().remove(&name).unwrap();
    bytes[at] ^= 1;
    node.disk.replace(&name, Some(&bytes));

    let report = node.checkpoint();
    assert!(report.moved_blobs > 0 && report.damaged[0].to_string().contains(&name));
    let blob = node.queues.0[&1].messages[&message(5, 200)];
    assert!(matches!(node.log.read(blob), Err(Error::Damaged { .. })));
    node.commit(1, &[Command::Ack(message(5, 200))]);
    assert!(node.checkpoint().damaged.is_empty());
    assert!(!node.assert_survives_power_loss().disk.files().contains_key(&name));
}

#[test]
fn a_synced_tail_that_reads_as_zeros_is_damage_even_without_a_marker() {
    let (files, queues) = killed();
    for serial in 0..3 {
        let mut files = files.clone();
        let (name, at) = find(&files, message(serial, 100));
        files.get_mut(&name).unwrap()[at..].fill(0);
        assert!(!survives(&files, &queues, &name), "from message {serial} on");
    }
}

#[test]
fn a_vote_outlasts_the_loss_of_either_copy() {
    let mut node = Node::new(16384);
    let vote = Vote { term: 7, node: 3, committed: false };
    node.log.group(1).save_vote(vote, |_| {});
    node.log.flush().unwrap();
    node.disk.kill();
    for name in ["0000000002.log", "0000000002.headers"] {
        let mut files = node.disk.files();
        files.get_mut(name).unwrap().fill(0);
        // The start makes the second copy again, so the other can then be lost.
        node = Node::open(&disk_with(&files), options(16384)).unwrap();
        assert_eq!(node.log.group(1).vote(), Some(vote), "without {name}");
        node.disk.power_loss();
    }
}

#[test]
fn with_peers_any_segment_can_be_lost_and_mended_from_another_copy() {
    let (files, queues) = sample();
    let (intact, _) = Log::open_on(disk_with(&files).mount(), options(4096)).unwrap();
    let mut mended_entries = 0;
    for name in files.keys().filter(|name| is_segment(name)) {
        let disk = disk_with(&files);
        disk.replace(name, None);
        let with_peers = Options { has_peers: true, ..options(4096) };
        let (log, _) = Log::open_on(disk.mount(), with_peers).unwrap();
        for group in log.groups() {
            for id in log.group(group).damaged() {
                let copy = intact.group(group).entries(id.index..id.index + 1, 0).unwrap();
                log.group(group).mend(&[(id, copy[0].data.clone())]).unwrap();
                mended_entries += 1;
            }
            assert_eq!(log.group(group).damaged(), []);
        }
        let blobs = queues.0.values().flat_map(|queue| queue.messages.values());
        for blob in blobs.filter(|blob| log.read(**blob).is_err()) {
            log.mend(&[(*blob, intact.read(*blob).unwrap())]).unwrap();
        }
        disk.power_loss();
        assert!(survives(&disk.files(), &queues, name), "{name} is still damaged");
    }
    assert!(mended_entries > 10, "only {mended_entries} entries were lost");
}

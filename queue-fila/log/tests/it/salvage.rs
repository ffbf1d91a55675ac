//! Reading a damaged directory for all that it still holds.

use fastrand::Rng;
use fila_log::{Error, Log, Recovery};

use crate::damage::{Files, sample};
use crate::model::{Command, Node, Queues, content, disk_with, find, message};

fn salvage(files: &Files) -> (Log, Queues, Recovery) {
    let disk = disk_with(files);
    let (log, mut recovery) = Log::salvage_on(disk.mount()).unwrap();
    let queues = Queues::recover(&log, &mut recovery).unwrap();
    assert!(matches!(log.flush(), Err(Error::Stopped(_))));
    log.close().unwrap();
    assert!(disk.files() == *files, "a salvage changed the directory");
    (log, queues, recovery)
}

#[test]
fn an_intact_directory_loses_nothing() {
    let (files, expected) = sample();
    let (log, queues, recovery) = salvage(&files);
    assert!(recovery.lost.is_empty() && queues == expected);
    queues.verify(&log).unwrap();
}

#[test]
fn a_damaged_entry_is_the_only_loss_and_is_handed_over() {
    // One entry that is replayed, and one that only the manifest lists.
    for (group, victim) in [(1, message(72, 200)), (2, message(999, 300))] {
        let (mut files, mut expected) = sample();
        let (name, at) = find(&files, victim);
        files.get_mut(&name).unwrap()[at] ^= 1;
        let (log, queues, recovery) = salvage(&files);

        let blob = expected.0.get_mut(&group).unwrap().messages.remove(&victim).unwrap();
        assert!([1, 2].iter().all(|id| queues.0[id].messages == expected.0[id].messages));
        queues.verify(&log).unwrap();
        let [loss] = &recovery.lost[..] else { panic!("{:?}", recovery.lost) };
        let (owner, entry) = loss.entry.as_ref().unwrap();
        assert_eq!((*owner, entry.location.at + 9), (group, blob.at));
        assert!(loss.error.to_string().contains(&name));
    }
}

#[test]
fn a_flipped_bit_in_a_header_loses_nothing() {
    let (mut files, expected) = sample();
    let (name, middle) = find(&files, message(72, 200));
    files.get_mut(&name).unwrap()[middle - 100 - 13 - 30] ^= 4;
    assert_eq!(Node::open(&disk_with(&files), Default::default()).unwrap().queues, expected);
    // Without its copy, only a salvage corrects it.
    files.remove(&name.replace(".log", ".headers"));
    assert!(Node::open(&disk_with(&files), Default::default()).is_err());
    let (_, queues, recovery) = salvage(&files);
    let [finding] = &recovery.lost[..] else { panic!("{:?}", recovery.lost) };
    assert!(finding.error.to_string().contains("was corrected") && queues == expected);
}

#[test]
fn entries_beyond_a_wiped_stretch_or_a_missing_segment_are_saved() {
    let (files, _) = sample();
    let (name, at) = find(&files, message(82, 200));
    let (mut wiped, mut missing) = (files.clone(), files);
    wiped.get_mut(&name).unwrap()[at.saturating_sub(300)..at].fill(0);
    missing.remove(&name);
    for damaged in [wiped, missing] {
        let (log, queues, recovery) = salvage(&damaged);
        let has = |serial| queues.0[&1].messages.contains_key(&message(serial, 200));
        assert!(has(0) && has(70) && !has(82) && has(98));
        queues.verify(&log).unwrap();
        assert!(recovery.lost[0].error.to_string().contains(&name));
    }
}

#[test]
fn without_checkpoint_format_or_marker_the_segments_are_still_read() {
    let (mut files, expected) = sample();
    files.retain(|name, _| name.ends_with(".log") || name.ends_with(".cold"));
    let (cold, at) = find(&files, message(10, 200));
    files.get_mut(&cold).unwrap()[at - 115..at].fill(0);
    let (log, queues, recovery) = salvage(&files);
    assert!(recovery.lost[0].error.to_string().contains("checkpoint"));
    let saved = |(id, blob): &(&u64, &_)| {
        queues.0[&1].messages.contains_key(id) || recovery.cold_blobs.contains(blob)
    };
    let lost = expected.0[&1].messages.iter().filter(|it| !saved(it));
    // The zeros cover one blob and the last bytes of the one before.
    assert!(lost.map(|(id, _)| *id).eq([message(5, 200), message(10, 200)]));
    queues.verify(&log).unwrap();
}

#[test]
fn a_state_that_is_lost_in_both_copies_costs_no_other_group() {
    let mut node = Node::new(1 << 16);
    for group in [1, 2] {
        let enqueue = |serial| Command::Enqueue(message(group * 1000 + serial, 20));
        node.commit(group, &(0..400).map(enqueue).collect::<Vec<_>>());
    }
    node.checkpoint();
    let mut files = node.disk.files();
    for name in ["checkpoint.a", "checkpoint.b"] {
        files.get_mut(name).unwrap()[5000] ^= 1;
    }
    let (_, queues, recovery) = salvage(&files);
    let [loss] = &recovery.lost[..] else { panic!("{:?}", recovery.lost) };
    assert!(loss.error.to_string().contains("the state of group 1"));
    // Its entries had not been freed yet, so they stand in for it.
    assert_eq!(queues, node.queues);
}

#[test]
fn a_bad_sector_costs_only_its_page() {
    let mut node = Node::new(1 << 16);
    node.flow(0..50, 1000, 1);
    node.log.close().unwrap();
    let (name, at) = find(&node.disk.files(), message(25, 1000));
    node.disk.set_unreadable(&name, at);
    node.disk.set_unreadable("checkpoint.a", 5000);
    assert!(matches!(Log::open_on(node.disk.mount(), Default::default()), Err(Error::Io { .. })));

    let (log, mut recovery) = Log::salvage_on(node.disk.mount()).unwrap();
    let queues = Queues::recover(&log, &mut recovery).unwrap();
    assert!((45..50).contains(&queues.0[&1].messages.len()) && !recovery.lost.is_empty());
    queues.verify(&log).unwrap();
}

#[test]
fn no_damage_makes_a_salvage_fail_or_yield_wrong_bytes() {
    let (files, _) = sample();
    let mut read = 0;
    // A blob that is copied exactly onto another of its length passes its checksum.
    let twins = |id: u64| (0..100).map(move |n| content(message(n, (id & 0xff_ffff) as _)));
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (mut files, mut is_shifted) = (files.clone(), false);
        for bytes in files.values_mut().filter(|bytes| !bytes.is_empty()) {
            let (start, len) = (rng.usize(..bytes.len()), rng.usize(..600));
            let end = bytes.len().min(start + len);
            match rng.u8(..8) {
                0 => bytes.truncate(start),
                1 => bytes[start..end].fill(0),
                2 => rng.fill(&mut bytes[start..end]),
                3 => {
                    bytes.copy_within(start..end, 0);
                    is_shifted = true;
                }
                _ => {}
            }
        }
        let (log, queues, _) = salvage(&files);
        for (id, blob) in queues.0.values().flat_map(|queue| &queue.messages) {
            match log.read(*blob) {
                Ok(bytes) if bytes == content(*id) => {}
                Ok(bytes) => assert!(is_shifted && twins(*id).any(|it| it == bytes), "seed {seed}"),
                Err(error) => {
                    assert!(matches!(error, Error::Damaged { .. }), "seed {seed}: {error}")
                }
            }
            read += 1;
        }
    }
    assert!(read > 1000);
}

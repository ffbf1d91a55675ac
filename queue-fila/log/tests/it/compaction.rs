//! Checkpoints, compaction, pins and imports.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fila_log::{Error, GroupId, Image, Imported, Location, Log, Move, State};

use crate::model::{Command, Node, Queue, Queues, content, id, message, options, wait_until};

const SEGMENT: u64 = 16 << 10;

fn node() -> Node {
    Node::new(SEGMENT as u32)
}

#[test]
fn disk_use_follows_live_data_and_a_checkpoint_is_not_due_twice() {
    let mut node = node();
    let mut checkpoints = 0;
    for round in 0..400 {
        node.flow(round * 10..round * 10 + 10, 1000, 50);
        if node.log.checkpoint_due(node.queues.live_bytes()) {
            node.checkpoint();
            checkpoints += 1;
            assert!(!node.log.checkpoint_due(node.queues.live_bytes()));
        }
        assert!(node.disk.used() < 2 * node.queues.live_bytes() + 16 * SEGMENT);
    }
    assert!((40..80).contains(&checkpoints), "{checkpoints} checkpoints");
    assert!(node.log.usage().disk_bytes.abs_diff(node.disk.used()) < 2 * SEGMENT);
    assert!(node.disk.files().len() < 50, "small cold segments are merged");
    node.assert_survives_power_loss();
}

#[test]
fn a_dense_backlog_is_not_copied_and_its_space_returns_when_it_drains() {
    let mut node = node();
    node.flow(0..300, 2000, 1);
    assert_eq!(node.checkpoint().moved_blobs, 0);
    assert!(!node.log.checkpoint_due(node.queues.live_bytes()));

    let acks: Vec<_> = (0..300).map(|serial| Command::Ack(message(serial, 2000))).collect();
    node.commit(1, &acks);
    assert!(node.log.checkpoint_due(0));
    node.checkpoint();
    assert!(!node.log.checkpoint_due(0) && node.log.usage().segment_bytes <= SEGMENT);
}

#[test]
fn a_count_of_live_bytes_that_is_too_low_does_not_keep_a_checkpoint_due() {
    let mut node = node();
    node.flow(0..300, 2000, 1);
    assert!(node.log.checkpoint_due(0));
    node.checkpoint();
    assert!(!node.log.checkpoint_due(0));
}

#[test]
fn old_locations_last_while_an_older_pin_or_an_unpurged_entry_needs_them() {
    let mut node = node();
    node.flow(0..100, 1000, 10);
    let old = node.queues.0[&1].messages[&message(10, 1000)];
    let pin = node.log.pin();
    node.log.checkpoint(&mut node.queues).unwrap();
    let _newer_pin = node.log.pin();
    node.stepper.tidy();
    assert_eq!(node.log.group(1).entries(0..999, usize::MAX).unwrap().len(), 190);

    node.log.group(1).purge(node.queues.0[&1].applied.unwrap());
    node.stepper.tidy();
    assert_eq!(node.log.read(old).unwrap(), content(message(10, 1000)));

    drop(pin);
    node.flow(100..200, 1000, 10);
    assert!(matches!(node.log.read(old), Err(Error::Moved)));
    node.queues.verify(&node.log).unwrap();
}

#[test]
fn a_group_that_never_applies_its_entry_keeps_only_that_segment() {
    let mut node = node();
    node.commit(2, &[Command::Enqueue(message(9999, 100))]);
    let stuck = node.queues.0.remove(&2).unwrap();
    node.flow(1..300, 1000, 1000);
    node.checkpoint();
    assert_eq!(node.log.usage().segments, 2);
    node.queues.0.insert(2, stuck);
    node.assert_survives_power_loss();
}

#[test]
fn a_state_of_many_blocks_is_streamed_back_and_carried_over_when_not_captured() {
    let mut node = Node::new(1 << 20);
    let enqueue = |serial| Command::Enqueue(message(serial, 8));
    node.commit(1, &(0..25_000).map(enqueue).collect::<Vec<_>>());
    let first = node.checkpoint();
    let second = node.log.checkpoint(&mut Queues::default()).unwrap();
    assert!(first.checkpoint_bytes > 1 << 20 && first.checkpoint_bytes == second.checkpoint_bytes);
    node.assert_survives_power_loss();
}

#[test]
fn an_image_that_goes_back_or_names_freed_data_is_refused() {
    let mut node = node();
    node.flow(0..100, 1000, 10);
    let stale = node.queues.clone();
    node.checkpoint();
    let mut behind = node.queues.clone();
    behind.0.get_mut(&1).unwrap().applied = Some(id(1, 0));
    for mut state in [stale, behind] {
        assert!(matches!(node.log.checkpoint(&mut state), Err(Error::Invalid(_))));
    }
    node.assert_survives_power_loss();
}

fn import(log: &Log) -> (Queue, Imported) {
    let mut writer = log.import();
    let put = |id| (id, writer.put(&content(id)).unwrap());
    let messages = (0..50).map(|serial| message(serial, 1000)).map(put).collect();
    (Queue { applied: Some(id(3, 500)), messages }, writer.finish().unwrap())
}

#[test]
fn an_import_is_kept_through_a_checkpoint_that_began_before_its_release() {
    struct Racing(Option<Imported>);
    impl State for Racing {
        fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
            self.0 = None;
            Vec::new()
        }
        fn relocate(&mut self, _: GroupId, _: &[Move]) {}
    }

    let mut node = node();
    let (queue, imported) = import(&node.log);
    node.checkpoint();
    node.log.checkpoint(&mut Racing(Some(imported))).unwrap();
    node.stepper.tidy();
    node.queues.0.insert(7, queue);
    node.checkpoint();
    let node = node.assert_survives_power_loss();
    assert_eq!(node.log.group(7).purged(), Some(id(3, 500)));
}

#[test]
fn an_import_that_is_abandoned_or_never_named_is_freed() {
    let mut node = node();
    node.log.import().put(&[1; 40_000]).unwrap();
    node.stepper.tidy();
    assert_eq!(node.log.usage().segments, 0);
    drop(import(&node.log));
    node.checkpoint();
    assert!(node.disk.files().keys().all(|name| !name.ends_with(".cold")));
}

/// Queues that one thread applies to while another checkpoints them.
struct Beside<'a>(&'a Mutex<Queues>);

impl State for Beside<'_> {
    fn capture(&mut self) -> Vec<(GroupId, Box<dyn Image>)> {
        self.0.lock().unwrap().capture()
    }

    fn relocate(&mut self, group: GroupId, moves: &[Move]) {
        self.0.lock().unwrap().relocate(group, moves);
    }
}

#[test]
fn readers_get_the_right_bytes_while_real_threads_compact_and_recycle() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), options(SEGMENT as u32)).unwrap();
    let queues = Mutex::new(Queues::default());
    let finished = AtomicBool::new(false);
    let checkpoint = || {
        log.checkpoint(&mut Beside(&queues)).unwrap();
        let applied = queues.lock().unwrap().0.get(&1).and_then(|queue| queue.applied);
        applied.inspect(|applied| log.group(1).purge(*applied));
    };
    let seen: Mutex<Vec<(u64, Location)>> = Mutex::default();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !finished.load(Relaxed)).for_each(|_| checkpoint()));
        scope.spawn(|| {
            while !finished.load(Relaxed) {
                let recent: Vec<_> = seen.lock().unwrap().iter().rev().take(100).copied().collect();
                for (id, location) in recent {
                    match log.read(location) {
                        Ok(bytes) => assert!(bytes == content(id)),
                        Err(error) => assert!(matches!(error, Error::Moved), "{error}"),
                    }
                }
                std::thread::yield_now();
            }
        });
        for serial in 0..1500 {
            let id = message(serial, 1000);
            let mut queues = queues.lock().unwrap();
            queues.submit(&log, 1, &[Command::Enqueue(id)]);
            seen.lock().unwrap().push((id, queues.0[&1].messages[&id]));
            if serial % 20 != 0 {
                queues.submit(&log, 1, &[Command::Ack(id)]);
            } else {
                drop(queues);
                log.flush().unwrap();
            }
        }
        finished.store(true, Relaxed);
    });
    checkpoint();
    let queues = queues.into_inner().unwrap();
    let bound = 2 * queues.live_bytes() + 2 * SEGMENT;
    wait_until("retired segments are freed", || log.usage().segment_bytes <= bound);
    log.close().unwrap();

    let (log, mut recovery) = Log::open(dir.path(), options(SEGMENT as u32)).unwrap();
    assert_eq!(Queues::recover(&log, &mut recovery).unwrap(), queues);
    queues.verify(&log).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn reading_many_segments_keeps_few_files_open() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), options(1024)).unwrap();
    let mut queues = Queues::default();
    (0..100).for_each(|serial| queues.submit(&log, 1, &[Command::Enqueue(message(serial, 900))]));
    log.flush().unwrap();
    queues.verify(&log).unwrap();
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|fd| std::fs::read_link(fd.ok()?.path()).ok());
    let open = targets.filter(|path| path.starts_with(dir.path().canonicalize().unwrap())).count();
    assert!(log.usage().segments == 100 && (64..75).contains(&open), "{open} files are open");
}

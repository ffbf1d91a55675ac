//! A disk that fills up.

use fastrand::Rng;
use fila_log::sim::SimDisk;
use fila_log::{Log, Options};

use crate::model::{Command, Node, Queues, message, options};

/// What the server's background thread does. `usage` makes the log measure the disk again.
fn maintain(log: &Log, queues: &mut Queues, tidy: &dyn Fn()) {
    for _ in 0..20 {
        tidy();
        log.usage();
        if !log.checkpoint_due(queues.live_bytes()) {
            return;
        }
        queues.checkpoint(log).unwrap();
    }
    panic!("a checkpoint stays due");
}

/// Fills the disk, drains all but a scattered tenth, and does it again, with no restart.
fn fill_and_drain(log: &Log, capacity: u64, len: usize, tidy: &dyn Fn()) -> Queues {
    let mut queues = Queues::default();
    let mut serials = 0..;
    let batch = (capacity as usize / 200 / (len + 13)).max(1);
    for _ in 0..2 {
        while !log.space_is_short() {
            let enqueue = |serial| Command::Enqueue(message(serial, len));
            queues.submit(log, 1, &serials.by_ref().take(batch).map(enqueue).collect::<Vec<_>>());
            log.flush().unwrap();
            maintain(log, &mut queues, tidy);
        }
        let least = if len < 1000 { capacity / 4 } else { capacity / 2 };
        assert!(queues.live_bytes() > least, "short with {} bytes live", queues.live_bytes());

        let mut acks: Vec<_> = queues.0[&1].messages.keys().map(|id| Command::Ack(*id)).collect();
        Rng::with_seed(1).shuffle(&mut acks);
        for acks in acks[acks.len() / 10..].chunks(batch * 4) {
            queues.submit(log, 1, acks);
            log.flush().unwrap();
            maintain(log, &mut queues, tidy);
        }
        crate::model::wait_until("there is room", || log.room() > capacity / 3);
    }
    queues.verify(log).unwrap();
    queues
}

#[test]
fn a_full_disk_drains_and_takes_messages_again() {
    for (capacity, len) in [(1 << 20, 100), (4 << 20, 5000)] {
        let disk = SimDisk::new(1);
        disk.set_capacity(capacity);
        let mut node = Node::open(&disk, Options::default()).unwrap();
        node.queues = fill_and_drain(&node.log, capacity, len, &|| node.stepper.tidy());
        node.assert_survives_power_loss();
    }
}

#[test]
fn room_is_awaited_only_while_a_checkpoint_can_make_some() {
    let disk = SimDisk::new(1);
    disk.set_capacity(4 << 20);
    let Node { log, stepper, mut queues, .. } = Node::open(&disk, Options::default()).unwrap();
    let mut serials = 0..;
    // What the server does for an enqueue. It says whether the enqueue fits.
    let mut enqueue = |queues: &mut Queues, len: usize| {
        for cycles in 0.. {
            stepper.tidy();
            log.usage();
            if log.reclaim_for(len as u64, queues.live_bytes()).is_none() {
                break;
            }
            assert!(cycles < 5 && log.checkpoint_due(queues.live_bytes()));
            queues.checkpoint(&log).unwrap();
        }
        let fits = log.room() >= len as u64;
        if fits {
            queues.submit(&log, 1, &[Command::Enqueue(message(serials.next().unwrap(), len))]);
            log.flush().unwrap();
        }
        fits
    };
    for _ in 0..3 {
        while enqueue(&mut queues, 20_000) {}
        assert!(queues.live_bytes() > 3 << 20, "full with {} bytes", queues.live_bytes());
        let acks: Vec<_> = queues.0[&1].messages.keys().map(|id| Command::Ack(*id)).collect();
        queues.submit(&log, 1, &acks);
        log.flush().unwrap();
    }
}

#[test]
#[ignore = "needs SMALL_FILESYSTEM, a directory on an otherwise empty filesystem of about 64 MiB"]
fn a_real_small_filesystem_drains_and_takes_messages_again() {
    let dir = tempfile::tempdir_in(std::env::var("SMALL_FILESYSTEM").unwrap()).unwrap();
    let (log, _) = Log::open(dir.path(), Options::default()).unwrap();
    fill_and_drain(&log, log.usage().free_bytes, 1024, &|| {});
    log.close().unwrap();
}

#[test]
fn an_import_stops_at_the_reserve_and_gives_its_space_back() {
    let disk = SimDisk::new(1);
    disk.set_capacity(1 << 20);
    let mut node = Node::open(&disk, Options::default()).unwrap();
    let mut import = node.log.import();
    let error = (0..1000).find_map(|_| import.put(&[7; 10_000]).err()).unwrap();
    assert!(error.is_disk_full() && import.put(b"more").is_err());
    node.flow(0..20, 1000, 2);
    drop(import);
    node.stepper.tidy();
    assert!(node.log.room() > 1 << 19);
    node.assert_survives_power_loss();
}

#[test]
fn when_others_take_all_the_space_spares_carry_the_log_and_its_checkpoint() {
    let mut node = Node::new(16 << 10);
    node.flow(0..200, 1000, 2);
    node.checkpoint();
    node.disk.set_capacity(node.disk.used());
    node.flow(200..220, 1000, 2);
    node.checkpoint();
    node.assert_survives_power_loss();
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing_and_can_be_repeated() {
    let disk = SimDisk::new(1);
    let mut node = Node::open(&disk, options(1 << 20)).unwrap();
    node.flow(0..10, 100, 2);
    let (files, used) = (disk.files(), disk.used());
    disk.set_capacity(used + 5000);
    assert!(node.queues.checkpoint(&node.log).unwrap_err().is_disk_full());
    assert!(disk.files() == files && node.log.failure().is_none());
    disk.set_capacity(1 << 30);
    node.checkpoint();
    node.assert_survives_power_loss();
}

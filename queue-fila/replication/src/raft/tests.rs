//! Our log and state as openraft uses them: its storage suite, damage, and a change of leader.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use fila_log::{EntryId, Location, Log, Options, sim::SimDisk};
use futures_util::{FutureExt, stream};
use openraft::{
    EntryPayload, RaftLogReader, RaftSnapshotBuilder, StorageError,
    impls::leader_id_adv::LeaderId,
    storage::RaftStateMachine,
    testing::log::{StoreBuilder, Suite},
};
use parking_lot::Mutex;

use super::{
    log_store::LogStore,
    replica::{Replica, Shared, guard},
    state_machine::StateMachine,
    types::{Entry, LogId, Types},
};
use crate::{Executor, Machine, Storage, View};

/// A machine with no state: these tests apply only blanks and members.
struct Stateless;

impl Machine for Stateless {
    fn apply(&mut self, _: u64, _: &Bytes, _: u64) -> io::Result<bool> {
        Ok(true)
    }

    fn capture(&mut self) -> Box<dyn View> {
        Box::new(Self)
    }

    fn load(&mut self, _: &mut dyn io::Read) -> io::Result<()> {
        Ok(())
    }
}

impl View for Stateless {
    fn write(&self, _: &mut dyn io::Write, _: &dyn Fn(Location) -> Location) -> io::Result<()> {
        Ok(())
    }
}

/// Makes a group in a new log with a cache of this many bytes.
struct Fresh(usize);

impl StoreBuilder<Types, LogStore, StateMachine, Shared<Stateless>> for Fresh {
    async fn build(
        &self,
    ) -> Result<(Shared<Stateless>, LogStore, StateMachine), StorageError<Types>> {
        let options = Options { segment_bytes: 1 << 10, cache_bytes: self.0, ..Options::default() };
        let (log, _) = Log::open_on(SimDisk::new(1).mount(), options).unwrap();
        let replica = Arc::new(Mutex::new(Replica::new(Stateless)));
        let storage = Storage::new(log.clone(), Executor::Threads);
        // The suite never reopens a log, so it needs no checkpoints.
        let requests = storage.requests.clone();
        tokio::spawn(async move {
            loop {
                requests.arrived.notified().await;
                requests.waiting.lock().drain(..).for_each(|done| _ = done.send(()));
            }
        });
        let store = LogStore::new(log.group(1), storage.clone());
        Ok((replica.clone(), store, StateMachine::new(replica, storage)))
    }
}

#[tokio::test]
async fn the_suite_passes_from_the_cache() {
    Suite::test_all(Fresh(1 << 20)).await.unwrap();
}

#[tokio::test]
async fn the_suite_passes_from_the_disk() {
    Suite::test_all(Fresh(0)).await.unwrap();
}

#[tokio::test]
async fn damage_that_openraft_finds_is_still_known_as_damage() {
    let dir = tempfile::tempdir().unwrap();
    let (log, _) = Log::open(dir.path(), Options { cache_bytes: 0, ..Options::default() }).unwrap();
    let (synced, done) = std::sync::mpsc::channel();
    let entry = (EntryId { term: 1, node: 1, index: 0 }, Bytes::from_static(b"an entry"));
    log.group(1).append([entry], move |outcome| synced.send(outcome).unwrap());
    done.recv().unwrap().unwrap();
    let files = std::fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|ending| ending == "log")) {
        let mut bytes = std::fs::read(&file).unwrap();
        let at = bytes.windows(8).position(|window| window == b"an entry").unwrap();
        bytes[at] ^= 1;
        std::fs::write(file, bytes).unwrap();
    }

    let storage = Storage::new(log.clone(), Executor::Threads);
    let mut store = LogStore::new(log.group(1), storage.clone());
    assert_eq!(storage.shutdown.remedy(), None);
    let text = store.try_get_log_entries(0..1).await.unwrap_err().to_string();
    assert!(text.contains("fail their checksum"), "{text}");
    assert!(
        storage.shutdown.is_cancelled() && storage.shutdown.remedy() == Some(crate::Remedy::Reopen)
    );
}

const OLD: LeaderId<u64, u64> = LeaderId { term: 1, node_id: 1 };

async fn apply(machine: &mut StateMachine, leader: LeaderId<u64, u64>, index: u64) {
    let entry = Entry { log_id: LogId::new(leader, index), payload: EntryPayload::Blank };
    machine.apply(stream::iter([Ok((entry, None))])).await.unwrap();
}

#[test]
fn entries_that_arrive_together_are_not_admitted_to_the_same_room() {
    let disk = SimDisk::new(1);
    disk.set_capacity(64 << 20);
    let options = Options { segment_bytes: 1 << 10, ..Options::default() };
    let (log, _) = Log::open_on(disk.mount(), options).unwrap();
    let storage = Storage::new(log.clone(), Executor::Threads);
    let entry = Bytes::from(vec![0; 1 << 20]);
    let most = log.room_for(fila_log::Purpose::CatchingUp) as usize / entry.len();
    let entries = vec![entry; most / 4 * 3];
    let first = storage.admit(&entries).unwrap();
    assert!(storage.admit(&entries).is_err());
    drop(first);
    assert!(storage.admit(&entries).is_ok());
}

#[tokio::test]
async fn a_stopped_group_does_not_claim_to_have_applied_its_deleted_entries() {
    let (_, _, mut machine) = Fresh(0).build().await.unwrap();
    machine.stopped.cancel();
    assert!(machine.apply(stream::empty()).await.is_err());
}

#[tokio::test]
async fn a_successors_entries_wait_until_the_old_leader_lets_go() {
    // openraft lets a second node win in the same term.
    for new in [LeaderId { term: 2, ..OLD }, LeaderId { node_id: 2, ..OLD }] {
        let (replica, _, mut machine) = Fresh(0).build().await.unwrap();
        apply(&mut machine, OLD, 0).await;
        let held = guard(&replica, OLD).await.unwrap();
        assert!(apply(&mut machine, OLD, 1).now_or_never().is_some());
        assert!(apply(&mut machine, new, 2).now_or_never().is_none());
        drop(held);
        apply(&mut machine, new, 2).await;
        assert!(guard(&replica, OLD).await.is_none());
    }
}

#[tokio::test]
async fn a_snapshot_waits_until_the_old_leader_lets_go() {
    let (_, _, mut successor) = Fresh(0).build().await.unwrap();
    apply(&mut successor, LeaderId { term: 2, node_id: 2 }, 5).await;
    let sent = successor.build_snapshot().await.unwrap();

    let (replica, _, mut machine) = Fresh(0).build().await.unwrap();
    apply(&mut machine, OLD, 0).await;
    let held = guard(&replica, OLD).await.unwrap();
    let mut install = std::pin::pin!(machine.install_snapshot(&sent.meta, sent.snapshot));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut install).await.is_err());
    drop(held);
    install.await.unwrap();
    assert!(guard(&replica, OLD).await.is_none());
}

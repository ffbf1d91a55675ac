//! Our log as openraft uses it: its storage suite, and damage.

use std::sync::Arc;

use bytes::Bytes;
use fila_log::{EntryId, Log, Options, sim::SimDisk};
use openraft::{
    RaftLogReader, StorageError,
    testing::log::{StoreBuilder, Suite},
};
use parking_lot::Mutex;

use super::{Replica, log_store::LogStore, replica::StateMachine, types::Types};
use crate::{
    housekeeping::{Chore, Housekeeper},
    queue::QueueMachine,
};

/// Makes a group in a new log with a cache of this many bytes.
struct Fresh(usize);

impl StoreBuilder<Types, LogStore, StateMachine> for Fresh {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
        let options = Options { segment_bytes: 1 << 10, cache_bytes: self.0, ..Options::default() };
        let (log, _) = Log::open_on(SimDisk::new(1).mount(), options).unwrap();
        let replica = Arc::new(Mutex::new(Replica::new(QueueMachine::new(Arc::default()))));
        let (housekeeper, mut chores) = Housekeeper::new();
        // The suite never reopens a log, so it needs no checkpoints.
        tokio::spawn(async move {
            while let Some(Chore::Checkpoint(done)) = chores.recv().await {
                _ = done.send(());
            }
        });
        Ok((
            (),
            LogStore::new(log.group(1), housekeeper.clone()),
            StateMachine::new(replica, log, housekeeper),
        ))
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

    let (housekeeper, mut chores) = Housekeeper::new();
    let mut store = LogStore::new(log.group(1), housekeeper.clone());
    assert!(!housekeeper.blames_damage(&anyhow::anyhow!("something else")));
    let text = store.try_get_log_entries(0..1).await.unwrap_err().to_string();
    assert!(text.contains("fail their checksum"), "{text}");
    assert!(housekeeper.blames_damage(&anyhow::anyhow!(text)));
    assert!(matches!(chores.try_recv(), Ok(Chore::Damage(_))));
}

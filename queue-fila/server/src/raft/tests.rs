//! The storage suite of openraft, run on our log.

use std::sync::Arc;

use fila_log::{Log, Options, sim::SimDisk};
use openraft::{
    StorageError,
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
        Ok(((), LogStore::new(log.group(1)), StateMachine::new(replica, log, housekeeper)))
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

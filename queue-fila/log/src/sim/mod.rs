//! A seeded disk in memory that loses power, fails and fills up, for tests.
//!
//! ```
//! use fila_log::{Log, Options, Vote, sim::SimDisk};
//!
//! let disk = SimDisk::new(7);
//! let (log, _) = Log::open_on(disk.mount(), Options::default())?;
//! let vote = Vote { term: 1, node: 1, committed: true };
//! log.group(1).save_vote(vote, |_| {});
//! log.flush()?;
//!
//! disk.power_loss();
//! let (log, _) = Log::open_on(disk.mount(), Options::default())?;
//! assert_eq!(log.group(1).vote(), Some(vote));
//! # Ok::<(), fila_log::Error>(())
//! ```

mod machine;
mod medium;
mod mount;

use std::collections::BTreeMap;
use std::sync::Arc;

use machine::{Fault, Machine, Trigger};
use mount::Mount;
use parking_lot::Mutex;

use crate::directory::Directory;
use crate::disk::{Barrier, Disk};
use crate::{Log, Options, Recovery, Result, recovery};

/// One directory on a simulated machine. Clones share it.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine::new(seed))))
    }

    /// The directory as one process sees it. It works until the next kill or power loss.
    pub fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Mount { machine: self.0.clone(), process: self.0.lock().process })
    }

    /// Ends the process. What it did not sync stays in the page cache, still at risk.
    pub fn kill(&self) {
        self.0.lock().kill();
    }

    /// Ends the process, and keeps a random part of the writes and names that were not synced.
    pub fn power_loss(&self) {
        self.0.lock().power_loss();
    }

    /// Kills the process in the middle of the change or sync that follows `ops` others.
    pub fn halt_after(&self, ops: u64) {
        self.0.lock().fault = Some((Trigger::After(ops), Fault::Halt));
    }

    /// Kills the process as it starts the next sync of this kind.
    pub fn halt_at(&self, sync: Barrier) {
        self.0.lock().fault = Some((Trigger::At(sync), Fault::Halt));
    }

    /// Fails the one change or sync that follows `ops` others. A failed write may be partly done.
    /// As on Linux, the writes of a failed sync stay readable and no later sync stores them.
    pub fn fail_after(&self, ops: u64) {
        self.0.lock().fault = Some((Trigger::After(ops), Fault::Error));
    }

    /// Fails the next sync of this kind.
    pub fn fail_at(&self, sync: Barrier) {
        self.0.lock().fault = Some((Trigger::At(sync), Fault::Error));
    }

    /// Makes every sync of this kind do nothing, as if the call were missing from the code.
    pub fn skip(&self, sync: Barrier) {
        self.0.lock().skipped = Some(sync);
    }

    /// Sets the size of the filesystem, which starts at 1 TiB.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    /// The space that the files take.
    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// Every file, with its contents.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.0.lock();
        machine.names.iter().map(|(name, file)| (name.clone(), file.lock().contents())).collect()
    }

    /// Makes every read fail that covers this byte of a file, which must exist.
    pub fn set_unreadable(&self, name: &str, offset: usize) {
        self.0.lock().names[name].lock().unreadable = Some(offset);
    }

    /// Overwrites or creates a file durably, or with `None` deletes it, as damage would.
    pub fn replace(&self, name: &str, contents: Option<&[u8]>) {
        self.0.lock().replace(name, contents);
    }
}

/// Does the work of a log's threads on the caller's, so that a seed repeats exactly.
pub struct Stepper(Log);

impl Stepper {
    /// Opens a log that starts no threads. Only `flush`, `checkpoint` and `close` commit unasked.
    pub fn open(disk: &SimDisk, options: Options) -> Result<(Log, Recovery, Self)> {
        let (log, recovery) = Log::start(recovery::open(Directory(disk.mount()), options, false)?)?;
        Ok((log.clone(), recovery, Self(log)))
    }

    /// Has `wake` called after each write, which then waits for a [`commit`](Self::commit).
    pub fn on_write(&self, wake: impl Fn() + Send + Sync + 'static) {
        _ = self.0.shared.on_write.set(Box::new(wake));
    }

    /// Writes and syncs what was appended, and calls back.
    pub fn commit(&self) {
        self.0.shared.commit();
    }

    /// Writes the marker and syncs the copies of headers, as happens when the log goes quiet.
    pub fn mark_idle(&self) {
        self.0.shared.mark_idle();
        self.0.shared.sync_headers(true);
    }

    /// Frees retired segments and prepares the next one.
    pub fn tidy(&self) {
        self.0.shared.tidy();
    }
}

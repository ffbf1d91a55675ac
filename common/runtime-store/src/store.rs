//! The handle that reads from memory and writes through to sled.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::disk::Disk;
use crate::{Error, Refused, Snapshot};

/// A live map of strings. Clones share it.
///
/// Reads never wait for the disk. Changes do, so async code makes them on a blocking thread.
#[derive(Debug, Clone)]
pub struct RuntimeStore(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// Held for the whole of a change, so that disk and memory see changes in one order.
    disk: Mutex<Option<Disk>>,
    current: watch::Sender<Snapshot>,
}

/// An empty store that is only in memory.
impl Default for RuntimeStore {
    fn default() -> Self {
        Self::new(None, Snapshot::default())
    }
}

impl RuntimeStore {
    /// Opens or creates a store that has `dir` to itself. Each change is on stable storage when
    /// its call returns.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let disk = Disk::open(dir.as_ref())?;
        disk.load().map(|contents| Self::new(Some(disk), contents))
    }

    fn new(disk: Option<Disk>, contents: Snapshot) -> Self {
        Self(Arc::new(Inner { disk: Mutex::new(disk), current: watch::Sender::new(contents) }))
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<Arc<str>> {
        self.0.current.borrow().shared(key).cloned()
    }

    /// Everything, as it is now.
    pub fn snapshot(&self) -> Snapshot {
        self.0.current.borrow().clone()
    }

    /// A receiver that is told of each change from now on.
    pub fn watch(&self) -> watch::Receiver<Snapshot> {
        self.0.current.subscribe()
    }

    /// Whether [`set`](Self::set) would be refused now.
    pub fn check_set(&self, key: &str, value: &str) -> Result<(), Refused> {
        self.0.current.borrow().check_set(key, value)
    }

    /// Sets `key`.
    pub fn set(&self, key: &str, value: &str) -> Result<(), Error> {
        let disk = self.0.disk.lock();
        self.check_set(key, value)?;
        disk.iter().try_for_each(|disk| disk.write([(key, Some(value))]))?;
        self.0.current.send_modify(|current| current.insert(key, value));
        Ok(())
    }

    /// Removes `key`, and says whether it was set.
    pub fn delete(&self, key: &str) -> Result<bool, Error> {
        let disk = self.0.disk.lock();
        if self.get(key).is_none() {
            return Ok(false);
        }
        disk.iter().try_for_each(|disk| disk.write([(key, None)]))?;
        self.0.current.send_modify(|current| current.remove(key));
        Ok(true)
    }

    /// Replaces everything with `entries` in one step, as when installing a copy from elsewhere.
    pub fn replace(
        &self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<(), Error> {
        let mut new = Snapshot::default();
        for (key, value) in entries {
            new.check_set(key.as_ref(), value.as_ref())?;
            new.insert(key.as_ref(), value.as_ref());
        }
        let disk = self.0.disk.lock();
        let old = self.snapshot();
        if new != old {
            if let Some(disk) = &*disk {
                let gone = old.list("").filter(|(key, _)| new.get(key).is_none());
                let changed = new.list("").filter(|&(key, value)| old.get(key) != Some(value));
                let gone = gone.map(|(key, _)| (key, None));
                disk.write(gone.chain(changed.map(|(key, value)| (key, Some(value)))))?;
            }
            self.0.current.send_replace(new);
        }
        Ok(())
    }
}

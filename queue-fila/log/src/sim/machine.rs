//! A simulated machine: its directory, and the faults that are waiting to happen.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::medium::Inode;
use crate::disk::Barrier;

pub(super) type Node = Arc<Mutex<Inode>>;
type Names = BTreeMap<String, Node>;

pub(super) struct Machine {
    pub(super) rng: Rng,
    /// Counts processes. The mounts of earlier ones no longer work.
    pub(super) process: u64,
    pub(super) locked: bool,
    pub(super) capacity: u64,
    pub(super) fault: Option<(Trigger, Fault)>,
    pub(super) skipped: Option<Barrier>,
    pub(super) names: Names,
    durable_names: Names,
    unsynced_names: Vec<Link>,
}

pub(super) enum Trigger {
    After(u64),
    At(Barrier),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Halt,
    Error,
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(match fault {
            Fault::Halt => "the simulated process is gone",
            Fault::Error => "simulated I/O error",
        })
    }
}

/// A creation, rename or removal. It happens whole or not at all.
pub(super) struct Link {
    pub(super) from: Option<String>,
    pub(super) to: Option<String>,
    pub(super) file: Node,
}

impl Link {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from {
            // It depends on an earlier change, which was lost.
            if !names.get(from).is_some_and(|file| Arc::ptr_eq(file, &self.file)) {
                return;
            }
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.file.clone())));
    }
}

impl Machine {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            process: 0,
            locked: false,
            capacity: 1 << 40,
            fault: None,
            skipped: None,
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_names: Vec::new(),
        }
    }

    pub(super) fn used(&self) -> u64 {
        self.names.values().map(|file| file.lock().allocated()).sum()
    }

    pub(super) fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    /// Counts a change or a sync, and fails if the fault strikes it.
    pub(super) fn step(&mut self, sync: Option<Barrier>) -> Result<(), Fault> {
        let strikes = |(trigger, _): &mut (Trigger, Fault)| match trigger {
            Trigger::After(ops) => ops.checked_sub(1).map(|left| *ops = left).is_none(),
            Trigger::At(kind) => sync == Some(*kind),
        };
        let Some((_, fault)) = self.fault.take_if(strikes) else { return Ok(()) };
        if fault == Fault::Halt {
            self.kill();
        }
        Err(fault)
    }

    pub(super) fn link(&mut self, link: Link) {
        link.apply(&mut self.names);
        self.unsynced_names.push(link);
    }

    pub(super) fn sync_names(&mut self) {
        self.unsynced_names.clear();
        self.durable_names = self.names.clone();
    }

    pub(super) fn replace(&mut self, name: &str, contents: Option<&[u8]>) {
        self.sync_names();
        match contents {
            Some(bytes) => {
                *self.names.entry(name.into()).or_default().lock() = Inode::holding(bytes)
            }
            None => drop(self.names.remove(name)),
        }
        self.sync_names();
    }

    pub(super) fn kill(&mut self) {
        self.process += 1;
        self.locked = false;
        self.fault = None;
    }

    pub(super) fn power_loss(&mut self) {
        self.kill();
        let percent = [0, 50, 75, 100][self.rng.usize(..4)];
        for link in self.unsynced_names.drain(..) {
            if self.rng.u8(..100) < percent {
                link.apply(&mut self.durable_names);
            }
        }
        self.names = self.durable_names.clone();
        self.names.values().for_each(|file| file.lock().power_loss(&mut self.rng));
    }
}

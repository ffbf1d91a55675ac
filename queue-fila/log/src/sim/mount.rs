//! The disk seam on a simulated machine.

use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::machine::{Fault, Link, Machine, Node};
use super::medium::Change;
use crate::disk::{Barrier, Disk, File, Listed, Mode, Space};

#[derive(Clone)]
pub(super) struct Mount {
    pub(super) machine: Arc<Mutex<Machine>>,
    pub(super) process: u64,
}

impl Mount {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        if machine.process == self.process { Ok(machine) } else { Err(Fault::Halt.into()) }
    }

    fn relink(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        let mut machine = self.machine()?;
        let file = machine.names.get(from).ok_or(ErrorKind::NotFound)?.clone();
        machine.step(None)?;
        machine.link(Link { from: Some(from.into()), to: to.map(String::from), file });
        Ok(())
    }
}

impl Disk for Mount {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(!std::mem::replace(&mut self.machine()?.locked, true))
    }

    fn unlock(&self) -> io::Result<()> {
        self.machine()?.locked = false;
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<Listed>> {
        let describe = |(name, file): (&String, &Node)| {
            let file = file.lock();
            Listed { name: name.clone(), len: file.len(), allocated: file.allocated() }
        };
        Ok(self.machine()?.names.iter().map(describe).collect())
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Box<dyn File>> {
        let mut machine = self.machine()?;
        if mode == Mode::Write && !machine.names.contains_key(name) {
            machine.step(None)?;
            machine.link(Link { from: None, to: Some(name.into()), file: Node::default() });
        }
        let node = machine.names.get(name).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Box::new(SimFile { mount: self.clone(), node }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.relink(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.relink(name, None)
    }

    fn sync(&self, why: Barrier) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.step(Some(why))?;
        if machine.skipped != Some(why) {
            machine.sync_names();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let machine = self.machine()?;
        Ok(Space { free: machine.free(), total: machine.capacity })
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.machine()?.rng.u64(..))
    }
}

struct SimFile {
    mount: Mount,
    node: Node,
}

impl File for SimFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let _machine = self.mount.machine()?;
        let (node, offset) = (self.node.lock(), offset as usize);
        match node.unreadable {
            Some(bad) if (offset..offset + buf.len()).contains(&bad) => Err(Fault::Error.into()),
            _ => Ok(node.read(buf, offset)),
        }
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<()> {
        let mut machine = self.mount.machine()?;
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let allocated = self.node.lock().allocated();
        let fits = (allocated + machine.free()).saturating_sub(offset) as usize;
        let mut outcome = machine.step(None).map_err(io::Error::from);
        if outcome.is_err() {
            bytes.truncate(machine.rng.usize(..=bytes.len()));
        } else if bytes.len() > fits {
            outcome = Err(ErrorKind::StorageFull.into());
        }
        bytes.truncate(fits);
        if !bytes.is_empty() {
            self.node.lock().change(Change::Write(offset as usize, bytes));
        }
        outcome
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut machine = self.mount.machine()?;
        machine.step(None)?;
        self.node.lock().change(Change::SetLen(len as usize));
        Ok(())
    }

    fn sync(&self, why: Barrier) -> io::Result<()> {
        let mut machine = self.mount.machine()?;
        let outcome = machine.step(Some(why));
        match outcome {
            Ok(()) if machine.skipped != Some(why) => self.node.lock().sync(),
            Err(Fault::Error) => self.node.lock().scatter(&mut machine.rng),
            _ => {}
        }
        Ok(outcome?)
    }
}

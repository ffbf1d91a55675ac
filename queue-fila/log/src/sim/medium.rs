//! A simulated file: what a process reads, what the medium holds, and the changes between them.

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Inode {
    visible: Contents,
    durable: Contents,
    unsynced: Vec<Change>,
    /// Any read that covers this offset fails.
    pub(super) unreadable: Option<usize>,
}

/// The bytes up to the furthest write. From there to `len` is a hole.
#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    len: usize,
}

pub(super) enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Contents {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        if self.bytes.len() < end {
            self.bytes.extend_from_slice(&vec![0; end - self.bytes.len()]);
        }
        self.bytes[offset..end].copy_from_slice(bytes);
        self.len = self.len.max(end);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => self.write(*offset, bytes),
            Change::SetLen(len) => {
                self.bytes.truncate(*len);
                self.len = *len;
            }
        }
    }
}

impl Inode {
    pub(super) fn holding(bytes: &[u8]) -> Self {
        let contents = Contents { bytes: bytes.to_vec(), len: bytes.len() };
        Self { visible: contents.clone(), durable: contents, ..Self::default() }
    }

    pub(super) fn len(&self) -> u64 {
        self.visible.len as u64
    }

    pub(super) fn allocated(&self) -> u64 {
        self.visible.bytes.len() as u64
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        let mut contents = vec![0; self.visible.len];
        self.read(&mut contents, 0);
        contents
    }

    pub(super) fn read(&self, buf: &mut [u8], offset: usize) -> usize {
        let len = buf.len().min(self.visible.len.saturating_sub(offset));
        let stored = self.visible.bytes.get(offset..).unwrap_or_default();
        let (data, hole) = buf[..len].split_at_mut(len.min(stored.len()));
        data.copy_from_slice(&stored[..data.len()]);
        hole.fill(0);
        len
    }

    pub(super) fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// Stores some sectors of the unsynced changes, in any order, and forgets the rest. A sector
    /// may be cut short at any byte, which is harsher than a real disk.
    pub(super) fn scatter(&mut self, rng: &mut Rng) {
        let percent = [0, 50, 90, 100][rng.usize(..4)];
        rng.shuffle(&mut self.unsynced);
        for change in self.unsynced.drain(..) {
            let Change::Write(start, bytes) = &change else {
                if rng.u8(..100) < percent {
                    self.durable.apply(&change);
                }
                continue;
            };
            let mut done = 0;
            while done < bytes.len() {
                let len = (SECTOR_BYTES - (start + done) % SECTOR_BYTES).min(bytes.len() - done);
                let kept = match rng.u8(..100) < percent {
                    true => len,
                    false if rng.u8(..4) == 0 => rng.usize(..len),
                    false => 0,
                };
                if kept > 0 {
                    self.durable.write(start + done, &bytes[done..done + kept]);
                }
                done += len;
            }
        }
    }

    pub(super) fn power_loss(&mut self, rng: &mut Rng) {
        self.scatter(rng);
        self.visible = self.durable.clone();
    }
}

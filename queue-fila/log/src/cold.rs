//! Cold segments: blobs packed end to end, written by compaction and by imports.
//!
//! Reads go straight to a blob. The frame before it is only for a salvage that has no index.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::{BufMut, BytesMut};

use crate::address::SegmentId;
use crate::directory::{Handle, Name, STRIDE_BYTES};
use crate::disk::Barrier;
use crate::format::VERSION;
use crate::segments::Life;
use crate::shared::{Purpose, Shared};
use crate::{Error, Location, MAX_ENTRY_BYTES, Result, blob};

const MAGIC: &[u8] = b"FILACOLD";
pub(crate) const FRAME_BYTES: usize = 8;

/// What precedes a blob: its length, and a checksum of its location.
fn frame(blob: Location) -> [u8; FRAME_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&blob.at.to_le_bytes());
    hasher.update(&blob.len.to_le_bytes());
    (u64::from(hasher.finalize()) << 32 | u64::from(blob.len)).to_le_bytes()
}

/// The blob that follows, if `bytes` at `address` start with a frame.
pub(crate) fn framed(bytes: &[u8], address: u64) -> Option<Location> {
    let len = u32::from_le_bytes(*bytes.first_chunk()?);
    let blob = Location { at: address + FRAME_BYTES as u64, len };
    let plausible = (blob::OVERHEAD..=blob::OVERHEAD + MAX_ENTRY_BYTES).contains(&(len as usize));
    (plausible && bytes.starts_with(&frame(blob))).then_some(blob)
}

/// Writes blobs outside any entry. Dropping it before [`finish`](Self::finish) discards them.
pub struct BlobWriter {
    written: Imported,
    current: Option<Current>,
    buffer: BytesMut,
    /// Compaction frees space, so it may use all of the reserve. An import may use a part.
    may_use_reserve: bool,
    failed: bool,
}

struct Current {
    id: SegmentId,
    file: Handle,
    /// Where the buffer goes.
    offset: u64,
}

/// Keeps imported blobs. Hold it until the state that checkpoints capture names them; any that
/// it does not name go with the next checkpoint after that. Only a checkpoint that names a blob
/// makes it survive a restart.
#[must_use]
pub struct Imported {
    shared: Arc<Shared>,
    segments: Vec<SegmentId>,
    /// Whether anyone may have kept a location.
    pub(crate) published: bool,
}

impl BlobWriter {
    pub(crate) fn for_import(shared: Arc<Shared>) -> Self {
        let written = Imported { shared, segments: Vec::new(), published: false };
        Self {
            written,
            current: None,
            buffer: BytesMut::new(),
            may_use_reserve: false,
            failed: false,
        }
    }

    pub(crate) fn for_compaction(shared: Arc<Shared>) -> Self {
        Self { may_use_reserve: true, ..Self::for_import(shared) }
    }

    /// Adds a blob, which can be read after `finish`. After an error, every call fails.
    pub fn put(&mut self, content: &[u8]) -> Result<Location> {
        self.guarded(|this| {
            if content.len() > MAX_ENTRY_BYTES {
                return Err(Error::too_large(content.len()));
            }
            let mut current = match this.current.take() {
                Some(current) => current,
                None => this.begin()?,
            };
            let at = current.id.address(current.offset + (this.buffer.len() + FRAME_BYTES) as u64);
            let location = Location { at, len: (blob::OVERHEAD + content.len()) as u32 };
            this.buffer.put_slice(&frame(location));
            blob::put(&mut this.buffer, |out| out.put_slice(content));
            let full =
                current.offset + this.buffer.len() as u64 >= this.written.shared.segment_bytes;
            if full || this.buffer.len() >= STRIDE_BYTES {
                this.write_out(&mut current)?;
            }
            this.current = (!full).then_some(current);
            Ok(location)
        })
    }

    /// Syncs the blobs.
    pub fn finish(mut self) -> Result<Imported> {
        self.guarded(|this| {
            this.current.take().map_or(Ok(()), |mut last| this.write_out(&mut last))
        })?;
        if !self.written.segments.is_empty() {
            self.written.shared.dir.sync(Barrier::ColdName)?;
        }
        self.written.published = true;
        Ok(self.written)
    }

    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.failed {
            return Err(Error::Invalid("an earlier write of this import failed".into()));
        }
        step(self).inspect_err(|_| self.failed = true)
    }

    fn begin(&mut self) -> Result<Current> {
        let shared = &self.written.shared;
        let id = {
            let mut memory = shared.memory.lock();
            memory.running()?;
            memory.segments.add_cold()
        };
        self.written.segments.push(id);
        self.buffer.put_slice(MAGIC);
        self.buffer.put_u32_le(VERSION);
        Ok(Current { id, file: shared.dir.create(Name::Segment(id))?, offset: 0 })
    }

    fn write_out(&mut self, current: &mut Current) -> Result<()> {
        let shared = &self.written.shared;
        for stride in self.buffer.chunks(STRIDE_BYTES) {
            let len = stride.len() as u64;
            let room = || shared.measure().map(|_| shared.room_for(Purpose::CatchingUp));
            if !self.may_use_reserve && room()? < len {
                return Err(shared.dir.error("import into", io::ErrorKind::StorageFull.into()));
            }
            let started = Instant::now();
            current.file.write(current.offset, stride)?;
            current.file.sync(Barrier::Cold)?;
            current.offset += len;
            shared.memory.lock().segments.grow(current.id, current.offset);
            shared.pause(started.elapsed())?;
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let mut memory = self.shared.memory.lock();
        let since = memory.segments.tick();
        let life = if self.published { Life::Live { since } } else { Life::Retired { at: 0 } };
        self.segments.iter().for_each(|id| memory.segments.set_life(*id, life));
        self.shared.call_recycler(&mut memory);
    }
}

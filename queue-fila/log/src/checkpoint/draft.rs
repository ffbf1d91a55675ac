//! Writes a checkpoint beside the stored one, and then replaces it.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::file::{BLOCK_BYTES, COPIES, Copies, FileHeader, PAYLOAD_BYTES, checksum};
use super::{Manifest, Stored};
use crate::directory::{Directory, Handle, Name, STRIDE_BYTES};
use crate::disk::{Barrier, Mode};
use crate::format::Identity;
use crate::{Error, Result};

/// What fills the blocks of one stride.
const BUFFER_BYTES: usize = STRIDE_BYTES / BLOCK_BYTES * PAYLOAD_BYTES;

pub(crate) struct Draft<'a> {
    dir: &'a Directory,
    header: FileHeader,
    files: Vec<Handle>,
    /// Called after each stride with the time it took.
    pause: &'a dyn Fn(Duration) -> Result<()>,
    buffer: Vec<u8>,
    /// The length of the stream before `buffer`.
    written: u64,
    /// Set by a failed write, whatever the image made of it.
    failed: bool,
}

impl<'a> Draft<'a> {
    pub(crate) fn create(
        dir: &'a Directory,
        identity: Identity,
        sequence: u64,
        pause: &'a dyn Fn(Duration) -> Result<()>,
    ) -> Result<Self> {
        let header = FileHeader { format: crate::FORMAT, sequence, identity, manifest: 0..0 };
        let (files, buffer) = (Vec::new(), Vec::new());
        let mut draft = Self { dir, header, files, pause, buffer, written: 0, failed: false };
        for copy in COPIES {
            draft.files.push(dir.create(Name::CheckpointDraft(copy))?);
        }
        Ok(draft)
    }

    /// Adds whatever `write` writes to the stream, and returns where it is.
    pub(crate) fn section(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Range<u64>> {
        let start = self.position();
        write(self).and_then(|()| self.flush()).map_err(|cause| {
            let other = |cause| self.dir.error("write a checkpoint in", cause);
            cause.downcast::<Error>().unwrap_or_else(other)
        })?;
        Ok(start..self.position())
    }

    /// Ends the stream and syncs it. The stored checkpoint still stands.
    pub(crate) fn finish(&mut self, manifest: &Manifest) -> Result<()> {
        self.header.manifest = self.section(|out| out.write_all(&manifest.encode()))?;
        self.files.iter().try_for_each(|file| file.write(0, &self.header.encode()))?;
        self.write_out()
    }

    /// Replaces the stored checkpoint. After an error, a restart may find either one.
    pub(crate) fn install(self, manifest: Manifest) -> Result<Stored> {
        for copy in COPIES {
            self.dir.rename(Name::CheckpointDraft(copy), Name::Checkpoint(copy))?;
        }
        self.dir.sync(Barrier::CheckpointName)?;
        let [a, b] = COPIES.map(|copy| self.dir.open(Name::Checkpoint(copy), Mode::Read).ok());
        Ok(Stored { copies: Copies::new(self.dir.clone(), self.header.clone(), [a, b]), manifest })
    }

    fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn write_out(&mut self) -> Result<()> {
        let first = 1 + self.written / PAYLOAD_BYTES as u64;
        self.buffer.resize(self.buffer.len().next_multiple_of(PAYLOAD_BYTES), 0);
        let mut blocks = Vec::with_capacity(self.buffer.len() / PAYLOAD_BYTES * BLOCK_BYTES);
        for (number, payload) in (first..).zip(self.buffer.chunks(PAYLOAD_BYTES)) {
            blocks.extend_from_slice(payload);
            blocks.extend(checksum(self.header.sequence, number, payload));
        }
        self.written = self.position();
        self.buffer.clear();
        self.files.iter().try_for_each(|file| {
            file.write(first * BLOCK_BYTES as u64, &blocks)?;
            file.sync(Barrier::Checkpoint)
        })
    }
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == BUFFER_BYTES {
            let started = Instant::now();
            let written = self.write_out().and_then(|()| (self.pause)(started.elapsed()));
            written.inspect_err(|_| self.failed = true)?;
        }
        let taken = bytes.len().min(BUFFER_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.failed { Err(io::Error::other("an earlier write failed")) } else { Ok(()) }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // Frees the space of a failed draft. What stays is removed by the next draft or start.
        for copy in COPIES {
            let _ = self.dir.remove(Name::CheckpointDraft(copy));
        }
    }
}

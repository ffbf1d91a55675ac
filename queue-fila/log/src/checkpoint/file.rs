//! A checkpoint on disk: two identical files of checksummed blocks.
//!
//! Block 0 is the header. The others hold one stream: the groups' states, then the manifest. Each
//! block is read from whichever copy has it intact.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::Manifest;
use crate::directory::{Directory, Handle, Listing, Name};
use crate::disk::{Barrier, Mode};
use crate::format::Identity;
use crate::{Error, FORMAT, Result};

pub(crate) const COPIES: [char; 2] = ['a', 'b'];
pub(super) const BLOCK_BYTES: usize = 4096;
/// What a block holds before its checksum.
pub(super) const PAYLOAD_BYTES: usize = BLOCK_BYTES - 4;
const BLOCKS_PER_READ: u64 = 64;
const MAGIC: &[u8; 8] = b"FILACKPT";

/// Ties a block to its checkpoint and its place. The header, which has to be read before its
/// sequence is known, uses 0.
pub(super) fn checksum(sequence: u64, block: u64, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&if block == 0 { 0 } else { sequence }.to_le_bytes());
    hasher.update(&block.to_le_bytes());
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileHeader {
    pub(super) format: u32,
    /// Grows with each checkpoint.
    pub(crate) sequence: u64,
    pub(crate) identity: Identity,
    /// Where the manifest is in the stream, which ends with it.
    pub(super) manifest: Range<u64>,
}

impl FileHeader {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut block = MAGIC.to_vec();
        block.put_u32_le(self.format);
        let Identity { incarnation, salt } = self.identity;
        for word in [self.sequence, incarnation, salt, self.manifest.start, self.manifest.end] {
            block.put_u64_le(word);
        }
        block.resize(PAYLOAD_BYTES, 0);
        block.extend(checksum(0, 0, &block));
        block
    }

    fn read(dir: &Directory, file: &Handle) -> Result<Option<Self>> {
        let block = file.read(0, BLOCK_BYTES).unwrap_or_default();
        let Some(mut fields) = block.strip_prefix(MAGIC).filter(|_| intact(0, 0, &block)) else {
            return Ok(None);
        };
        let version = fields.get_u32_le();
        if version > FORMAT {
            return Err(Error::Newer { dir: dir.path(), version });
        }
        let [sequence, incarnation, salt, start, end] = [(); 5].map(|()| fields.get_u64_le());
        let identity = Identity { incarnation, salt };
        Ok(Some(Self { format: version, sequence, identity, manifest: start..end }))
    }

    fn blocks(&self) -> u64 {
        1 + self.manifest.end.div_ceil(PAYLOAD_BYTES as u64)
    }
}

fn intact(sequence: u64, number: u64, block: &[u8]) -> bool {
    block.len() == BLOCK_BYTES
        && block[PAYLOAD_BYTES..] == checksum(sequence, number, &block[..PAYLOAD_BYTES])
}

/// The open copies of one checkpoint.
#[derive(Clone)]
pub(crate) struct Copies(Arc<Files>);

struct Files {
    dir: Directory,
    header: FileHeader,
    files: [Option<Handle>; 2],
}

impl Copies {
    pub(crate) fn new(dir: Directory, header: FileHeader, files: [Option<Handle>; 2]) -> Self {
        Self(Arc::new(Files { dir, header, files }))
    }

    /// Finds the newest checkpoint. The copies differ after a crash between their two renames.
    pub(crate) fn find(dir: &Directory, listing: &Listing) -> Result<Option<Self>> {
        let mut files = [None, None];
        let mut headers = Vec::new();
        for (slot, name) in files.iter_mut().zip(COPIES.map(Name::Checkpoint)) {
            if listing.files.contains_key(&name) {
                headers.extend(FileHeader::read(dir, slot.insert(dir.open(name, Mode::Read)?))?);
            }
        }
        let newest = headers.into_iter().max_by_key(|header| header.sequence);
        Ok(newest.map(|header| Self::new(dir.clone(), header, files)))
    }

    pub(crate) fn header(&self) -> &FileHeader {
        &self.0.header
    }

    /// The size of both copies.
    pub(crate) fn bytes(&self) -> u64 {
        2 * self.0.header.blocks() * BLOCK_BYTES as u64
    }

    pub(crate) fn reader(&self, range: Range<u64>) -> StateReader {
        StateReader { copies: self.clone(), unread: range, buffer: Vec::new(), consumed: 0 }
    }

    pub(crate) fn manifest(&self) -> Result<Manifest> {
        let mut reader = self.reader(self.0.header.manifest.clone());
        let mut bytes = Vec::new();
        while reader.refill()? {
            bytes.extend_from_slice(&reader.buffer);
        }
        Manifest::decode(&bytes).ok_or_else(|| self.damaged("its manifest is malformed".into()))
    }

    /// Checks both copies in full, and returns those that have a block to [`mend`](Self::mend).
    pub(crate) fn verify(&self) -> Result<Vec<Name>> {
        let mut flawed = [false; 2];
        for blocks in self.runs() {
            let good = self.read_blocks(blocks.clone())?;
            for (copy, flawed) in flawed.iter_mut().enumerate() {
                *flawed = *flawed || self.read_copy(copy, blocks.clone()) != good;
            }
        }
        let names = COPIES.map(Name::Checkpoint).into_iter().zip(flawed);
        Ok(names.filter_map(|(name, flawed)| flawed.then_some(name)).collect())
    }

    /// Writes a copy again, in place, so that its good blocks are never missing.
    pub(crate) fn mend(&self, copy: Name) -> Result<()> {
        let file = self.0.dir.open(copy, Mode::Write)?;
        for blocks in self.runs() {
            file.write(blocks.start * BLOCK_BYTES as u64, &self.read_blocks(blocks)?)?;
        }
        file.set_len(self.bytes() / 2)?;
        file.sync(Barrier::Rebuilt)
    }

    fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let end = self.0.header.blocks();
        (0..end).step_by(BLOCKS_PER_READ as usize).map(move |i| i..end.min(i + BLOCKS_PER_READ))
    }

    /// Whole blocks, each of them verified.
    fn read_blocks(&self, blocks: Range<u64>) -> Result<Vec<u8>> {
        let Files { header, .. } = &*self.0;
        let mut bytes = self.read_copy(0, blocks.clone());
        bytes.resize((blocks.end - blocks.start) as usize * BLOCK_BYTES, 0);
        for (number, block) in blocks.zip(bytes.chunks_mut(BLOCK_BYTES)) {
            if number == 0 {
                block.copy_from_slice(&header.encode());
            } else if !intact(header.sequence, number, block) {
                let mut copies = [1, 0].into_iter().map(|i| self.read_copy(i, number..number + 1));
                let good = copies.find(|block| intact(header.sequence, number, block));
                let lost = || self.damaged(format!("block {number} is bad in both copies"));
                block.copy_from_slice(&good.ok_or_else(lost)?);
            }
        }
        Ok(bytes)
    }

    /// What cannot be read counts as damaged, and comes from the other copy.
    fn read_copy(&self, copy: usize, blocks: Range<u64>) -> Vec<u8> {
        let offset = blocks.start.saturating_mul(BLOCK_BYTES as u64);
        let len = (blocks.end - blocks.start) as usize * BLOCK_BYTES;
        let file = self.0.files[copy].as_ref();
        file.and_then(|file| file.read(offset, len).ok()).unwrap_or_default()
    }

    fn damaged(&self, what: String) -> Error {
        self.0.dir.damaged(Name::Checkpoint(COPIES[0]), what)
    }
}

/// Streams what an [`Image`](crate::Image) wrote. It yields only verified bytes.
pub struct StateReader {
    copies: Copies,
    unread: Range<u64>,
    buffer: Vec<u8>,
    consumed: usize,
}

impl StateReader {
    /// Replaces the buffer with the next part. False at the end.
    pub(crate) fn refill(&mut self) -> Result<bool> {
        const PAYLOAD: u64 = PAYLOAD_BYTES as u64;
        self.buffer.clear();
        self.consumed = 0;
        if self.unread.is_empty() {
            return Ok(false);
        }
        let first = self.unread.start / PAYLOAD;
        let end = self.unread.end.div_ceil(PAYLOAD).min(first + BLOCKS_PER_READ);
        for block in self.copies.read_blocks(1 + first..1 + end)?.chunks(BLOCK_BYTES) {
            let skip = self.unread.start % PAYLOAD;
            let take = (PAYLOAD - skip).min(self.unread.end - self.unread.start);
            self.buffer.extend_from_slice(&block[skip as usize..][..take as usize]);
            self.unread.start += take;
        }
        Ok(true)
    }
}

impl BufRead for StateReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() {
            self.refill()?;
        }
        Ok(&self.buffer[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed = self.buffer.len().min(self.consumed + amount);
    }
}

impl Read for StateReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(out)?;
        self.consume(read);
        Ok(read)
    }
}

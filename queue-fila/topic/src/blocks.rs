//! Where a topic's records are.

use std::{collections::VecDeque, sync::Arc};

use fila_core::{Body, Millis};

/// The most blocks that share a chunk.
const CHUNK: usize = 512;

/// Consecutive records in one blob.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    /// The position of the first.
    pub first: u64,
    /// How many there are.
    pub count: u32,
    /// What they count for against the topic's size limit.
    pub bytes: u32,
    /// The `bytes` of all blocks that came before it.
    pub offset: u64,
    /// The time of the last.
    pub time: Millis,
    /// Whether it took the place of smaller blocks.
    pub is_merged: bool,
    /// Its blob.
    pub body: Body,
}

impl Block {
    /// The position after its last record.
    pub fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }

    /// What tells its blob from every other of the topic, in order of position.
    pub fn key(&self) -> u64 {
        self.end() << 1 | u64::from(self.is_merged)
    }
}

/// Blocks in order of position. A clone shares them in chunks.
#[derive(Debug, Clone, Default)]
pub struct Blocks {
    /// None is empty.
    chunks: VecDeque<Arc<VecDeque<Block>>>,
    len: u64,
    records: u64,
    bytes: u64,
    blob_bytes: u64,
}

impl PartialEq for Blocks {
    fn eq(&self, other: &Self) -> bool {
        self.from(0).eq(other.from(0))
    }
}

impl Blocks {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.len
    }

    /// How many records they have.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// What they count for against the size limit.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The length of their blobs.
    pub fn blob_bytes(&self) -> u64 {
        self.blob_bytes
    }

    /// The block that has `position`, if one does, and all after it.
    pub fn from(&self, position: u64) -> impl Iterator<Item = &Block> {
        self.after(move |block| block.end() <= position)
    }

    /// The blocks after all those that are `passed`, which must be the first ones.
    pub fn after(&self, passed: impl Fn(&Block) -> bool) -> impl Iterator<Item = &Block> {
        let (chunk, at) = self.find(passed);
        let first = self.chunks.get(chunk).into_iter().flat_map(move |first| first.range(at..));
        let later = self.chunks.range(self.chunks.len().min(chunk + 1)..);
        first.chain(later.flat_map(|chunk| chunk.iter()))
    }

    /// The last block that begins at `position` or before.
    pub(crate) fn at_or_before(&self, position: u64) -> Option<&Block> {
        match self.find(|block| block.first <= position) {
            (chunk, 0) => self.chunks[chunk.checked_sub(1)?].back(),
            (chunk, at) => self.chunks[chunk].get(at - 1),
        }
    }

    /// Adds a block that shares no position with another.
    pub fn insert(&mut self, block: Block) {
        let (mut chunk, mut at) = self.find(|other| other.first < block.first);
        if chunk == self.chunks.len() {
            match self.chunks.back().filter(|last| last.len() < CHUNK) {
                Some(last) => (chunk, at) = (chunk - 1, last.len()),
                None => self.chunks.push_back(Arc::default()),
            }
        }
        Arc::make_mut(&mut self.chunks[chunk]).insert(at, block);
        self.tally(&block, u64::wrapping_add);
    }

    /// Takes out the first block from `position` on.
    pub(crate) fn remove(&mut self, position: u64) -> Option<Block> {
        let (chunk, at) = self.find(|block| block.end() <= position);
        let blocks = Arc::make_mut(self.chunks.get_mut(chunk)?);
        let block = blocks.remove(at)?;
        match blocks.len() {
            0 => drop(self.chunks.remove(chunk)),
            len if len * 4 < blocks.capacity() => blocks.shrink_to_fit(),
            _ => {}
        }
        self.tally(&block, u64::wrapping_sub);
        Some(block)
    }

    /// The blocks in order of their keys, from `key` on.
    pub fn by_key(&self, key: u64) -> impl Iterator<Item = &Block> {
        self.after(move |block| block.key() < key)
    }

    /// Notes that compaction moved a blob. This is the one change that is not replicated.
    pub(crate) fn relocate(&mut self, key: u64, from: Body, to: Body) {
        let (chunk, at) = self.find(|block| block.key() < key);
        if let Some(blocks) = self.chunks.get_mut(chunk)
            && (blocks[at].key(), blocks[at].body) == (key, from)
        {
            Arc::make_mut(blocks)[at].body = to;
        }
    }

    /// Dates the blocks that are later than `time` to that.
    pub(crate) fn rewind(&mut self, time: Millis) {
        let (first, _) = self.find(|block| block.time <= time);
        let blocks = self.chunks.range_mut(first..).flat_map(Arc::make_mut);
        blocks.for_each(|block| block.time = block.time.min(time));
    }

    /// The chunk of the first block that is not `passed`, and its place in that.
    fn find(&self, passed: impl Fn(&Block) -> bool) -> (usize, usize) {
        let chunk = self.chunks.partition_point(|chunk| chunk.back().is_some_and(&passed));
        (chunk, self.chunks.get(chunk).map_or(0, |chunk| chunk.partition_point(passed)))
    }

    fn tally(&mut self, block: &Block, change: fn(u64, u64) -> u64) {
        self.len = change(self.len, 1);
        self.records = change(self.records, block.count.into());
        self.bytes = change(self.bytes, block.bytes.into());
        self.blob_bytes = change(self.blob_bytes, block.body.len.into());
    }
}

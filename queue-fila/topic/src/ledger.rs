//! The replicated state of a topic. Applying reads no clock and no record.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use fila_core::{Body, Millis, Progress};

use crate::{
    Batch, Block, Blocks, Command, DEDUP_WINDOW, Expiry, Head, Id, Mark, PRODUCER_MEMORY, Producer,
    Receipt, Seen, Shards,
};

/// The most blocks that one batch trims, so that it holds up no other.
const TRIMMED: usize = 4096;
/// A topic remembers this many streams for good. Past it, it forgets those with no record left.
pub(crate) const KEPT_STREAMS: u64 = if cfg!(test) { 8 } else { 1 << 20 };

/// Everything that a checkpoint or snapshot holds. A clone shares the large parts.
#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    /// The serial of the last batch.
    pub serial: u64,
    /// The time of the last batch.
    pub time: Millis,
    /// The last time that ages were measured from.
    pub trusted_time: Millis,
    /// The time of the last record that was trimmed, or 0.
    pub trimmed_time: Millis,
    /// The position of the next record.
    pub next: u64,
    /// The bytes of all blocks so far.
    pub appended: u64,
    /// The highest sequence number of a stream that was forgotten. A new stream goes on from it.
    pub floor: u64,
    /// The blocks that are kept.
    pub blocks: Blocks,
    /// From each of these positions up to another, there may have been records that are lost.
    pub holes: BTreeMap<u64, u64>,
    /// The streams.
    pub streams: Shards<Head>,
    /// Their marks, oldest first.
    pub marks: Shards<Arc<VecDeque<Mark>>>,
    /// The idempotency keys.
    pub seen: Shards<Seen>,
    /// The producers.
    pub producers: Shards<Arc<Producer>>,
    /// How far the bindings had come, by their ids.
    pub bindings: BTreeMap<u64, Progress>,
}

impl Default for Image {
    fn default() -> Self {
        let (serial, time, trusted_time, trimmed_time, appended, floor) = Default::default();
        let (blocks, holes, streams, marks, seen, producers, bindings) = Default::default();
        Self {
            serial,
            time,
            trusted_time,
            trimmed_time,
            next: 1,
            appended,
            floor,
            blocks,
            holes,
            streams,
            marks,
            seen,
            producers,
            bindings,
        }
    }
}

impl Image {
    /// The position of the oldest record, or else of the next.
    pub fn first(&self) -> u64 {
        self.blocks.from(0).next().map_or(self.next, |block| block.first)
    }

    /// The `appended` bytes before the block that has `position`.
    pub fn offset_of(&self, position: u64) -> u64 {
        self.blocks.from(position).next().map_or(self.appended, |block| block.offset)
    }

    /// How many positions from `from` up to `to` are known to have had a record.
    pub fn count_between(&self, from: u64, to: u64) -> u64 {
        let holes = self.holes.iter();
        let skipped = holes.map(|(start, end)| to.min(*end).saturating_sub(from.max(*start)));
        to.saturating_sub(from).saturating_sub(skipped.sum())
    }

    /// Whether a hole lies between the two.
    pub(crate) fn has_hole(&self, from: u64, to: u64) -> bool {
        self.count_between(from, to) < to.saturating_sub(from)
    }

    /// Whether a batch with no command would let go of anything.
    pub fn would_expire(&self, expiry: &Expiry) -> bool {
        let remembers = !self.seen.is_empty() || !self.producers.is_empty();
        self.trimmable(expiry).is_some() || (remembers && self.has_outlived_memory(expiry))
    }

    fn trimmable(&self, expiry: &Expiry) -> Option<&Block> {
        self.blocks.from(0).next().filter(|oldest| {
            let is_free = expiry.needed.is_none_or(|needed| oldest.end() <= needed);
            let is_old = oldest.time + expiry.retention <= expiry.now;
            (is_old && is_free)
                || (self.blocks.bytes() > expiry.max_bytes && (is_free || expiry.drops))
        })
    }

    fn has_outlived_memory(&self, expiry: &Expiry) -> bool {
        self.time + PRODUCER_MEMORY.max(DEDUP_WINDOW) <= expiry.now
    }
}

/// An [`Image`], and the sums derived from it.
#[derive(Debug, Default)]
pub struct Ledger {
    image: Image,
    marks: u64,
    receipt_bytes: u64,
}

impl Ledger {
    /// The ledger that `image` was taken of.
    pub fn restore(image: Image) -> Self {
        let marks = image.marks.iter().map(|(_, marks)| marks.len() as u64).sum();
        let receipt_bytes = image.producers.iter().map(|(_, it)| it.footprint()).sum();
        Self { image, marks, receipt_bytes }
    }

    /// Its state, to read or to clone.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The most memory that it takes, counting the copy that a checkpoint may hold.
    pub fn footprint(&self) -> u64 {
        let Image { blocks, streams, marks, seen, producers, .. } = &self.image;
        let entries = streams.len() + seen.len() + marks.len() + producers.len();
        96 * entries + 64 * blocks.count() + 32 * self.marks + self.receipt_bytes
    }

    /// Notes that compaction moved the blob of the block with this key.
    pub fn relocate(&mut self, key: u64, from: Body, to: Body) {
        self.image.blocks.relocate(key, from, to);
    }

    /// Makes a hole of the block with this key, as a repair must if its blob is lost.
    pub fn erase(&mut self, key: u64) -> Option<Block> {
        let first = self.image.blocks.by_key(key).next()?.first;
        let block = self.image.blocks.remove(first)?;
        self.image.holes.insert(block.first, block.end());
        Some(block)
    }

    /// Applies a batch, unless it was planned on top of another that never came.
    #[must_use = "the leader that planned a skipped batch is out of step"]
    pub fn apply(&mut self, batch: Batch<Body>) -> bool {
        let follows = batch.serial == self.image.serial + 1;
        if follows {
            self.apply_unchecked(batch);
        }
        follows
    }

    /// Applies a batch even across a hole in the log, as a repair must.
    pub fn apply_unchecked(&mut self, Batch { serial, time, expiry, commands }: Batch<Body>) {
        if self.image.has_outlived_memory(&expiry) {
            (self.image.seen, self.image.producers, self.receipt_bytes) = Default::default();
        }
        self.image.serial = serial;
        self.image.time = self.image.time.max(time);
        commands.into_iter().for_each(|command| self.execute(command, time));
        self.expire(&expiry);
    }

    /// A command that does not fit the state does nothing, so that no log can stop a replica.
    fn execute(&mut self, command: Command<Body>, time: Millis) {
        let image = &mut self.image;
        match command {
            Command::Append { first, count, bytes, body } if first >= image.next && count > 0 => {
                let (offset, time) = (image.appended, image.time);
                let block = Block { first, count, bytes, offset, time, is_merged: false, body };
                image.blocks.insert(block);
                self.skip(first);
                (self.image.next, self.image.appended) = (block.end(), offset + u64::from(bytes));
            }
            Command::Append { .. } => {}
            Command::Merge { first, count, body } => self.merge(first, count, body),
            Command::Skip(next) => self.skip(next),
            Command::Head(id, head) => *image.streams.entry(id) = head,
            Command::Mark(id, mark) => {
                Arc::make_mut(image.marks.entry(id)).push_back(mark);
                self.marks += 1;
            }
            Command::Seen(id, seen) => *image.seen.entry(id) = seen,
            Command::Receipt { producer, oldest, receipt } => self.note(producer, oldest, receipt),
            Command::Progress(bindings) => image.bindings = bindings,
            Command::Rewind => self.rewind(time),
        }
    }

    fn rewind(&mut self, time: Millis) {
        let image = &mut self.image;
        (image.time, image.trimmed_time) = (time, image.trimmed_time.min(time));
        image.blocks.rewind(time);
        image.seen.values_mut().for_each(|seen| seen.time = seen.time.min(time));
        let producers = image.producers.values_mut().filter(|it| it.heard_at > time);
        producers.for_each(|producer| Arc::make_mut(producer).heard_at = time);
    }

    fn skip(&mut self, next: u64) {
        if next > self.image.next {
            self.image.holes.insert(std::mem::replace(&mut self.image.next, next), next);
        }
    }

    /// Does nothing if one of the blocks has been trimmed since the merge was planned.
    fn merge(&mut self, first: u64, count: u32, body: Body) {
        let (blocks, end) = (&mut self.image.blocks, first + u64::from(count));
        let parts: Vec<Block> =
            blocks.from(first).take_while(|it| it.end() <= end).copied().collect();
        let sum = |field: fn(&Block) -> u32| parts.iter().map(field).fold(0, u32::saturating_add);
        let Some((oldest, newest)) = parts.first().zip(parts.last()) else { return };
        if oldest.first == first && sum(|part| part.count) == count {
            parts.iter().for_each(|part| _ = blocks.remove(part.first));
            let (bytes, time) = (sum(|part| part.bytes), newest.time);
            blocks.insert(Block { count, bytes, time, is_merged: true, body, ..*oldest });
        }
    }

    fn note(&mut self, producer: u64, oldest: u64, receipt: Receipt) {
        let producer = Arc::make_mut(self.image.producers.entry(Id::of_producer(producer)));
        (producer.oldest, producer.heard_at) = (producer.oldest.max(oldest), self.image.time);
        self.receipt_bytes += receipt.footprint();
        let at = producer.receipts.partition_point(|known| known.number < receipt.number);
        producer.receipts.insert(at, receipt);
        while let Some(old) = producer.receipts.pop_front_if(|it| it.number < producer.oldest) {
            self.receipt_bytes -= old.footprint();
        }
    }

    fn expire(&mut self, expiry: &Expiry) {
        let Self { image, marks, receipt_bytes } = self;
        // The bindings' progress is saved later than it is acted on. Without this, the next leader
        // would take what is trimmed here for lost.
        if let Some(needed) = expiry.needed.filter(|_| image.trimmable(expiry).is_some()) {
            image.bindings.values_mut().for_each(|it| it.next = it.next.max(needed));
        }
        for _ in 0..TRIMMED {
            let Some(&oldest) = image.trimmable(expiry) else { break };
            image.blocks.remove(oldest.first);
            image.trimmed_time = oldest.time;
        }
        if expiry.now > 0 {
            image.trusted_time = expiry.now;
        }
        let (turn, first, now) = (image.serial, image.first(), expiry.now);
        image.seen.sweep(turn, |seen| seen.time + DEDUP_WINDOW <= now, |_| false);
        let forget = |producer: &mut Arc<Producer>| {
            *receipt_bytes -= producer.footprint();
            false
        };
        image.producers.sweep(turn, |it| it.heard_at + PRODUCER_MEMORY <= now, forget);
        let is_trimmed = |mark: &Mark| mark.position < first;
        let trim = |all: &mut Arc<VecDeque<Mark>>| {
            let (count, all) = (all.partition_point(is_trimmed), Arc::make_mut(all));
            *marks -= all.drain(..count).len() as u64;
            !all.is_empty()
        };
        image.marks.sweep(turn, |all| all.front().is_some_and(is_trimmed), trim);
        if image.streams.len() > KEPT_STREAMS {
            let forget = |head: &mut Head| {
                image.floor = image.floor.max(head.last.seq);
                false
            };
            image.streams.sweep(turn, |head| is_trimmed(&head.last), forget);
        }
    }
}

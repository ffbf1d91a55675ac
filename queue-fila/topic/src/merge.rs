//! Choosing small blocks to merge, so that memory does not follow the number of publishes.

use crate::{Block, Image, Policy};

/// The fewest blocks that are worth a merge, if they do not fill one.
const FEWEST: usize = 4;
/// The most blocks that are looked at in one call.
const SLICE: usize = 4096;

/// Goes through a topic's blocks once, as they come.
#[derive(Debug, Default)]
pub struct Merger {
    /// The position of the next block to look at.
    next: u64,
    /// The small blocks before it that may be merged, and their bytes.
    run: Vec<Block>,
    bytes: u32,
}

impl Merger {
    /// The next blocks to merge, if there are any yet. A block is trimmed when its newest record is,
    /// so theirs span no more than a 16th of the retention.
    pub fn next(&mut self, image: &Image, policy: &Policy) -> Option<Vec<Block>> {
        let (full, span) = (policy.block_bytes(), policy.expiry.retention / 16);
        if self.run.first().is_some_and(|oldest| oldest.first < image.first()) {
            (self.next, self.run, self.bytes) = Default::default();
        }
        for block in image.blocks.from(self.next).take(SLICE) {
            let is_small = !block.is_merged && block.bytes < full / 4;
            let joins =
                |oldest: &Block| block.first == self.next && block.time <= oldest.time + span;
            if !(is_small && self.run.first().is_none_or(joins)) {
                let run = self.take();
                if run.len() >= FEWEST {
                    return Some(run);
                }
            }
            self.next = block.end();
            if is_small {
                self.run.push(*block);
                self.bytes += block.bytes;
            }
            if self.bytes >= full / 2 {
                return Some(self.take());
            }
        }
        None
    }

    fn take(&mut self) -> Vec<Block> {
        self.bytes = 0;
        std::mem::take(&mut self.run)
    }
}

//! An ordered set of message numbers, in a byte or two for each.

use std::{collections::VecDeque, ops::Range};

use crate::Seq;

/// The most bytes of a block's gaps, which bounds the scan for a number in the middle.
const BLOCK_BYTES: usize = 256;
/// The most bytes of one gap.
const GAP_BYTES: usize = 10;

/// Numbers are delta-encoded in blocks. Messages mostly join at the back and leave at the front,
/// and neither takes a search.
#[derive(Debug, Default)]
pub(super) struct SeqSet {
    /// In order, and without overlap.
    blocks: VecDeque<Block>,
    len: usize,
}

/// One number or more.
#[derive(Debug)]
struct Block {
    first: Seq,
    last: Seq,
    /// From each number to the next, as varints.
    gaps: Vec<u8>,
}

/// Two neighbours in a block, and where the gap between them is.
struct Step {
    from: Seq,
    to: Seq,
    bytes: Range<usize>,
}

impl SeqSet {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn first(&self) -> Option<Seq> {
        self.blocks.front().map(|block| block.first)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Seq> {
        let numbers = self.blocks.iter().map(|block| (block.first, block.steps()));
        numbers.flat_map(|(first, steps)| std::iter::once(first).chain(steps.map(|step| step.to)))
    }

    /// Adds a number, and says whether it is new.
    pub(super) fn insert(&mut self, seq: Seq) -> bool {
        match self.blocks.back_mut() {
            Some(back) if seq <= back.last => {
                let at = self.block_of(seq);
                if !self.blocks[at].insert(seq) {
                    return false;
                }
                if let Some(rest) = self.blocks[at].split() {
                    self.blocks.insert(at + 1, rest);
                }
            }
            Some(back) if !back.is_full() => back.push(seq),
            back => {
                // Most sets never need a second block.
                if back.is_none() {
                    self.blocks.reserve_exact(1);
                }
                self.blocks.push_back(Block { first: seq, last: seq, gaps: Vec::new() });
            }
        }
        self.len += 1;
        true
    }

    /// Takes a number out, and says whether it was there.
    pub(super) fn remove(&mut self, seq: Seq) -> bool {
        let at = self.block_of(seq);
        let Some(block) = self.blocks.get_mut(at) else { return false };
        if (block.first, block.last) == (seq, seq) {
            self.blocks.remove(at);
            if self.blocks.len() * 8 < self.blocks.capacity() {
                self.blocks.shrink_to(self.blocks.len() * 2);
            }
        } else if !block.remove(seq) {
            return false;
        }
        self.len -= 1;
        true
    }

    /// The first block that reaches as far as `seq`.
    fn block_of(&self, seq: Seq) -> usize {
        match self.blocks.front() {
            Some(front) if seq <= front.last => 0,
            _ => self.blocks.partition_point(|block| block.last < seq),
        }
    }
}

impl Block {
    fn is_full(&self) -> bool {
        self.gaps.len() + GAP_BYTES > BLOCK_BYTES
    }

    fn steps(&self) -> impl Iterator<Item = Step> {
        let (mut to, mut end) = (self.first, 0);
        std::iter::from_fn(move || {
            let (from, start) = (to, end);
            loop {
                let byte = *self.gaps.get(end)?;
                to += u64::from(byte & 0x7f) << (7 * (end - start));
                end += 1;
                if byte < 0x80 {
                    return Some(Step { from, to, bytes: start..end });
                }
            }
        })
    }

    fn push(&mut self, seq: Seq) {
        self.gaps.extend(varint(seq - self.last));
        self.last = seq;
    }

    /// Adds a number that is not past its last, and says whether it is new.
    fn insert(&mut self, seq: Seq) -> bool {
        if seq < self.first {
            self.replace(0..0, &[self.first - seq]);
            self.first = seq;
            return true;
        }
        let step = self.steps().find(|step| seq <= step.to);
        let around = step.filter(|step| step.from < seq && seq < step.to);
        around.map(|it| self.replace(it.bytes, &[seq - it.from, it.to - seq])).is_some()
    }

    /// Takes out a number that is not its only one, and says whether it was there.
    fn remove(&mut self, seq: Seq) -> bool {
        let mut steps = self.steps();
        let before = if seq == self.first { None } else { steps.find(|step| seq <= step.to) };
        let after = steps.next();
        drop(steps);
        match (before, after) {
            (None, Some(after)) if after.from == seq => {
                self.first = after.to;
                self.gaps.drain(after.bytes);
            }
            (Some(before), None) if before.to == seq => {
                self.last = before.from;
                self.gaps.truncate(before.bytes.start);
            }
            (Some(before), Some(after)) if before.to == seq => {
                self.replace(before.bytes.start..after.bytes.end, &[after.to - before.from]);
            }
            _ => return false,
        }
        true
    }

    fn replace(&mut self, bytes: Range<usize>, gaps: &[u64]) {
        let (mut encoded, mut len) = ([0; 2 * GAP_BYTES], 0);
        for byte in gaps.iter().copied().flat_map(varint) {
            encoded[len] = byte;
            len += 1;
        }
        self.gaps.reserve_exact(len.saturating_sub(bytes.len()));
        self.gaps.splice(bytes, encoded[..len].iter().copied());
    }

    /// Gives up its second half, if it has grown too long.
    fn split(&mut self) -> Option<Self> {
        if self.gaps.len() <= BLOCK_BYTES {
            return None;
        }
        let middle = self.steps().find(|step| step.bytes.end >= BLOCK_BYTES / 2)?;
        let gaps = self.gaps.split_off(middle.bytes.end);
        self.gaps.truncate(middle.bytes.start);
        Some(Self { first: middle.to, last: std::mem::replace(&mut self.last, middle.from), gaps })
    }
}

/// Seven bits a byte, the lowest first. The high bit says that more follow.
fn varint(number: u64) -> impl Iterator<Item = u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|it| *it > 0));
    rests.map(|rest| if rest < 0x80 { rest as u8 } else { rest as u8 | 0x80 })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_behaves_like_a_btree() {
        for spacing in [1, 100, 70_000, u64::MAX / 2000] {
            let mut rng = fastrand::Rng::with_seed(spacing);
            let (mut set, mut model) = (SeqSet::default(), BTreeSet::<Seq>::new());
            for step in 0..40_000 {
                let grows = rng.u32(..100) < [85, 10][step / 5000 % 2];
                let seq = match (rng.u32(..4), model.first(), model.last()) {
                    (0, Some(first), _) => *first,
                    (1, _, Some(last)) => last.saturating_add(u64::from(grows) * spacing),
                    _ => rng.u64(..2000) * spacing,
                };
                match grows {
                    true => assert_eq!(set.insert(seq), model.insert(seq)),
                    false => assert_eq!(set.remove(seq), model.remove(&seq)),
                }
                assert_eq!((set.len(), set.first()), (model.len(), model.first().copied()));
                assert!(step % 100 > 0 || set.iter().eq(model.iter().copied()));
                assert!(set.blocks.iter().all(|block| block.gaps.len() <= BLOCK_BYTES));
            }
        }
    }
}

//! Numbered payloads that a receiver can check byte for byte.

use std::ops::Range;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes, BytesMut};

const NUMBER: usize = size_of::<u64>();

/// Makes and checks payloads of one size: a number, then bytes that do not compress.
#[derive(Debug)]
pub(crate) struct Payloads {
    filler: Vec<u8>,
}

impl Payloads {
    pub(crate) fn new(size: usize) -> Self {
        let mut filler = vec![0; size - NUMBER];
        fastrand::Rng::with_seed(1).fill(&mut filler);
        Self { filler }
    }

    pub(crate) fn filler(&self) -> &[u8] {
        &self.filler
    }

    pub(crate) fn put(&self, number: u64, out: &mut impl BufMut) {
        out.put_u64_le(number);
        out.put_slice(&self.filler);
    }

    /// The payloads with these numbers, in one allocation.
    pub(crate) fn make(&self, numbers: Range<u64>) -> Vec<Bytes> {
        let count = (numbers.end - numbers.start) as usize;
        let mut all = BytesMut::with_capacity(count * (NUMBER + self.filler.len()));
        let one = |number| {
            self.put(number, &mut all);
            all.split().freeze()
        };
        numbers.map(one).collect()
    }

    /// The number of a payload whose every other byte is right.
    pub(crate) fn number(&self, payload: &[u8]) -> Result<u64> {
        let intact = payload.split_first_chunk().filter(|(_, filler)| *filler == self.filler);
        intact.map(|(number, _)| u64::from_le_bytes(*number)).context("a message arrived damaged")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_bytes_pass() {
        let payloads = Payloads::new(64);
        let made = payloads.make(5..7);
        assert_eq!((made[1].len(), payloads.number(&made[1]).unwrap()), (64, 6));
        assert!(payloads.number(&made[0][..63]).is_err());
        assert!(payloads.number(&[&made[0][..63], &[!made[0][63]]].concat()).is_err());
    }
}

//! Numbered payloads that a receiver can check byte for byte.

use anyhow::{Result, ensure};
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

    /// `count` payloads from number `first` on, in one allocation.
    pub(crate) fn make(&self, first: u64, count: u64) -> Vec<Bytes> {
        let mut all = BytesMut::with_capacity(count as usize * (NUMBER + self.filler.len()));
        let one = |number| {
            all.put_u64_le(number);
            all.put_slice(&self.filler);
            all.split().freeze()
        };
        (first..first + count).map(one).collect()
    }

    pub(crate) fn check(&self, payload: &[u8], expected: u64) -> Result<()> {
        let intact = payload.split_first_chunk().filter(|(_, filler)| *filler == self.filler);
        let number = intact.map(|(number, _)| u64::from_le_bytes(*number));
        ensure!(
            number == Some(expected),
            match number {
                Some(number) => format!("message {number} arrived in place of {expected}"),
                None => format!("message {expected} arrived damaged"),
            }
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_bytes_in_the_right_place_pass() {
        let payloads = Payloads::new(64);
        let made = payloads.make(5, 2);
        assert_eq!(made[1].len(), 64);
        payloads.check(&made[1], 6).unwrap();

        let error = |payload: &[u8]| payloads.check(payload, 5).unwrap_err().to_string();
        assert_eq!(error(&made[1]), "message 6 arrived in place of 5");
        assert_eq!(error(&made[0][..63]), "message 5 arrived damaged");
        assert_eq!(error(&[&made[0][..63], &[!made[0][63]]].concat()), "message 5 arrived damaged");
    }
}

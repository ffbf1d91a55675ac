//! The primitives that frames are made of: little-endian integers, varints and sized bytes.

use bytes::{BufMut, Bytes};

/// Why bytes could not be decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The input ended inside a field.
    #[error("the frame ends in the middle of a field")]
    Truncated,
    /// Bytes were left after the last field.
    #[error("the frame has {0} bytes after its last field")]
    Trailing(usize),
    /// A length or count is over its limit.
    #[error("{what} is {size}, over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its claimed size.
        size: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// The frame's kind byte is not part of the protocol.
    #[error("unknown frame kind {0:#04x}")]
    UnknownKind(u8),
    /// A field holds a value that it may not.
    #[error("{0}")]
    Invalid(String),
}

/// A checked cursor over one frame's body. Byte fields are slices of it, not copies.
#[derive(Debug, Clone)]
pub struct Reader<'a> {
    source: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first byte of `source`.
    pub fn new(source: &'a Bytes) -> Self {
        Self { source, rest: source }
    }

    /// How many bytes have been read.
    #[inline]
    pub fn position(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    /// How many bytes are left.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let (head, rest) = self.rest.split_at_checked(len).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(head)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    /// One byte.
    #[inline]
    pub fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_le_bytes)
    }

    /// Eight bytes, little-endian.
    #[inline]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_le_bytes)
    }

    /// An unsigned LEB128 integer.
    #[inline]
    pub fn varint(&mut self) -> Result<u64, DecodeError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Invalid("a varint does not fit 64 bits".into()))
    }

    /// A varint of at most `limit`; `what` names it in the error.
    #[inline]
    pub fn bounded(&mut self, what: &'static str, limit: usize) -> Result<usize, DecodeError> {
        match self.varint()? {
            size if size > limit as u64 => {
                Err(DecodeError::TooLarge { what, size, limit: limit as u64 })
            }
            size => Ok(size as usize),
        }
    }

    /// The length of a list whose items take at least a byte each, so it is safe to allocate.
    #[inline]
    pub fn count(&mut self, what: &'static str, limit: usize) -> Result<usize, DecodeError> {
        match self.bounded(what, limit)? {
            count if count > self.rest.len() => Err(DecodeError::Truncated),
            count => Ok(count),
        }
    }

    /// A varint length and that many bytes, borrowed.
    #[inline]
    pub fn slice(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = usize::try_from(self.varint()?).map_err(|_| DecodeError::Truncated)?;
        self.take(len)
    }

    /// A varint length and that many bytes, sharing the frame's buffer.
    #[inline]
    pub fn bytes(&mut self) -> Result<Bytes, DecodeError> {
        self.slice().map(|slice| self.source.slice_ref(slice))
    }

    /// A varint length and that much UTF-8.
    #[inline]
    pub fn str(&mut self) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.slice()?)
            .map_err(|_| DecodeError::Invalid("a text field is not UTF-8".into()))
    }

    /// The bytes read since `start`, an earlier [`position`](Self::position).
    #[inline]
    pub fn since(&self, start: usize) -> Bytes {
        self.source.slice(start..self.position())
    }

    /// Everything that is left, sharing the frame's buffer.
    pub fn rest(&mut self) -> Bytes {
        self.source.slice_ref(std::mem::take(&mut self.rest))
    }

    /// Checks that nothing is left.
    pub fn finish(self) -> Result<(), DecodeError> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(DecodeError::Trailing(left)),
        }
    }
}

/// The writing side of [`Reader`], for any [`BufMut`].
pub trait Put: BufMut {
    /// Writes an unsigned LEB128 integer.
    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.put_u8(value as u8);
    }

    /// Writes a varint length and the bytes.
    #[inline]
    fn put_sized(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.put_slice(bytes);
    }
}

impl<B: BufMut + ?Sized> Put for B {}

/// How many bytes [`Put::put_varint`] writes for `value`.
#[inline]
pub const fn varint_len(value: u64) -> usize {
    ((value | 1).ilog2() / 7 + 1) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for value in (0..64).flat_map(|bit| [1u64 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut out = Vec::new();
            out.put_varint(value);
            assert_eq!(out.len(), varint_len(value));
            assert_eq!(Reader::new(&out.into()).varint(), Ok(value));
        }
    }

    #[test]
    fn an_overlong_varint_is_refused() {
        let bytes = Bytes::from_static(&[0xff; 11]);
        assert!(matches!(Reader::new(&bytes).varint(), Err(DecodeError::Invalid(_))));
    }

    #[test]
    fn a_count_larger_than_the_frame_is_refused_before_allocating() {
        let bytes = Bytes::from_static(&[100, 0, 0]);
        assert_eq!(Reader::new(&bytes).count("items", 1000), Err(DecodeError::Truncated));
    }
}

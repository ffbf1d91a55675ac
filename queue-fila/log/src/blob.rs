//! Blobs: runs of bytes that carry their own checksum, so that they can be read without the entry
//! around them. A blob's [`Location`](crate::Location) covers the checksum and the content.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use crc32fast::Hasher;

/// The bytes that a blob adds in front of its content.
pub const OVERHEAD: usize = 4;

/// Appends a blob to `out`. Its content is whatever `write` appends.
pub fn put(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u32_le(0);
    write(out);
    let (checksum, content) = out[start..].split_at_mut(OVERHEAD);
    checksum.copy_from_slice(&crc32fast::hash(content).to_le_bytes());
}

/// The content of a whole blob, if it matches its checksum.
pub fn content(mut blob: Bytes) -> Option<Bytes> {
    let checksum = blob.try_get_u32_le().ok()?;
    (crc32fast::hash(&blob) == checksum).then_some(blob)
}

/// Whether a damaged blob still has either this `content` or its checksum.
pub(crate) fn was(damaged: &[u8], content: &[u8]) -> bool {
    damaged.split_first_chunk::<OVERHEAD>().is_some_and(|(checksum, left)| {
        left.len() == content.len()
            && (left == content || u32::from_le_bytes(*checksum) == crc32fast::hash(content))
    })
}

/// The checksum that `data` would have if each of its `blobs` matched its own.
pub(crate) fn checksum_if_intact(data: &[u8], blobs: &[Range<usize>]) -> Option<u32> {
    let (mut hasher, mut done) = (Hasher::new(), 0);
    for blob in blobs {
        let (stored, content) = data.get(blob.clone())?.split_first_chunk::<OVERHEAD>()?;
        hasher.update(data.get(done..blob.start + OVERHEAD)?);
        let len = content.len() as u64;
        hasher.combine(&Hasher::new_with_initial_len(u32::from_le_bytes(*stored), len));
        done = blob.end;
    }
    hasher.update(&data[done..]);
    Some(hasher.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_with_any_bit_flipped_tells_its_content_from_another() {
        let mut whole = BytesMut::new();
        put(&mut whole, |out| out.put_slice(b"message"));
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(was(&damaged, b"message") && !was(&damaged, b"another"), "{bit}");
        }
        assert!(!was(&vec![0; whole.len()], b"message"));
    }
}

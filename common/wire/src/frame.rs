//! Length-prefixed frames: a little-endian `u32` counting what follows, a kind byte, the body.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::codec::DecodeError;

/// The bytes of a frame's length prefix.
pub const PREFIX: usize = 4;

/// One frame, without its length prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// What the body holds.
    pub kind: u8,
    /// Everything after the kind byte.
    pub body: Bytes,
}

/// The whole size, prefix included, of the frame that `buffer` starts with, once its prefix is
/// there. `limit` bounds the prefix's value.
pub fn size(buffer: &[u8], limit: usize) -> Result<Option<usize>, DecodeError> {
    let Some(prefix) = buffer.first_chunk() else { return Ok(None) };
    match u32::from_le_bytes(*prefix) as usize {
        0 => Err(DecodeError::Invalid("a frame has length 0".into())),
        len if len > limit => Err(DecodeError::TooLarge {
            what: "the frame's length",
            size: len as u64,
            limit: limit as u64,
        }),
        len => Ok(Some(PREFIX + len)),
    }
}

/// Takes the first frame off `buffer`, if all of it has arrived.
pub fn split(buffer: &mut BytesMut, limit: usize) -> Result<Option<Frame>, DecodeError> {
    let Some(size) = size(buffer, limit)?.filter(|&size| size <= buffer.len()) else {
        return Ok(None);
    };
    let kind = buffer[PREFIX];
    buffer.advance(PREFIX + 1);
    Ok(Some(Frame { kind, body: buffer.split_to(size - PREFIX - 1).freeze() }))
}

/// Appends a frame whose body `body` writes.
#[inline]
pub fn put(out: &mut BytesMut, kind: u8, body: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u32_le(0);
    out.put_u8(kind);
    body(out);
    let len =
        u32::try_from(out.len() - start - PREFIX).expect("frames are limited far below 4 GiB");
    out[start..start + PREFIX].copy_from_slice(&len.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_split_off_only_when_whole() {
        let mut whole = BytesMut::new();
        put(&mut whole, 7, |out| out.put_slice(b"abc"));
        assert_eq!(&whole[..], b"\x04\0\0\0\x07abc");
        for len in 0..whole.len() {
            assert_eq!(split(&mut BytesMut::from(&whole[..len]), 4), Ok(None));
        }
        assert_eq!(split(&mut whole, 4), Ok(Some(Frame { kind: 7, body: "abc".into() })));
        assert!(whole.is_empty());
    }

    #[test]
    fn a_huge_length_is_refused_from_the_prefix_alone() {
        let error = size(&[0xff; 4], 1024).unwrap_err();
        assert_eq!(error.to_string(), "the frame's length is 4294967295, over the limit of 1024");
    }
}

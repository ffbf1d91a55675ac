//! Cache requests and their replies.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{HEAD, kind, put};
use crate::codec::{DecodeError, Put, Reader, varint_len};

/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 4096;

/// An operation on one key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    /// Stores a value.
    Put {
        /// The value.
        value: Bytes,
        /// How long it lives, in milliseconds; 0 is for ever.
        ttl_ms: u64,
    },
    /// Reads the value.
    Get,
    /// Removes the value.
    Delete,
}

impl Operation {
    /// The length of the frame that [`put`](Self::put) writes.
    pub fn frame_len(&self, key: &[u8]) -> usize {
        let rest = match self {
            Self::Put { value, ttl_ms } => varint_len(*ttl_ms) + value.len(),
            Self::Get | Self::Delete => 0,
        };
        HEAD + varint_len(key.len() as u64) + key.len() + rest
    }

    /// Appends the request.
    pub fn put(&self, out: &mut BytesMut, id: u32, key: &[u8]) {
        let kind = match self {
            Self::Put { .. } => kind::CACHE_PUT,
            Self::Get => kind::CACHE_GET,
            Self::Delete => kind::CACHE_DELETE,
        };
        put(out, kind, id, |out| {
            out.put_sized(key);
            if let Self::Put { value, ttl_ms } = self {
                out.put_varint(*ttl_ms);
                out.put_slice(value);
            }
        });
    }

    /// Decodes a request into its key and operation.
    pub fn decode(kind: u8, body: &Bytes) -> Result<(Bytes, Self), DecodeError> {
        let mut reader = Reader::new(body);
        let key = reader.bytes()?;
        check_key(&key)?;
        let operation = match kind {
            kind::CACHE_PUT => Self::Put { ttl_ms: reader.varint()?, value: reader.rest() },
            kind::CACHE_GET => Self::Get,
            kind::CACHE_DELETE => Self::Delete,
            other => return Err(DecodeError::UnknownKind(other)),
        };
        reader.finish().map(|()| (key, operation))
    }
}

/// Checks a key's length.
pub fn check_key(key: &[u8]) -> Result<(), DecodeError> {
    match key.len() {
        0 => Err(DecodeError::Invalid("the cache key is empty".into())),
        1..=MAX_KEY_BYTES => Ok(()),
        len => Err(DecodeError::TooLarge {
            what: "the length of the cache key",
            size: len as u64,
            limit: MAX_KEY_BYTES as u64,
        }),
    }
}

/// Appends a `VALUE` reply. A put, and a delete that found its key, reply with an empty value.
pub fn put_value(out: &mut BytesMut, id: u32, value: Option<&[u8]>) {
    put(out, kind::VALUE, id, |out| {
        out.put_u8(value.is_some().into());
        out.put_slice(value.unwrap_or_default());
    });
}

/// Decodes the body of a `VALUE` reply.
pub fn decode_value(mut body: Bytes) -> Result<Option<Bytes>, DecodeError> {
    let is_there = body.try_get_u8().map_err(|_| DecodeError::Truncated)? != 0;
    Ok(is_there.then_some(body))
}

//! A message's contents: one self-checking blob inside the entry that enqueued it.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::{
    codec::{Put, Reader, varint_len},
    headers::Headers,
};
use fila_core::Fields;

use super::Decoded;

/// What stays on disk of a message, or of a result.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Content {
    pub(crate) headers: Headers,
    pub(crate) attributes: Headers,
    pub(crate) payload: Bytes,
}

/// The attribute that names the API key whose job a message is. It comes after any that a hook gave.
pub(crate) const OWNER: &str = "fila:by";
/// The attribute by which a salvage tells a result from a message.
const RESULT_MARK: &str = "fila:result";

impl Content {
    pub(crate) fn of_result(payload: Bytes) -> Self {
        let attributes = Headers::from_pairs([(RESULT_MARK, "")]).unwrap_or_default();
        Self { payload, attributes, ..Self::default() }
    }

    pub(crate) fn is_result(&self) -> bool {
        self.attributes.get(RESULT_MARK).is_some()
    }

    /// What stands for contents that were damaged on every node. No producer can set an attribute.
    pub(crate) fn lost() -> Self {
        let headers = Headers::from_pairs([("fila:damaged", "true")]).unwrap_or_default();
        Self { attributes: headers.clone(), headers, payload: Bytes::new() }
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.payload.is_empty() && *self == Self::lost()
    }

    /// The length of its blob.
    pub(crate) fn blob_len(&self) -> usize {
        let sized = |headers: &Headers| {
            let len = headers.as_wire().len();
            varint_len(len as u64) + len
        };
        fila_log::blob::OVERHEAD
            + sized(&self.headers)
            + sized(&self.attributes)
            + self.payload.len()
    }

    pub(super) fn put_blob(&self, out: &mut BytesMut) {
        fila_log::blob::put(out, |out| {
            out.put_sized(self.headers.as_wire());
            out.put_sized(self.attributes.as_wire());
            out.put_slice(&self.payload);
        });
    }

    /// Reads what the log gives for a blob.
    pub(crate) fn decode(bytes: &Bytes) -> io::Result<Self> {
        fn headers(reader: &mut Reader) -> Decoded<Headers> {
            Headers::large_from_wire(reader.bytes()?)
        }
        if !bytes.is_empty() && fila_replication::is_lost(bytes) {
            return Ok(Self::lost());
        }
        let mut reader = Reader::new(bytes);
        let mut read = || -> Decoded<Self> {
            let (headers, attributes) = (headers(&mut reader)?, headers(&mut reader)?);
            Ok(Self { headers, attributes, payload: reader.rest() })
        };
        read().map_err(|error| super::unreadable("a message", error))
    }
}

impl Fields for Content {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)
    }
}

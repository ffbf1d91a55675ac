//! A stream of small records, written and read a block at a time.
//!
//! The blocks are frames as on the wire. A block's kind says what its records are, and an empty
//! block of kind 0 ends the stream.

use std::io::{self, Read, Write};

use bytes::{BufMut, Bytes, BytesMut};
use felix_fila_wire::{
    codec::{DecodeError, Reader},
    frame,
};

use super::unreadable;

const END: u8 = 0;
/// A block is written once it is this full.
const BLOCK: usize = 64 << 10;
/// No block is longer than this.
const LIMIT: usize = 16 << 20;

pub struct RecordWriter<'a> {
    out: &'a mut dyn Write,
    kind: u8,
    block: BytesMut,
}

impl<'a> RecordWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, kind: END, block: BytesMut::new() }
    }

    /// Adds the record that `write` writes.
    pub fn put(&mut self, kind: u8, write: impl FnOnce(&mut BytesMut)) -> io::Result<()> {
        if !self.block.is_empty() && (kind != self.kind || self.block.len() >= BLOCK) {
            self.flush()?;
        }
        self.kind = kind;
        write(&mut self.block);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.put(END, |_| ())?;
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        // A checkpoint that cannot be read must never replace one that can.
        if self.block.len() >= LIMIT {
            return Err(io::Error::other(format!("a record is over the limit of {LIMIT} bytes")));
        }
        let mut head = Vec::with_capacity(frame::PREFIX + 1);
        head.put_u32_le(self.block.len() as u32 + 1);
        head.put_u8(self.kind);
        self.out.write_all(&head)?;
        self.out.write_all(&self.block)?;
        self.block.clear();
        Ok(())
    }
}

/// Calls `record` for each record up to the end of the stream, and reads no further.
pub fn read(
    input: &mut dyn Read,
    mut record: impl FnMut(u8, &mut Reader) -> Result<(), DecodeError>,
) -> io::Result<()> {
    let invalid = |error| unreadable("a record", error);
    loop {
        let mut head = [0; frame::PREFIX + 1];
        input.read_exact(&mut head)?;
        let size = frame::size(&head, LIMIT).map_err(invalid)?.unwrap_or(head.len());
        let mut block = vec![0; size - head.len()];
        input.read_exact(&mut block)?;
        let (kind, block) = (head[frame::PREFIX], Bytes::from(block));
        if kind == END {
            return Ok(());
        }
        let mut reader = Reader::new(&block);
        while reader.remaining() > 0 {
            record(kind, &mut reader).map_err(invalid)?;
        }
    }
}

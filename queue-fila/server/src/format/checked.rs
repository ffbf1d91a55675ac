//! A byte stream in checksummed pieces, for what leaves the log's care: backups.
//!
//! A piece is its length and a CRC-32 of all pieces so far, then its bytes. An empty piece ends the
//! stream. So a changed, missing, repeated or swapped piece is noticed, and so is a cut.

use std::io::{self, Read, Write};

use crc32fast::Hasher;

const PIECE: usize = 256 << 10;

pub(crate) struct CheckedWriter<W> {
    out: W,
    /// Room for the head, then the bytes so far.
    piece: Vec<u8>,
    hasher: Hasher,
}

impl<W: Write> CheckedWriter<W> {
    pub(crate) fn new(out: W) -> Self {
        Self { out, piece: vec![0; 8], hasher: Hasher::new() }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.put_piece()
    }

    fn put_piece(&mut self) -> io::Result<()> {
        let (head, bytes) = self.piece.split_at_mut(8);
        head[..4].copy_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.hasher.update(&head[..4]);
        self.hasher.update(bytes);
        head[4..].copy_from_slice(&self.hasher.clone().finalize().to_le_bytes());
        self.out.write_all(&self.piece)?;
        self.piece.truncate(8);
        Ok(())
    }
}

impl<W: Write> Write for CheckedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(8 + PIECE - self.piece.len());
        self.piece.extend_from_slice(&bytes[..taken]);
        if self.piece.len() == 8 + PIECE {
            self.put_piece()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.len() > 8 { self.put_piece() } else { Ok(()) }
    }
}

/// Gives out no byte before its piece has been checked.
pub(crate) struct CheckedReader<R> {
    input: R,
    piece: io::Cursor<Vec<u8>>,
    hasher: Hasher,
    offset: u64,
    ended: bool,
}

impl<R: Read> CheckedReader<R> {
    /// `offset` is how far into its file `input` is, for errors to say.
    pub(crate) fn new(input: R, offset: u64) -> Self {
        Self { input, piece: io::Cursor::default(), hasher: Hasher::new(), offset, ended: false }
    }

    /// Checks that the stream, and its file, end here.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        if self.read(&mut [0])? + self.input.read(&mut [0])? > 0 {
            return Err(self.damaged("it goes on after its end"));
        }
        Ok(())
    }

    fn next_piece(&mut self) -> io::Result<()> {
        let mut head = [[0; 4]; 2];
        self.fill(head.as_flattened_mut())?;
        let [len, crc] = head.map(u32::from_le_bytes);
        if len as usize > PIECE {
            return Err(self.damaged("a length is wrong"));
        }
        let mut bytes = std::mem::take(&mut self.piece).into_inner();
        bytes.resize(len as usize, 0);
        self.fill(&mut bytes)?;
        self.hasher.update(&head[0]);
        self.hasher.update(&bytes);
        if self.hasher.clone().finalize() != crc {
            return Err(self.damaged("a checksum is wrong"));
        }
        (self.piece, self.ended) = (io::Cursor::new(bytes), len == 0);
        self.offset += 8 + u64::from(len);
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.input.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => error,
        })
    }

    fn damaged(&self, why: &str) -> io::Error {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is damaged after byte {}: {why}", self.offset),
        )
    }
}

impl<R: Read> Read for CheckedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            self.next_piece()?;
        }
        self.piece.read(buffer)
    }
}

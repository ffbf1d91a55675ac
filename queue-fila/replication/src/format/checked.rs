//! A byte stream in checksummed pieces, for what leaves the log's care: backups and snapshots.
//!
//! A piece is its length and a CRC-32 of all pieces so far, then its bytes. An empty piece ends the
//! stream. So a changed, missing, repeated or swapped piece is noticed, and so is a cut.

use std::io::{self, Read, Write};

use crc32fast::Hasher;

pub(crate) const PIECE_BYTES: usize = 256 << 10;

/// The checksum of a stream so far.
#[derive(Default)]
pub(crate) struct Checksum(Hasher);

impl Checksum {
    /// Takes in the next piece, and gives the bytes that go before it.
    pub(crate) fn head_of(&mut self, piece: &[u8]) -> [u8; 8] {
        let len = piece.len() as u32;
        self.0.update(&len.to_le_bytes());
        self.0.update(piece);
        (u64::from(self.0.clone().finalize()) << 32 | u64::from(len)).to_le_bytes()
    }
}

/// The length of the piece after `head`, unless no piece is that long.
pub(crate) fn piece_len(head: [u8; 8]) -> Option<usize> {
    Some(u64::from_le_bytes(head) as u32 as usize).filter(|len| *len <= PIECE_BYTES)
}

pub struct CheckedWriter<W> {
    out: W,
    /// Room for the head, then the bytes so far.
    piece: Vec<u8>,
    checksum: Checksum,
}

impl<W: Write> CheckedWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, piece: vec![0; 8], checksum: Checksum::default() }
    }

    /// What it writes to, which holds whole pieces only.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.put_piece().map(|()| self.out)
    }

    fn put_piece(&mut self) -> io::Result<()> {
        let (head, bytes) = self.piece.split_at_mut(8);
        head.copy_from_slice(&self.checksum.head_of(bytes));
        self.out.write_all(&self.piece)?;
        self.piece.truncate(8);
        Ok(())
    }
}

impl<W: Write> Write for CheckedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(8 + PIECE_BYTES - self.piece.len());
        self.piece.extend_from_slice(&bytes[..taken]);
        if self.piece.len() == 8 + PIECE_BYTES {
            self.put_piece()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.len() > 8 { self.put_piece() } else { Ok(()) }
    }
}

/// Gives out no byte before its piece has been checked.
pub struct CheckedReader<R> {
    input: R,
    piece: io::Cursor<Vec<u8>>,
    checksum: Checksum,
    offset: u64,
    ended: bool,
}

impl<R: Read> CheckedReader<R> {
    /// `offset` is how far into its file `input` is, for errors to say.
    pub fn new(input: R, offset: u64) -> Self {
        Self {
            input,
            piece: io::Cursor::default(),
            checksum: Checksum::default(),
            offset,
            ended: false,
        }
    }

    /// Checks that the stream, and its file, end here.
    pub fn finish(mut self) -> io::Result<()> {
        if self.read(&mut [0])? + self.input.read(&mut [0])? > 0 {
            return Err(self.damaged("it goes on after its end"));
        }
        Ok(())
    }

    fn next_piece(&mut self) -> io::Result<()> {
        let mut head = [0; 8];
        self.fill(&mut head)?;
        let len = piece_len(head).ok_or_else(|| self.damaged("a length is wrong"))?;
        let mut bytes = std::mem::take(&mut self.piece).into_inner();
        bytes.resize(len, 0);
        self.fill(&mut bytes)?;
        if self.checksum.head_of(&bytes) != head {
            return Err(self.damaged("a checksum is wrong"));
        }
        (self.piece, self.ended) = (io::Cursor::new(bytes), len == 0);
        self.offset += 8 + len as u64;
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

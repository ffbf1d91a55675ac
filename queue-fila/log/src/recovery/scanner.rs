//! Finds the records in a hot segment's file, or the blobs in a cold one's.

use crate::address::SegmentId;
use crate::cold::{self, FRAME_BYTES};
use crate::directory::{Directory, Handle, Name};
use crate::disk::Mode;
use crate::record::{self, ALIGN, HEADER_BYTES, Header};
use crate::{Location, Result, blob};

const WINDOW_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 4096;

pub(super) struct Scanner {
    file: Handle,
    id: SegmentId,
    salt: u64,
    pub(super) len: u64,
    /// Whether to read past bad sectors and mend flipped bits in headers.
    salvaging: bool,
    window: Vec<u8>,
    window_at: u64,
}

impl Scanner {
    pub(super) fn open(
        dir: &Directory,
        id: SegmentId,
        len: u64,
        salt: u64,
        salvaging: bool,
    ) -> Result<Self> {
        let file = dir.open(Name::Segment(id), Mode::Read)?;
        let len = len.min(u32::MAX.into());
        Ok(Self { file, id, salt, len, salvaging, window: Vec::new(), window_at: 0 })
    }

    fn tag(&self, offset: u64) -> u64 {
        record::tag(self.salt, self.id.address(offset))
    }

    pub(super) fn header(&mut self, offset: u64) -> Result<Option<Header>> {
        let tag = self.tag(offset);
        match self.salvaging {
            true => self.header_or_mended(offset),
            false => Ok(Header::decode(self.bytes(offset, HEADER_BYTES)?, tag)),
        }
    }

    /// The header at `offset`, even if it has one flipped bit.
    pub(super) fn header_or_mended(&mut self, offset: u64) -> Result<Option<Header>> {
        let tag = self.tag(offset);
        let bytes = self.bytes(offset, HEADER_BYTES)?;
        Ok(Header::decode(bytes, tag).or_else(|| Header::mend(bytes, tag)))
    }

    /// Whether the header at `offset` is right as it stands.
    pub(super) fn is_intact(&mut self, offset: u64) -> Result<bool> {
        let tag = self.tag(offset);
        Ok(Header::decode(self.bytes(offset, HEADER_BYTES)?, tag).is_some())
    }

    /// The data of the record at `offset`, unverified, and cut short if the file is.
    pub(super) fn data(&mut self, offset: u64, header: &Header) -> Result<&[u8]> {
        self.bytes(offset + HEADER_BYTES as u64, header.data_len as usize)
    }

    /// The first intact header at or after `offset`.
    pub(super) fn next_header(&mut self, mut offset: u64) -> Result<Option<(u64, Header)>> {
        loop {
            let (salt, start) = (self.salt, self.id.address(offset));
            self.bytes(offset, HEADER_BYTES)?;
            let rest = self.window.get((offset - self.window_at) as usize..).unwrap_or_default();
            let (words, _) = rest.as_chunks::<ALIGN>();
            if words.is_empty() {
                return Ok(None);
            }
            let mut skipped = 0;
            while skipped < words.len()
                && u64::from_le_bytes(words[skipped])
                    != record::tag(salt, start + (skipped * ALIGN) as u64)
            {
                skipped += 1;
            }
            offset += (skipped * ALIGN) as u64;
            if skipped < words.len() {
                if let Some(header) = self.header(offset)? {
                    return Ok(Some((offset, header)));
                }
                offset += ALIGN as u64;
            }
        }
    }

    /// Every intact blob in a cold segment.
    pub(super) fn blobs(&mut self) -> Result<Vec<Location>> {
        let (mut blobs, mut offset) = (Vec::new(), 0);
        while offset < self.len {
            let address = self.id.address(offset);
            let Some(location) = cold::framed(self.bytes(offset, FRAME_BYTES)?, address) else {
                offset += 1;
                continue;
            };
            let bytes = self.bytes(offset + FRAME_BYTES as u64, location.len as usize)?;
            blobs.extend(blob::content(bytes.to_vec().into()).map(|_| location));
            offset = location.end_offset();
        }
        Ok(blobs)
    }

    /// Up to `len` bytes. Afterwards the window starts at or before `offset`.
    fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let available = self.len.saturating_sub(offset) as usize;
        let len = len.min(available);
        if offset < self.window_at
            || offset + len as u64 > self.window_at + self.window.len() as u64
        {
            let wanted = len.max(WINDOW_BYTES).min(available);
            self.window = match self.file.read(offset, wanted) {
                Err(_) if self.salvaging => self.read_around_errors(offset, wanted),
                read => read?,
            };
            self.window_at = offset;
        }
        let rest = &self.window[(offset - self.window_at) as usize..];
        Ok(&rest[..len.min(rest.len())])
    }

    /// Reads page by page, with zeros for those that the disk cannot deliver.
    fn read_around_errors(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset + bytes.len() as u64;
            let part = (PAGE_BYTES - at as usize % PAGE_BYTES).min(len - bytes.len());
            let mut page = self.file.read(at, part).unwrap_or_default();
            page.resize(part, 0);
            bytes.extend(page);
        }
        bytes
    }
}

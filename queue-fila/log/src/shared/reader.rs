//! Reads blobs and entries: from the cache, or from their segments with the checksums verified.

use std::io::ErrorKind::NotFound;
use std::sync::Arc;

use bytes::Bytes;
use hashlink::LruCache;

use super::Shared;
use crate::address::{self, SegmentId};
use crate::directory::{Handle, Name};
use crate::disk::Mode;
use crate::index::Slot;
use crate::record::{self, HEADER_BYTES, Header, Op};
use crate::{Entry, Error, Location, MAX_ENTRY_BYTES, Result, blob};

const MAX_OPEN_FILES: usize = 64;
/// Two reads this close together are cheaper as one.
const JOIN_GAP: u64 = 2 << 10;
/// The parts of a joined read share its buffer, so this bounds what one of them keeps alive.
const JOIN_BYTES: u64 = 256 << 10;
/// In a call with this many reads, one that joins no other goes through the [pages](super::pages).
const SCATTERED: usize = 8;

/// The segments that were read last.
pub(crate) struct OpenFiles(LruCache<SegmentId, Arc<Handle>>);

impl OpenFiles {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(MAX_OPEN_FILES))
    }

    pub(crate) fn close(&mut self, id: SegmentId) {
        self.0.remove(&id);
    }
}

impl Shared {
    pub(crate) fn cached_blob(&self, location: Location) -> Option<Bytes> {
        let mut bytes = self.memory.lock().cache.get(location)?;
        (bytes.len() >= blob::OVERHEAD).then(|| bytes.split_off(blob::OVERHEAD))
    }

    pub(crate) fn read_blobs(&self, locations: &[Location]) -> Vec<Result<Bytes>> {
        let cached = locations.iter().map(|location| self.cached_blob(*location));
        self.fill(cached.collect(), |i| locations[i], |_, bytes| blob::content(bytes))
    }

    /// `cached` has the data of each slot that the cache had.
    pub(crate) fn read_entries(
        &self,
        slots: &[Slot],
        cached: Vec<Option<Bytes>>,
    ) -> impl Iterator<Item = Result<Entry>> {
        let whole = |i: usize| {
            let Location { at, len } = slots[i].location;
            Location { at: at - HEADER_BYTES as u64, len: len + HEADER_BYTES as u32 }
        };
        let data = self.fill(cached, whole, |i, bytes| {
            let tag = record::tag(self.identity.salt, whole(i).at);
            let copy = || self.copied_headers.get(&whole(i).at).copied();
            let header = Header::decode(&bytes, tag).or_else(copy).or_else(|| {
                let error = self.damaged(whole(i), "have a flipped bit in their header");
                Header::mend(&bytes, tag).inspect(|_| tracing::warn!(%error, "read past a fault"))
            })?;
            let data = bytes.slice(HEADER_BYTES..);
            (header.op == Op::Entry(slots[i].id) && header.covers(&data)).then_some(data)
        });
        let entry = |(&Slot { id, location }, data): (_, Result<_>)| {
            Ok(Entry { id, data: data?, location })
        };
        slots.iter().zip(data).map(entry)
    }

    /// Reads the items that are not `found` yet, and passes each through `verify`.
    fn fill(
        &self,
        found: Vec<Option<Bytes>>,
        locate: impl Fn(usize) -> Location,
        verify: impl Fn(usize, Bytes) -> Option<Bytes>,
    ) -> Vec<Result<Bytes>> {
        let missing = (0..found.len()).filter(|&i| found[i].is_none());
        let mut missing: Vec<_> = missing.map(|i| (locate(i), i)).collect();
        missing.sort_unstable();
        let mut results: Vec<_> = found.into_iter().map(|item| item.ok_or(Error::Moved)).collect();

        let mut rest = &missing[..];
        while !rest.is_empty() {
            let (span, count) = join(rest.iter().map(|(location, _)| *location));
            // If the joined read fails, each item is read alone and gets its own outcome.
            let joined = (count > 1).then(|| self.read_raw(span).ok()).flatten();
            for &(location, i) in &rest[..count] {
                let start = (location.at - span.at) as usize;
                let bytes = match &joined {
                    Some(joined) => Ok(joined.slice(start..start + location.len as usize)),
                    None if count == 1 && missing.len() >= SCATTERED => {
                        self.read_paged(location).map_or_else(|| self.read_raw(location), Ok)
                    }
                    None => self.read_raw(location),
                };
                results[i] = bytes.and_then(|bytes| {
                    verify(i, bytes).ok_or_else(|| self.damaged(location, "fail their checksum"))
                });
            }
            rest = &rest[count..];
        }
        results
    }

    pub(crate) fn read_raw(&self, location: Location) -> Result<Bytes> {
        let (id, len) = (location.segment(), location.len as usize);
        if len > MAX_ENTRY_BYTES + HEADER_BYTES {
            return Err(Error::Invalid(format!("no entry or blob has {len} bytes")));
        }
        let read = self.file(id).and_then(|file| file.read(address::offset(location.at), len));
        // A segment leaves the table before its file is reused. So if it is still there after the
        // read, the bytes were its own.
        if self.memory.lock().segments.get(id).is_none() {
            self.files.lock().close(id);
            return Err(Error::Moved);
        }
        match read {
            Ok(bytes) if bytes.len() == len => Ok(bytes.into()),
            Ok(_) => Err(self.damaged(location, "are cut off")),
            Err(Error::Io { cause, .. }) if cause.kind() == NotFound => {
                Err(self.dir.damaged(Name::Segment(id), "it is missing"))
            }
            Err(error) => Err(error),
        }
    }

    fn file(&self, id: SegmentId) -> Result<Arc<Handle>> {
        if let Some(file) = self.files.lock().0.get(&id) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.dir.open(Name::Segment(id), Mode::Read)?);
        self.files.lock().0.insert(id, file.clone());
        Ok(file)
    }

    fn damaged(&self, location: Location, how: &str) -> Error {
        let what =
            format!("{} bytes at offset {} {how}", location.len, address::offset(location.at));
        self.dir.damaged(Name::Segment(location.segment()), what)
    }
}

/// One read that covers the first of some sorted locations, and how many of them it covers.
fn join(mut sorted: impl Iterator<Item = Location>) -> (Location, usize) {
    let mut span = sorted.next().expect("there is something to read");
    let mut count = 1;
    for next in sorted {
        let len = next.end_offset().max(span.end_offset()) - address::offset(span.at);
        let near = address::offset(next.at) <= span.end_offset() + JOIN_GAP;
        if next.segment() != span.segment() || !near || len > JOIN_BYTES {
            break;
        }
        span.len = len as u32;
        count += 1;
    }
    (span, count)
}

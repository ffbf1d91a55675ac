//! The surroundings of the small blobs that were last read far apart from each other.
//!
//! Where many keys enqueue at once, one key's turn takes blobs that lie far apart, and the turns
//! that follow take their neighbours. A read costs little more for a page than for one small blob.

use bytes::Bytes;
use hashlink::LruCache;

use super::Shared;
use crate::Location;
use crate::address;

const PAGE_BYTES: u64 = 4 << 10;
/// The longest blob that is read with its page. A page runs on this far, so none is cut in two.
const SMALL_BYTES: u64 = 512;
/// Twice what a turn takes at the default quantum, and 9 MiB in all.
const MAX_PAGES: usize = 2048;

/// Pages by their address.
pub(crate) struct Pages(LruCache<u64, Bytes>);

impl Pages {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(MAX_PAGES))
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

impl Shared {
    /// The bytes at `location`, if it is small and its page can be read.
    pub(crate) fn read_paged(&self, location: Location) -> Option<Bytes> {
        if u64::from(location.len) > SMALL_BYTES {
            return None;
        }
        let (at, start) = (location.at / PAGE_BYTES * PAGE_BYTES, location.at % PAGE_BYTES);
        let range = start as usize..start as usize + location.len as usize;
        let part = |page: &Bytes| (range.end <= page.len()).then(|| page.slice(range.clone()));
        if let Some(bytes) = self.pages.lock().0.get(&at).and_then(part) {
            return Some(bytes);
        }
        let len = self.final_len(location)?.checked_sub(address::offset(at))?;
        let page = self.read_raw(Location { at, len: len.min(PAGE_BYTES + SMALL_BYTES) as u32 });
        let page = page.ok()?;
        let bytes = part(&page);
        self.pages.lock().0.insert(at, page);
        bytes
    }

    /// How much of the segment of `location` is in its file for good. Past that, a reused file has
    /// blobs of its last life, whose checksums hold.
    fn final_len(&self, location: Location) -> Option<u64> {
        let (memory, id) = (self.memory.lock(), location.segment());
        let len = memory.segments.get(id)?.len;
        // An entry stays in the cache until it is synced.
        let unsynced = memory.cache.oldest().unwrap_or(memory.end);
        Some(if id.is_hot() { len.min(unsynced.saturating_sub(id.address(0))) } else { len })
    }
}

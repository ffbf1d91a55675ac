//! How a log is tuned.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{Error, Result};

const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;

/// Told, on the writer's thread, how long each sync of appends took and how many bytes it covered.
pub type SyncObserver = Arc<dyn Fn(Duration, u64) + Send + Sync>;

/// Says where the blobs in an entry are, in order. The entry may be damaged.
pub type BlobFinder = fn(&Bytes) -> Vec<Range<usize>>;

#[derive(Clone)]
pub struct Options {
    /// The size of a segment, from 1 KiB to 1 GiB. On a small filesystem, segments shrink to a
    /// 32nd of it. Checkpoint intervals, spares and the reserve of free space scale with this.
    pub segment_bytes: u32,
    /// How much of the latest appends stays in memory. Appends that await their sync always do.
    pub cache_bytes: usize,
    pub on_sync: Option<SyncObserver>,
    /// The clock by which checkpoints are scheduled.
    pub now: fn() -> Instant,
    /// Other nodes have its entries and blobs. So it opens with damaged ones, for the caller to
    /// [mend](crate::Group::mend).
    pub has_peers: bool,
    /// Without peers, an entry that is damaged only inside its blobs opens, and those fail to read.
    pub find_blobs: BlobFinder,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 16 << 20,
            cache_bytes: 32 << 20,
            on_sync: None,
            now: Instant::now,
            has_peers: false,
            find_blobs: |_| Vec::new(),
        }
    }
}

impl Options {
    /// The size of a segment on a filesystem of `total` bytes.
    pub(crate) fn segment_bytes_on(&self, total: u64) -> Result<u64> {
        let wanted = u64::from(self.segment_bytes);
        if !(MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&wanted) {
            let message = format!("a segment must be 1 KiB to 1 GiB, not {wanted} bytes");
            return Err(Error::Invalid(message));
        }
        Ok(wanted.min((total / 32).max(MIN_SEGMENT_BYTES)))
    }
}

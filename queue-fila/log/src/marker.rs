//! The marker: how far the log is known to be synced.
//!
//! It is written when a segment begins and when the log goes idle or stops. It has a file of its
//! own so that it outlives a last segment that is cut short or deleted.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::address::SegmentId;
use crate::directory::Handle;
use crate::disk::Barrier;
use crate::format::VERSION;
use crate::{Result, blob};

const BYTES: usize = blob::OVERHEAD + 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marker {
    /// Every record below this address was synced. Its segment exists.
    pub(crate) synced: u64,
    /// That segment's file is at least this long.
    pub(crate) file_len: u64,
}

impl Marker {
    /// `None` if the file is torn or damaged.
    pub(crate) fn read(file: &Handle) -> Option<Self> {
        let mut content = blob::content(Bytes::from(file.read(0, BYTES).ok()?))?;
        let marker =
            (content.len() == BYTES - blob::OVERHEAD && content.get_u32_le() == VERSION)
                .then(|| Self { synced: content.get_u64_le(), file_len: content.get_u64_le() })?;
        let segment = SegmentId::of(marker.synced);
        (segment.is_hot() && segment.is_plausible()).then_some(marker)
    }

    pub(crate) fn write(self, file: &Handle) -> Result<()> {
        let mut bytes = BytesMut::with_capacity(BYTES);
        blob::put(&mut bytes, |out| {
            out.put_u32_le(VERSION);
            out.put_u64_le(self.synced);
            out.put_u64_le(self.file_len);
        });
        file.write(0, &bytes)?;
        file.sync(Barrier::Marker)
    }
}

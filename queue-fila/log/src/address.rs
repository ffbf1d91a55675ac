//! Where bytes are: an address is a segment's id above an offset into its file.

/// A run of bytes in the log.
///
/// Addresses are linear within one entry, so `Location { at: entry.at + offset, len }` names a
/// part of it. An address never comes to mean other bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub at: u64,
    pub len: u32,
}

impl Location {
    pub(crate) fn segment(self) -> SegmentId {
        SegmentId::of(self.at)
    }

    /// The offset in the segment's file just past these bytes.
    pub(crate) fn end_offset(self) -> u64 {
        offset(self.at) + u64::from(self.len)
    }
}

pub(crate) fn offset(address: u64) -> u64 {
    address & u64::from(u32::MAX)
}

/// Even ids are hot segments, which hold records and follow each other without gaps. Odd ids are
/// cold segments, which hold only blobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(pub(crate) u32);

impl SegmentId {
    pub(crate) const FIRST_COLD: Self = Self(1);
    pub(crate) const FIRST_HOT: Self = Self(2);

    pub(crate) fn of(address: u64) -> Self {
        Self((address >> 32) as u32)
    }

    pub(crate) fn address(self, offset: u64) -> u64 {
        (u64::from(self.0) << 32) + offset
    }

    pub(crate) fn is_hot(self) -> bool {
        self.0.is_multiple_of(2)
    }

    /// Whether a log can have come this far. An id from disk that is not has no room after it.
    pub(crate) fn is_plausible(self) -> bool {
        self.0 < u32::MAX - (1 << 20)
    }

    /// The following segment of the same kind.
    pub(crate) fn next(self) -> Self {
        Self(self.0.checked_add(2).expect("a directory lasts for 2^31 segments"))
    }
}

//! What a topic keeps in memory of one stream.

/// What a run counts for toward the next [`Mark`] beyond its bytes, since it may take a read.
pub(crate) const RUN_WEIGHT: u32 = 2 << 10;
/// A stream gets a mark once this much has been added since its last.
pub(crate) const MARK_WEIGHT: u32 = 256 * RUN_WEIGHT;

/// One record of a stream, from which the earlier ones can be found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    /// Its place in the stream.
    pub seq: u64,
    /// Its place in the topic.
    pub position: u64,
}

/// How far a stream has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Head {
    /// Its last record.
    pub last: Mark,
    /// The weight of what has been added since its last mark.
    pub unmarked: u32,
}

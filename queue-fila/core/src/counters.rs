//! What a leader counts, for its driver to take once per batch.

use std::{collections::BTreeMap, sync::Arc};

/// What became of one side's messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    /// Added by producers.
    pub enqueued: u64,
    /// Acked under a live lease.
    pub acked: u64,
    /// Nacked under a live lease.
    pub nacked: u64,
    /// Leases that ran out, or whose consumer stayed away.
    pub expired: u64,
    /// Moved to the dead side.
    pub dead_lettered: u64,
    /// Moved back from it.
    pub redriven: u64,
    /// Cancelled.
    pub cancelled: u64,
    /// Replaced by later ones.
    pub replaced: u64,
}

/// A count for each throttle, by name.
pub type ByThrottle = BTreeMap<Arc<str>, u64>;

pub(crate) fn add(counts: &mut ByThrottle, throttle: &Arc<str>, count: usize) {
    if count > 0 {
        *counts.entry(throttle.clone()).or_default() += count as u64;
    }
}

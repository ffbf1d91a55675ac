//! The counts behind one budget, which its handles and its permits share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

/// A request of more than this is large.
const LARGE: usize = 512 << 10;

#[derive(Debug)]
pub(crate) struct Level {
    pub(crate) setting: &'static str,
    pub(crate) limit: usize,
    pub(crate) room: Semaphore,
    /// Kept apart from `room`, which also counts what is set aside for the first waiter.
    pub(crate) in_use: AtomicUsize,
    /// The part of `room` that large requests may have, if they may not have all.
    pub(crate) large: Option<Semaphore>,
    pub(crate) parent: Option<Arc<Level>>,
}

impl Level {
    /// This level, then each parent.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> + Send {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }

    /// What a request of `bytes` must take of `large` first, if anything.
    pub(crate) fn large_part(&self, bytes: usize) -> Option<(&Semaphore, usize)> {
        let large = self.large.as_ref().filter(|_| bytes > LARGE)?;
        Some((large, bytes.min(large_limit(self.limit))))
    }

    pub(crate) fn release(&self, bytes: usize) {
        for level in self.chain() {
            level.in_use.fetch_sub(bytes, Relaxed);
            level.room.add_permits(bytes);
        }
    }

    /// Gives back what was taken of the root's `large`.
    pub(crate) fn release_large(&self, bytes: usize) {
        self.chain().flat_map(|level| &level.large).for_each(|large| large.add_permits(bytes));
    }
}

/// What large requests may have of `limit`.
pub(crate) fn large_limit(limit: usize) -> usize {
    limit - limit / 8
}

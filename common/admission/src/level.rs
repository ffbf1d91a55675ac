//! The counts behind one budget, which its handles and its permits share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

#[derive(Debug)]
pub(crate) struct Level {
    pub(crate) setting: &'static str,
    pub(crate) limit: usize,
    pub(crate) room: Semaphore,
    /// Kept apart from `room`, which also counts what is set aside for the first waiter.
    pub(crate) in_use: AtomicUsize,
    pub(crate) parent: Option<Arc<Level>>,
}

impl Level {
    /// This level, then each parent.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> + Send {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }

    pub(crate) fn release(&self, bytes: usize) {
        for level in self.chain() {
            level.in_use.fetch_sub(bytes, Relaxed);
            level.room.add_permits(bytes);
        }
    }
}

//! A limit on bytes, and the queue of those waiting for room under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

use crate::Permit;
use crate::level::{Level, large_limit};

/// The semaphore counts a request in 32 bits.
const MAX_REQUEST: usize = u32::MAX as usize;

/// A limit on the bytes held at one time. Clones share it.
#[derive(Debug, Clone)]
pub struct Budget(Arc<Level>);

/// A request that would not fit even if nothing else were held.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{bytes} bytes can never fit in {setting} ({limit} bytes)")]
pub struct TooLarge {
    /// The setting that sizes the tightest budget.
    pub setting: &'static str,
    /// The size of the request.
    pub bytes: usize,
    /// The largest request that fits.
    pub limit: usize,
}

/// Why [`Budget::try_acquire`] gave no permit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TryAcquireError {
    /// There is no room now, or others are already waiting for it.
    #[error("{setting} is used up")]
    Full {
        /// The setting that sizes the full budget.
        setting: &'static str,
    },
    /// There will never be room.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

impl Budget {
    /// A budget of `limit` bytes. Errors name it by `setting`, the key that sizes it.
    pub fn new(setting: &'static str, limit: usize) -> Self {
        Self::under(None, setting, limit, false)
    }

    /// A budget that keeps an eighth from requests over 512 KiB. Those wait among themselves, so
    /// smaller ones may overtake them.
    pub fn with_reserve(setting: &'static str, limit: usize) -> Self {
        Self::under(None, setting, limit, true)
    }

    /// A share of this budget: its permits count against both.
    pub fn child(&self, setting: &'static str, limit: usize) -> Self {
        Self::under(Some(self.0.clone()), setting, limit, false)
    }

    fn under(
        parent: Option<Arc<Level>>,
        setting: &'static str,
        limit: usize,
        has_reserve: bool,
    ) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        let (room, in_use) = (Semaphore::new(limit), AtomicUsize::new(0));
        let large = has_reserve.then(|| Semaphore::new(large_limit(limit)));
        Self(Arc::new(Level { setting, limit, room, in_use, large, parent }))
    }

    /// This budget's own limit.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The bytes held by permits of this budget and of its children.
    pub fn in_use(&self) -> usize {
        self.0.in_use.load(Relaxed)
    }

    /// Refuses a request that can never fit here or in a parent.
    pub fn check(&self, bytes: usize) -> Result<(), TooLarge> {
        let tightest = self.0.chain().min_by_key(|level| level.limit).unwrap_or(&self.0);
        let limit = tightest.limit.min(MAX_REQUEST);
        if bytes > limit {
            return Err(TooLarge { setting: tightest.setting, bytes, limit });
        }
        Ok(())
    }

    /// Takes `bytes` if there is room now. Never overtakes a waiter.
    pub fn try_acquire(&self, bytes: usize) -> Result<Permit, TryAcquireError> {
        self.check(bytes)?;
        let mut claim = Claim { budget: self, bytes, levels: 0, large: 0 };
        for level in self.0.chain() {
            let full = |_| TryAcquireError::Full { setting: level.setting };
            if let Some((large, part)) = level.large_part(bytes) {
                large.try_acquire_many(part as u32).map_err(full)?.forget();
                claim.large = part;
            }
            level.room.try_acquire_many(bytes as u32).map_err(full)?.forget();
            claim.levels += 1;
        }
        Ok(claim.complete())
    }

    /// Waits for `bytes`, first come first served.
    ///
    /// The child's share is taken before the parent's, so a connection never has more than its
    /// share waiting in the server's queue.
    ///
    /// Cancel safe: a dropped call gives back whatever it had gathered, and loses its place.
    pub async fn acquire(&self, bytes: usize) -> Result<Permit, TooLarge> {
        self.check(bytes)?;
        let mut claim = Claim { budget: self, bytes, levels: 0, large: 0 };
        for level in self.0.chain() {
            if let Some((large, part)) = level.large_part(bytes) {
                large.acquire_many(part as u32).await.expect("never closed").forget();
                claim.large = part;
            }
            level.room.acquire_many(bytes as u32).await.expect("never closed").forget();
            claim.levels += 1;
        }
        Ok(claim.complete())
    }
}

/// Room taken at the innermost `levels`, given back unless the claim completes.
struct Claim<'a> {
    budget: &'a Budget,
    bytes: usize,
    levels: usize,
    large: usize,
}

impl Claim<'_> {
    fn complete(mut self) -> Permit {
        self.levels = 0;
        for level in self.budget.0.chain() {
            level.in_use.fetch_add(self.bytes, Relaxed);
        }
        Permit::new(self.budget.0.clone(), self.bytes, std::mem::take(&mut self.large))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        for level in self.budget.0.chain().take(self.levels) {
            level.room.add_permits(self.bytes);
        }
        if self.large > 0 {
            self.budget.0.release_large(self.large);
        }
    }
}

//! Bytes taken from a budget.

use std::sync::Arc;

use crate::level::Level;

/// Bytes taken from a [`Budget`](crate::Budget) and its parents, given back on drop.
///
/// The default permit holds nothing and merges with any other.
#[derive(Debug, Default)]
#[must_use = "dropping a permit gives its bytes back"]
pub struct Permit {
    level: Option<Arc<Level>>,
    bytes: usize,
    /// How many of them also count as a large request's.
    large: usize,
}

impl Permit {
    pub(crate) fn new(level: Arc<Level>, bytes: usize, large: usize) -> Self {
        Self { level: Some(level), bytes, large }
    }

    /// The bytes held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves `bytes`, or all that is held if that is less, into a permit of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        let large = bytes.min(self.large);
        self.large -= large;
        Self { level: self.level.clone(), bytes, large }
    }

    /// Takes over the bytes of `other`.
    ///
    /// # Panics
    ///
    /// If both hold bytes, of different budgets.
    pub fn merge(&mut self, mut other: Self) {
        if self.bytes == 0 {
            *self = other;
        } else if other.bytes > 0 {
            let same =
                matches!((&self.level, &other.level), (Some(a), Some(b)) if Arc::ptr_eq(a, b));
            assert!(same, "merged permits of different budgets");
            self.bytes += std::mem::take(&mut other.bytes);
            self.large += std::mem::take(&mut other.large);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(level) = self.level.as_ref().filter(|_| self.bytes > 0) {
            level.release(self.bytes);
            if self.large > 0 {
                level.release_large(self.large);
            }
        }
    }
}

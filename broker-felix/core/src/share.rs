//! The streams and cache keys that are one broker's.

use felix_fila_wire::felix::cluster::Owners;

/// One broker's part of a cluster's streams and cache keys. The default is all of them.
#[derive(Debug, Clone)]
pub struct Share {
    owners: Owners,
    own: Option<usize>,
}

impl Default for Share {
    fn default() -> Self {
        Self { owners: Owners::default(), own: Some(0) }
    }
}

impl Share {
    /// The part of broker `own` among `ids`, which is nothing if it is not one of them.
    pub fn new(ids: &[&str], own: &str) -> Self {
        Self { owners: Owners::new(ids), own: ids.iter().position(|&id| id == own) }
    }

    /// Whether the stream or cache key `name` is in it.
    #[inline]
    pub fn covers(&self, name: &[u8]) -> bool {
        Some(self.owners.of(name)) == self.own
    }
}

/// What may have happened between one [`Share`] and the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handover {
    /// Names may have gone to other brokers, and none has come.
    Shrink,
    /// Names may also have come from other brokers.
    Grow,
    /// Any name may have gone and come back, so nothing that is held can be trusted.
    Afresh,
}

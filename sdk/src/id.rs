//! The ids that a client gives itself.

use std::hash::{BuildHasher, RandomState};

/// A producer's or consumer's id. Two that collide would be taken for one, so it comes from the
/// operating system's randomness, which seeds `RandomState`.
pub(crate) fn random_id() -> u64 {
    RandomState::new().hash_one(0u8).max(1)
}

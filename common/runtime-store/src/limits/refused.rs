//! Which limit a change breaks.

use super::{MAX_KEY_BYTES, MAX_KEYS, MAX_TOTAL_BYTES, MAX_VALUE_BYTES};

/// A change that breaks a [limit](crate::limits). The same contents always give the same answer,
/// so replicas agree on it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    /// The key is empty or has a control character.
    #[error("a key must not be empty or hold control characters")]
    BadKey,
    /// The key has this many bytes.
    #[error("the key has {0} bytes, over the limit of {MAX_KEY_BYTES}")]
    KeyTooLong(usize),
    /// The value has this many bytes.
    #[error("the value has {0} bytes, over the limit of {MAX_VALUE_BYTES}")]
    ValueTooLong(usize),
    /// There is no room for it.
    #[error(
        "the runtime store is limited to {MAX_KEYS} keys and {MAX_TOTAL_BYTES} bytes; delete some"
    )]
    Full,
}

//! What a script may use, and what it may return. Past any of these it is refused.

use std::time::Duration;

/// The longest script, in bytes, with each line end counted as one.
pub const MAX_SOURCE_BYTES: usize = 64 * 1024;

pub(crate) const MAX_FAIRNESS_KEY_BYTES: usize = 256;
pub(crate) const MAX_WEIGHT: u16 = 1000;
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The most text in an error, in bytes. Errors go to producers and logs.
pub(crate) const MAX_MESSAGE_BYTES: usize = 400;

/// The largest product of a text's length and a pattern's. A search can take that many steps
/// with no chance to stop it. This allows a 256-byte pattern on the largest header.
pub(crate) const MAX_SEARCH_STEPS: usize = 1 << 24;

/// What one call of a hook may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Processor time. Time that the thread spends waiting for a core does not count.
    pub timeout: Duration,
    /// Bytes held at once, above what the VM, the script's code and the message take.
    pub memory: usize,
}

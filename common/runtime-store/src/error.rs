//! Why the store did not open, or did not change.

use std::io;
use std::path::PathBuf;

use crate::limits::{MAX_KEY_BYTES, MAX_KEYS, MAX_TOTAL_BYTES, MAX_VALUE_BYTES};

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

/// Any failure of the store.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// Another process has this directory.
    #[error("{} is in use by another process; give each broker a directory of its own", .0.display())]
    InUse(PathBuf),
    /// A later version wrote the store, in this format.
    #[error("the runtime store has format {0}, which needs a newer version of this program")]
    NewerFormat(u32),
    /// The directory cannot be used.
    #[error("cannot open the runtime store in {}: {cause}", dir.display())]
    Open {
        /// The directory.
        dir: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The disk failed, or holds what this store never wrote. A change may or may not be on it.
    #[error("the runtime store failed: {0}")]
    Storage(#[from] io::Error),
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        Self::Storage(error.into())
    }
}

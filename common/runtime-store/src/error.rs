//! Why the store did not open, or did not change.

use std::io;
use std::path::PathBuf;

use crate::Refused;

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

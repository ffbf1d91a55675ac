//! What can go wrong.

use std::io;
use std::path::PathBuf;

use crate::{FORMAT, MAX_ENTRY_BYTES};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{dir:?} is in use by another process; stop it or choose another data directory")]
    Locked { dir: PathBuf },

    #[error("{dir:?} holds {file:?} and is not a Fila data directory; choose an empty one")]
    Foreign { dir: PathBuf, file: String },

    #[error("{dir:?} has format {version}, and this version reads up to {FORMAT}; upgrade Fila")]
    Newer { dir: PathBuf, version: u32 },

    #[error("{file:?} is damaged: {what}; run `fila repair` while the server is stopped")]
    Damaged { file: PathBuf, what: String },

    /// Compaction has freed the segment. Look the location up again.
    #[error("the data was moved by compaction")]
    Moved,

    /// The log was closed, is read-only, or had a write fail. It takes no more writes.
    #[error("the log has stopped: {0}")]
    Stopped(String),

    /// The caller broke a documented rule.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn too_large(len: usize) -> Self {
        Self::Invalid(format!("{len} bytes are over the limit of {MAX_ENTRY_BYTES} for one write"))
    }

    /// Whether a failed read is the data's fault, as a bad sector is, rather than this process's.
    pub fn is_loss(&self) -> bool {
        let bad_sector = Some(rustix::io::Errno::IO.raw_os_error());
        matches!(self, Self::Damaged { .. })
            || matches!(self, Self::Io { cause, .. } if cause.raw_os_error() == bad_sector)
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io { cause, .. } => cause.kind(),
            Error::Damaged { .. } => io::ErrorKind::InvalidData,
            Error::Invalid(_) => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

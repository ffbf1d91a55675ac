//! Why a test has no brokers.

use std::{fmt, io};

use crate::ConnectError;

/// Why [`Brokers`](super::Brokers) did not start. Its `Debug` is its message, so that `unwrap`
/// shows that.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A program was not found.
    #[error(
        "`{program}` is not {place}. Install it from a clone of the brokers' repository: \
         cargo install --locked --path {package}"
    )]
    #[non_exhaustive]
    NotInstalled {
        /// `felix` or `fila`.
        program: &'static str,
        /// Where it was looked for.
        place: String,
        /// Its directory in the repository.
        package: &'static str,
    },
    /// A broker could not be run, exited, or did not become ready in time.
    #[error("`{program} serve` {why}\n{log}")]
    #[non_exhaustive]
    NotReady {
        /// `felix` or `fila`.
        program: &'static str,
        /// What happened.
        why: String,
        /// What it wrote.
        log: String,
    },
    /// Their directory, or the process that cleans up after them, could not be made.
    #[error("cannot prepare for the brokers: {0}")]
    Io(#[from] io::Error),
    /// They started, and the client could not connect.
    #[error(transparent)]
    Connect(#[from] ConnectError),
}

impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! What every group stores and sends, whatever it replicates. `docs/fila-disk-format.md` specifies it.

pub mod checked;
pub mod entry;
pub mod records;

use std::io;

/// The error for bytes that passed their checksum and still make no sense.
pub fn unreadable(what: &str, why: impl std::fmt::Display) -> io::Error {
    let message = format!("{what} cannot be read ({why}); a newer release may have written it");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

//! What the server puts in log entries and checkpoints, as `docs/fila-disk-format.md` specifies it.
//!
//! Every number and tag is spelled out here, so that renaming or reordering a type elsewhere cannot
//! change a file.

pub(crate) mod batch;
pub(crate) mod checked;
pub(crate) mod content;
pub(crate) mod entry;
mod fields;
pub(crate) mod image;
pub(crate) mod records;

use std::io;

use felix_fila_wire::codec::DecodeError;
use fila_core::Body;
use fila_log::Location;

pub(crate) fn location(body: Body) -> Location {
    Location { at: body.at, len: body.len }
}

pub(crate) fn body(location: Location) -> Body {
    Body { at: location.at, len: location.len }
}

/// The error for bytes that passed their checksum and still make no sense.
pub(crate) fn unreadable(what: &str, why: impl std::fmt::Display) -> io::Error {
    let message = format!("{what} cannot be read ({why}); a newer release may have written it");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

type Decoded<T> = Result<T, DecodeError>;

#[cfg(test)]
mod tests;

//! The client for the Felix event broker and the Fila work queue.

#![warn(missing_docs)]

#[cfg(feature = "felix")]
pub mod felix;
#[cfg(feature = "fila")]
pub mod fila;

pub use bytes::Bytes;
pub use felix_fila_wire::headers::Headers;

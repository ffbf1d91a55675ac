//! The wire protocols of Felix and Fila.
//!
//! Everything here is a pure function over bytes. A length is checked against its limit before
//! anything is allocated for it.

pub mod codec;
pub mod control_plane;
pub mod frame;
pub mod headers;
pub mod name;
#[cfg(feature = "nats")]
pub mod nats;
pub mod records;
pub mod topic;

#[cfg(feature = "felix")]
pub mod felix;
#[cfg(feature = "fila")]
pub mod fila;

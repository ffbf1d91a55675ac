//! TLS set-up for Felix and Fila.
//!
//! `ring` is the only cryptography provider, and verification is never skipped. The same
//! configurations serve QUIC and TCP.

#![warn(missing_docs)]

#[cfg(feature = "server")]
mod accept;
#[cfg(feature = "server")]
mod certificate;
mod client;
pub mod dev;
mod explain;
#[cfg(feature = "generate")]
mod identity;
mod pem;
#[cfg(feature = "server")]
mod reload;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "testing")]
pub mod testing;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "server")]
pub use accept::{Accepted, accept};
#[cfg(feature = "server")]
pub use certificate::names;
pub use client::ClientTls;
pub use explain::{explain, explain_io, explain_text, is_tls};
#[cfg(feature = "generate")]
pub use identity::Identity;
pub use pem::Contents;
#[cfg(feature = "server")]
pub use reload::{RELOAD_INTERVAL, Reloaded};
pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
#[cfg(feature = "server")]
pub use server::ServerTls;

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not hold what it should.
    #[error("{} {fault}", path.display())]
    Content {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: String,
    },
    /// The TLS library refused.
    #[error("cannot set up TLS: {0}")]
    Library(String),
}

impl Error {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    fn content(path: &Path, fault: impl Into<String>) -> Self {
        Self::Content { path: path.into(), fault: fault.into() }
    }

    fn library(error: impl ToString) -> Self {
        Self::Library(error.to_string())
    }
}

/// The cryptography that every connection uses, with the cheapest cipher first.
#[allow(deprecated, reason = "the alternative, aws-lc, needs cmake")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| *suite != TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

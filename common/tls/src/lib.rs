//! TLS and QUIC set-up for Felix and Fila.
//!
//! `ring` is the only cryptography provider, and verification is never skipped.

#![warn(missing_docs)]

pub mod dev;
#[cfg(feature = "generate")]
mod identity;
#[cfg(feature = "quic")]
pub mod quic;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "generate")]
pub use identity::Identity;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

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

/// A TLS 1.3 client that trusts the certificates in the PEM file `ca`, and nothing else.
pub fn client(ca: &Path, alpn: &[u8]) -> Result<rustls::ClientConfig, Error> {
    let pem = std::fs::read(ca).map_err(Error::io(ca))?;
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca, &pem)? {
        let unusable = |error| Error::content(ca, format!("has an unusable certificate: {error}"));
        roots.add(certificate).map_err(unusable)?;
    }
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::library)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    Ok(config)
}

/// The certificates in `pem`, which was read from `path`. There is at least one.
fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(Error::content(path, "holds no PEM certificate")),
        Ok(found) => Ok(found),
        Err(error) => Err(Error::content(path, format!("is not valid PEM: {error}"))),
    }
}

//! Reading files, and the certificates and keys in them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use felix_fila_config::{NotText, decode_text};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use crate::{Error, explain, provider};

/// The largest file read. A system's whole CA bundle is under 1 MiB.
const MAX_BYTES: u64 = 64 << 20;

/// A text file as it was when read. It may hold a private key, so it has no `Debug`.
#[derive(PartialEq)]
pub struct Contents {
    /// Where it was read from.
    pub path: PathBuf,
    /// With U+FFFD for a malformed byte, which PEM passes over between blocks and refuses in one.
    text: String,
    malformed: Option<NotText>,
}

impl Contents {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(Error::io(path))?;
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(Error::io(path))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::content(path, format!("is over the limit of {MAX_BYTES} bytes")));
        }
        let decoded = decode_text(&bytes);
        let malformed = decoded.as_ref().err().cloned();
        let text = decoded.or_else(NotText::into_lossy);
        let text = text.map_err(|why| Error::content(path, why.to_string()))?;
        Ok(Self { path: path.into(), text, malformed })
    }

    /// What was read from `path` by other means.
    #[cfg(feature = "generate")]
    pub(crate) fn new(path: &Path, text: &str) -> Self {
        Self { path: path.into(), text: text.into(), malformed: None }
    }

    /// Its text, unless any byte of it is malformed.
    pub fn text(&self) -> Result<&str, Error> {
        self.malformed.as_ref().map_or(Ok(&self.text), |why| Err(self.fault(why.to_string())))
    }

    /// An error that names the file, and then `fault`.
    pub fn fault(&self, fault: impl Into<String>) -> Error {
        Error::content(&self.path, fault)
    }

    /// Without the indentation that a YAML block leaves on a pasted certificate.
    fn pem(&self) -> Vec<u8> {
        let lines = self.text.lines().map(|line| line.trim().trim_start_matches('\u{feff}'));
        lines.flat_map(|line| line.bytes().chain(*b"\n")).collect()
    }

    /// Its certificates. There is at least one.
    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        match CertificateDer::pem_slice_iter(&self.pem()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.fault(
                "holds no PEM certificate (a block that starts -----BEGIN CERTIFICATE-----)",
            )),
            Ok(found) => Ok(found),
            Err(error) => Err(self.broken(&error)),
        }
    }

    /// Its certificates, as authorities.
    pub(crate) fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.unusable(&error))?;
        }
        Ok(roots)
    }

    /// Its chain, with the private key in `key`.
    pub(crate) fn certified(&self, key: &Self) -> Result<CertifiedKey, Error> {
        let chain = self.certificates()?;
        let signer =
            provider().key_provider.load_private_key(key.private_key()?).map_err(|_| {
                key.fault(
                    "holds a key that is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
                )
            })?;
        let certified = CertifiedKey::new(chain, signer);
        match certified.keys_match() {
            Ok(()) => Ok(certified),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                let certificate = self.path.display();
                Err(key.fault(format!("does not match the first certificate in {certificate}")))
            }
            Err(error) => Err(self.unusable(&error)),
        }
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        if self.text.contains("ENCRYPTED PRIVATE KEY") || self.text.contains(",ENCRYPTED") {
            return Err(self.fault("is encrypted; `openssl pkey -in FILE` prints the plain key"));
        }
        PrivateKeyDer::from_pem_slice(&self.pem()).map_err(|error| match error {
            pem::Error::NoItemsFound => self.fault("holds no PEM private key"),
            other => self.broken(&other),
        })
    }

    /// The parser's own message is left out, since it may quote a line of a key.
    fn broken(&self, error: &pem::Error) -> Error {
        self.fault(match error {
            pem::Error::MissingSectionEnd { .. } => "is cut short: a PEM block has no END line",
            _ => "is not valid PEM",
        })
    }

    fn unusable(&self, error: &rustls::Error) -> Error {
        self.fault(format!("has an unusable certificate: {}", explain(error)))
    }
}

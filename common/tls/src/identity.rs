//! What a server proves itself with, made on first use and kept in its state directory.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::{Contents, Error, dev, provider};

const FILE: &str = "dev-identity.pem";
const FORMAT: &str = "Format: 1";
const RESET_KEY: &str = "Reset-Key: ";

/// A certificate, its key, and the secret behind QUIC's stateless resets.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    certificate_pem: String,
    reset_key: String,
}

impl Identity {
    /// Loads the development identity from `state_dir`, making it if there is none. A new one
    /// is valid for loopback and for `names`.
    pub fn development(state_dir: &Path, names: &[String]) -> Result<Self, Error> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(state_dir).map_err(Error::io(state_dir))?;
        // Held until this returns, so that two processes cannot each make their own.
        let lock = File::open(state_dir).map_err(Error::io(state_dir))?;
        lock.lock().map_err(Error::io(state_dir))?;

        let path = state_dir.join(FILE);
        if !path.exists() {
            write(&path, &generate(names)?, 0o600).map_err(Error::io(&path))?;
        }
        let identity = Self::parse(&path, &fs::read_to_string(&path).map_err(Error::io(&path))?)?;
        let public = dev::certificate_path(state_dir);
        if !fs::read_to_string(&public).is_ok_and(|text| text == identity.certificate_pem) {
            write(&public, &identity.certificate_pem, 0o644).map_err(Error::io(&public))?;
        }
        Ok(identity)
    }

    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let damaged = |why| Error::content(path, format!("{why}; delete it to get a new one"));
        if text.lines().next() != Some(FORMAT) {
            return Err(damaged("is damaged, or in the format of another version"));
        }
        let reset_key = text.lines().find_map(|line| line.strip_prefix(RESET_KEY));
        let certificate = text.find("-----BEGIN CERTIFICATE");
        Ok(Self {
            reset_key: reset_key.ok_or_else(|| damaged("has no reset key"))?.into(),
            key: PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| damaged("has no private key"))?,
            certificate_pem: text[certificate.ok_or_else(|| damaged("has no certificate"))?..]
                .into(),
            chain: Contents::new(path, text).certificates()?,
        })
    }

    /// The certificate, for clients to trust.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// A secret that outlives the process, so that a restarted server can tell its old clients
    /// at once that their connections are gone.
    pub fn reset_key(&self) -> &[u8] {
        self.reset_key.as_bytes()
    }

    /// The certificate with its key, for [`ServerTls::fixed`](crate::ServerTls::fixed).
    pub fn certified(&self) -> Result<CertifiedKey, Error> {
        CertifiedKey::from_der(self.chain.clone(), self.key.clone_key(), &provider())
            .map_err(Error::library)
    }
}

fn generate(names: &[String]) -> Result<String, Error> {
    let loopback = [dev::SERVER_NAME, "127.0.0.1", "::1"].map(String::from);
    let names = names.iter().filter(|name| name.is_ascii() && !loopback.contains(name));
    let names: Vec<_> = loopback.iter().chain(names).cloned().collect();
    let made = rcgen::generate_simple_self_signed(names).map_err(Error::library)?;
    let mut secret = [0u8; 32];
    SystemRandom::new().fill(&mut secret).map_err(|_| Error::library("no source of randomness"))?;
    let secret: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
    let (key, certificate) = (made.signing_key.serialize_pem(), made.cert.pem());
    Ok(format!("{FORMAT}\n{RESET_KEY}{secret}\n{key}{certificate}"))
}

/// Replaces `path` so that no reader, and no crash, finds it half written.
fn write(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_identity_is_made_once_and_only_its_certificate_is_public() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Identity::development(dir.path(), &[]).unwrap());
        assert_eq!((&first.chain, first.reset_key()), (&second.chain, second.reset_key()));
        let public = fs::read_to_string(dev::certificate_path(dir.path())).unwrap();
        assert!(public.starts_with("-----BEGIN CERTIFICATE") && !public.contains("PRIVATE"));
        assert_eq!(dir.path().join(FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_damaged_identity_is_named_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), "Format: 2\n").unwrap();
        let error = Identity::development(dir.path(), &[]).err().unwrap().to_string();
        assert!(error.contains(FILE) && error.contains("another version"), "{error}");
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), "Format: 2\n");
    }
}

//! The secrets of signing keys. A signature cannot be checked against a hash, so these are derived.

use std::path::Path;

use felix_fila_config::Secret;
use ring::hmac;

use crate::{Invalid, read_secret, secret::hex};

/// Fewer characters could be guessed from the hashes in a backup.
const LEAST_BYTES: usize = 32;

/// What every signing key's secret is derived from. It is never stored or sent.
#[derive(Debug, Clone)]
pub struct MasterKey(hmac::Key);

impl MasterKey {
    /// The master key that is the text of `secret`.
    pub fn new(secret: &Secret) -> Result<Self, Invalid> {
        match secret.expose().len() {
            LEAST_BYTES.. => {
                Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes())))
            }
            len => Err(Invalid(format!(
                "the master key has {len} bytes, and needs {LEAST_BYTES}; try `openssl rand -hex 32`"
            ))),
        }
    }

    /// Reads a file as [`read_secret`] does.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        Self::new(&read_secret(path)?)
    }

    /// The secret of key `id`. Stored keys depend on this function.
    pub(crate) fn derive(&self, id: &str) -> Secret {
        Secret::new(hex(hmac::sign(&self.0, format!("fila-sqs-1:{id}").as_bytes()).as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Key, Keyring, Unauthenticated};

    fn master(letter: &str) -> MasterKey {
        MasterKey::new(&Secret::new(letter.repeat(32))).unwrap()
    }

    #[test]
    fn a_secret_has_these_bytes() {
        assert_eq!(
            master("m").derive("0123").expose(),
            "9d4d0fcfcb0ed014ee97ca5e9dc6648aee0890659633072bbe466eeba054a392"
        );
        assert!(MasterKey::new(&Secret::new("m".repeat(31))).is_err());
    }

    #[test]
    fn a_signing_key_signs_and_does_nothing_else() {
        let (key, secret) = Key::for_sqs("jobs", &master("m"), Vec::new(), 0).unwrap();
        let (id, keyring, peer) = (key.id.clone(), Keyring::new(None), ([127, 0, 0, 1], 1).into());
        keyring.replace([key]);
        let signer = |master| keyring.signer(&id, master, peer).map(|(secret, _)| secret);
        let (right, wrong) = (master("m"), master("x"));
        assert_eq!(signer(Some(&right)).unwrap().expose(), secret.expose());
        assert_eq!(signer(Some(&wrong)).unwrap_err(), Unauthenticated::WrongMasterKey);
        assert_eq!(signer(None).unwrap_err(), Unauthenticated::WrongMasterKey);
        let as_api_key = format!("ffk_{id}_{}", secret.expose());
        assert!(keyring.authenticate(Some(&as_api_key), &[], peer).is_err());
        assert!(!keyring.has_way_in(true));
        keyring.replace([]);
        assert_eq!(signer(Some(&right)).unwrap_err(), Unauthenticated::WrongKey);
    }
}

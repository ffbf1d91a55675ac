//! Secrets: making them, hashing them, and reading them from files.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use felix_fila_config::{Secret, decode_text};
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::Invalid;
use crate::limits::SECRET_BYTES;

/// Lets a secret scanner, and a person, tell what a leaked string is.
const PREFIX: &str = "ffk_";

/// The SHA-256 of a secret, in hex. A minted secret has 256 random bits, so a slow hash would add
/// nothing. `==` takes constant time.
#[derive(Clone, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// Hashes `secret`.
    pub fn of(secret: &str) -> Self {
        Self(hex(digest(&SHA256, secret.as_bytes()).as_ref()))
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl TryFrom<String> for Digest {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(Invalid("a key's sha256 is 64 hex digits: the hash of its secret".into()))
    }
}

/// A new key id.
pub(crate) fn new_id() -> String {
    hex(&random()[..8])
}

/// A new secret, which names its key so that one hash is all there is to compare.
pub(crate) fn new_secret(id: &str) -> Secret {
    Secret::new(format!("{PREFIX}{id}_{}", hex(&random())))
}

/// The id of the key that `secret` claims to be of.
pub(crate) fn id_of(secret: &str) -> Option<&str> {
    Some(secret.strip_prefix(PREFIX)?.rsplit_once('_')?.0)
}

pub(crate) fn random() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("the system has a source of randomness").expose()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads a file that holds one secret, in UTF-8 or in UTF-16 with a byte-order mark.
pub fn read_secret(path: &Path) -> Result<Secret, Invalid> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(16 * SECRET_BYTES as u64).read_to_end(&mut bytes))
        .map_err(|error| Invalid(format!("cannot read {}: {error}", path.display())))?;
    let source = path.display().to_string();
    let text = decode_text(&bytes).map_err(|why| Invalid(format!("{source} {why}")))?;
    checked(&source, &text)
}

/// The secret that the setting `key` gives, or else the file that the setting `{key}_file` names.
pub fn configured_secret(
    key: &str,
    value: Option<&Secret>,
    file: Option<&Path>,
) -> Result<Option<Secret>, Invalid> {
    match (value, file) {
        (Some(_), Some(_)) => Err(Invalid(format!("set {key} or {key}_file, not both"))),
        (Some(value), None) => checked(key, value.expose()).map(Some),
        (None, Some(file)) => {
            read_secret(file).map(Some).map_err(|why| Invalid(format!("{key}_file: {why}")))
        }
        (None, None) => Ok(None),
    }
}

fn checked(source: &str, text: &str) -> Result<Secret, Invalid> {
    let text = text.trim();
    if text.is_empty() {
        Err(Invalid(format!("{source} holds no secret")))
    } else if text.len() > SECRET_BYTES || text.contains(char::is_control) {
        Err(Invalid(format!("{source} must hold one line of at most {SECRET_BYTES} bytes")))
    } else {
        Ok(Secret::new(text))
    }
}

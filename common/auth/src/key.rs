//! A key as it is stored and replicated.

use std::collections::HashSet;

use felix_fila_config::Secret;
use serde::{Deserialize, Serialize};

use crate::limits::{GRANTS, ID_BYTES, KEYS, NAME_BYTES};
use crate::{Digest, Grant, Invalid, MasterKey, secret};

/// The key id of every session while auth is off.
pub(crate) const ANONYMOUS: &str = "anonymous";
/// The key id of the bootstrap key.
pub(crate) const BOOTSTRAP: &str = "bootstrap";

/// An identity and what it may do. It holds no secret.
///
/// Its serde form is a stored format. A field that this version does not know is refused, since
/// it might be one that narrows the key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// What logs and commands call the key. It is public.
    pub id: String,
    /// What the key is for, in its maker's words. Two keys may share a name.
    pub name: String,
    /// How its holder proves to be that.
    pub credential: Credential,
    /// What it may do.
    pub grants: Vec<Grant>,
    /// When it was made, in milliseconds since the Unix epoch.
    #[serde(default)]
    pub created_at_ms: u64,
}

/// How the holder of a key is recognised.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    /// By the secret with this hash.
    Sha256(Digest),
    /// By a client certificate for this name, from the CA that the server trusts.
    Certificate(String),
    /// By a signature, made with the secret that a [`MasterKey`] derives from the key's id. The
    /// hash of that secret tells whether a server has the right master key.
    Sqs(Digest),
}

impl Key {
    /// A new API key, and the only copy of its secret.
    pub fn mint(name: &str, grants: Vec<Grant>, now_ms: u64) -> Result<(Self, Secret), Invalid> {
        let id = secret::new_id();
        let secret = secret::new_secret(&id);
        let credential = Credential::Sha256(Digest::of(secret.expose()));
        Ok((Self::new(id, name, credential, grants, now_ms)?, secret))
    }

    /// A new key for signing SQS requests, and its secret.
    pub fn for_sqs(
        name: &str,
        master: &MasterKey,
        grants: Vec<Grant>,
        now_ms: u64,
    ) -> Result<(Self, Secret), Invalid> {
        let id = secret::new_id();
        let secret = master.derive(&id);
        let credential = Credential::Sqs(Digest::of(secret.expose()));
        Ok((Self::new(id, name, credential, grants, now_ms)?, secret))
    }

    /// A new key for whoever presents a client certificate for `subject`.
    pub fn for_certificate(
        name: &str,
        subject: &str,
        grants: Vec<Grant>,
        now_ms: u64,
    ) -> Result<Self, Invalid> {
        Self::new(secret::new_id(), name, Credential::Certificate(subject.into()), grants, now_ms)
    }

    fn new(
        id: String,
        name: &str,
        credential: Credential,
        grants: Vec<Grant>,
        created_at_ms: u64,
    ) -> Result<Self, Invalid> {
        let mut key = Self { id, name: name.into(), credential, grants: Vec::new(), created_at_ms };
        key.regrant(&grants, &[])?;
        key.check().map(|()| key)
    }

    /// Takes away the grants in `remove`, which the key must have, and gives it those in `add`.
    /// An error leaves it as it was.
    pub fn regrant(&mut self, add: &[Grant], remove: &[Grant]) -> Result<(), Invalid> {
        if let Some(absent) = remove.iter().find(|grant| !self.grants.contains(grant)) {
            return Err(Invalid(format!("key {} has no grant {absent} to remove", self.id)));
        }
        let kept = self.grants.iter().filter(|grant| !remove.contains(grant));
        let mut seen = HashSet::new();
        let grants: Vec<_> = kept.chain(add).filter(|&grant| seen.insert(grant)).cloned().collect();
        check_count(&grants)?;
        self.grants = grants;
        Ok(())
    }

    /// Checks keys that are to be in force together: each alone, their number, and that no two
    /// have one id or one certificate name.
    pub fn check_all<'a>(keys: impl IntoIterator<Item = &'a Self>) -> Result<(), Invalid> {
        let (mut ids, mut subjects) = (HashSet::new(), HashSet::new());
        for key in keys {
            key.check()?;
            if !ids.insert(&key.id) {
                return Err(Invalid(format!("two keys have the id {}", key.id)));
            }
            if ids.len() > KEYS {
                return Err(Invalid(format!("there may be at most {KEYS} keys")));
            }
            if let Credential::Certificate(subject) = &key.credential
                && !subjects.insert(subject)
            {
                return Err(Invalid(format!("the certificate name {subject:?} has a key already")));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Invalid> {
        let plain = self.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !plain || !(1..=ID_BYTES).contains(&self.id.len()) {
            return Err(Invalid(format!("a key's id is 1 to {ID_BYTES} letters, digits or -")));
        }
        if [ANONYMOUS, BOOTSTRAP].contains(&self.id.as_str()) {
            return Err(Invalid(format!("the key id {} is reserved", self.id)));
        }
        if let Credential::Certificate(subject) = &self.credential {
            check_name("a certificate's name", subject)?;
        }
        check_name("a key's name", &self.name).and_then(|()| check_count(&self.grants))
    }
}

fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
        return Err(Invalid(format!("{what} is 1 to {NAME_BYTES} bytes of printable text")));
    }
    Ok(())
}

fn check_count(grants: &[Grant]) -> Result<(), Invalid> {
    match grants.len() {
        0..=GRANTS => Ok(()),
        count => Err(Invalid(format!("a key may have {GRANTS} grants, not {count}"))),
    }
}

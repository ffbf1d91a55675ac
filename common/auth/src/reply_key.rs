//! The proof that a reply answers a request which the owner of an inbox made.

use std::fmt;
use std::time::Duration;

use ring::hmac;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::secret::{hex, random};

/// A secret that an inbox's broker shares with its owner. Whoever gets a request learns the proof of
/// that one address.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct ReplyKey {
    text: String,
    key: hmac::Key,
}

impl ReplyKey {
    /// For how long a broker gives one key out, and for how long its client then uses it.
    pub const RENEWAL: Duration = Duration::from_secs(30);
    /// For how long a broker takes a key's proofs, so at least two minutes after any request.
    pub const LIFE: Duration = Duration::from_secs(180);

    /// A new one.
    pub fn random() -> Self {
        hex(&random()[..16]).into()
    }

    /// The proof of `address`.
    pub fn prove(&self, address: &str) -> Proof {
        let tag = hmac::sign(&self.key, address.as_bytes());
        Proof(std::array::from_fn(|index| tag.as_ref()[index]))
    }

    /// Whether `proof` is that of `address`.
    pub fn verifies(&self, address: &str, proof: Proof) -> bool {
        self.prove(address).0.ct_eq(&proof.0).into()
    }
}

impl From<String> for ReplyKey {
    fn from(text: String) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), text }
    }
}

impl From<ReplyKey> for String {
    fn from(key: ReplyKey) -> Self {
        key.text
    }
}

impl fmt::Debug for ReplyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyKey").finish_non_exhaustive()
    }
}

/// The first half of an HMAC-SHA256, which a header has in hexadecimal.
#[derive(Debug, Clone, Copy)]
pub struct Proof([u8; 16]);

impl Proof {
    /// Reads a header's value.
    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(|number| Self(number.to_be_bytes()))
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

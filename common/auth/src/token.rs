//! Signed tokens, which stand in for a key until they expire.

use std::fmt::Debug;
use std::time::Duration;

use crate::{Grant, Invalid};

/// What the key id of a token's session starts with. No key's id has a colon.
pub(crate) const ID_PREFIX: &str = "token:";

/// What a token with a good signature says.
#[derive(Debug)]
pub struct Token {
    /// Whom it is for. Tokens with the same subject count as one key.
    pub subject: String,
    /// What it allows.
    pub grants: Vec<Grant>,
    /// How long it has left.
    pub life: Duration,
}

impl Token {
    /// Whether `secret` has the form of a JWT, which no API key has.
    pub fn is_one(secret: &str) -> bool {
        secret.starts_with("eyJ") && secret.matches('.').count() == 2
    }
}

/// Checks tokens. Its errors never quote one.
pub trait Verifier: Debug + Send + Sync {
    /// What `token` says, if it is in force.
    fn verify(&self, token: &str) -> Result<Token, Invalid>;
}
